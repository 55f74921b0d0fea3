package rundir

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/storage"
)

// A Config is what an attempt's rank 0 ran with. It is stored before the attempt's first step.
type Config struct {
	// Values is nil unless the trainer has handed over its configuration.
	Values settings.Values `json:"values,omitzero"`
	Build  settings.Values `json:"build,omitempty"`
	// Changes is how those differ from the attempt whose work this one goes on from, after Step.
	Changes []settings.Change `json:"changes,omitempty"`
	Step    int64             `json:"step"`
}

// ConfigName is the name of an attempt's Config within the store.
func ConfigName(attempt int) string {
	return fmt.Sprintf("%s/%06d.config.json", catalog.AttemptsDir, attempt)
}

// ChangesTo returns how the settings of another attempt differ, if both have any, and then its build.
func (c Config) ChangesTo(now Config) (changes []settings.Change) {
	if c.Values != nil && now.Values != nil {
		changes = c.Values.ChangesTo(now.Values)
	}
	for _, change := range c.Build.ChangesTo(now.Build) {
		change.Name = "build " + change.Name
		changes = append(changes, change)
	}
	return changes
}

// Without returns a command as it is recorded, which is where others may read it.
func (c Command) Without(secret func(name, text string) bool) Command {
	args := settings.ConcealArgs(c.Args, secret)
	c.Args, c.Concealed = args, c.Concealed || !slices.Equal(args, c.Args)
	return c
}

// ConcealInCommands takes secrets out of each node's Command in a folder.
func ConcealInCommands(ctx context.Context, b storage.Backend, secret func(name, text string) bool) error {
	entries, err := b.List(ctx, StartsDir)
	names := []string{CommandName}
	for _, e := range entries {
		if e.IsDir {
			names = append(names, path.Join(StartsDir, e.Name, CommandName))
		}
	}
	for _, name := range names {
		c, readErr := Read[Command](ctx, b, name)
		err = errors.Join(err, readErr)
		if c != nil && !slices.Equal(c.Without(secret).Args, c.Args) {
			err = errors.Join(err, Write(ctx, b, name, c.Without(secret)))
		}
	}
	return err
}
