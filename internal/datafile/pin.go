package datafile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn/cairn/iterstate"
)

// A pinnedStore reads one revision of a repository, which a branch may have named.
type pinnedStore interface {
	// Pinned returns the repository's URL, then "@" and the revision's permanent name.
	Pinned() string
}

func (g *Group) pinOf(f *File) string {
	store, _ := g.backendOf(f.Path)
	if store, ok := store.Backend.(pinnedStore); ok {
		return store.Pinned()
	}
	return ""
}

// Pins returns the revisions that the set reads.
func (g *Group) Pins() []string {
	if g.cache == nil {
		return nil
	}
	return Pins(g.Files())
}

// LogPins tells of those revisions.
func (g *Group) LogPins() {
	for _, pin := range g.Pins() {
		g.Logger.Info("reading data at a commit", "url", pin)
	}
}

// Pins returns the revisions that some files are from.
func Pins(files []iterstate.File) (pins []string) {
	for _, f := range files {
		if f.Pin != "" && !slices.Contains(pins, f.Pin) {
			pins = append(pins, f.Pin)
		}
	}
	return pins
}

// BlameRevision adds the way back to a [*ChangeError], if a repository is at another revision than in the
// saved files. A nil err stands for a change in the number of files. It stays nil if no revision has moved.
func BlameRevision(err error, saved, now []iterstate.File) error {
	change, changed := errors.AsType[*ChangeError](err)
	if err != nil && !changed {
		return err
	}
	current := Pins(now)
	moved := slices.DeleteFunc(Pins(saved), func(was string) bool {
		repository, _, _ := strings.Cut(was, "@")
		return slices.Contains(current, was) || !slices.ContainsFunc(current, func(is string) bool { return strings.HasPrefix(is, repository+"@") })
	})
	if len(moved) == 0 {
		return err
	}
	text := fmt.Sprintf("the data has %d files, and had %d", len(now), len(saved))
	if changed {
		text = change.file + " has another content than it had" // A repository's versions are hashes, so this is sure.
	}
	return &ChangeError{text: text + ", and its repository is at another commit: to go on with the same data, read it from " + strings.Join(moved, " and ")}
}
