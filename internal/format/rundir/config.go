package rundir

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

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

// ConcealInCommands takes some texts out of each node's Command in a folder.
func ConcealInCommands(ctx context.Context, b storage.Backend, secrets []string) error {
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
		if c == nil {
			continue
		}
		args := slices.Clone(c.Args)
		for i := range args {
			for _, secret := range secrets {
				args[i] = strings.ReplaceAll(args[i], secret, "xxxxx")
			}
		}
		if !slices.Equal(args, c.Args) {
			c.Args, c.Concealed = args, true
			err = errors.Join(err, Write(ctx, b, name, *c))
		}
	}
	return err
}
