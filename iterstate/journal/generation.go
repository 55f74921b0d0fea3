package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/nfs"
)

// A journal's files are in its folder, until it is taken over from a process that may be
// alive. They are then copied into a subfolder, and only the highest of those counts.
const generationName = "generation-%06d"

// A generation is one copy of a journal's files. Number 0 is the journal's folder itself.
type generation struct {
	dir    string // the journal's
	number int
}

func (g generation) path() string {
	if g.number == 0 {
		return g.dir
	}
	return filepath.Join(g.dir, fmt.Sprintf(generationName, g.number))
}

// locate returns the generation that counts, and all entries of the journal's folder.
func locate(fsys afero.Fs, dir string) (generation, []fs.DirEntry, error) {
	newest := generation{dir: dir}
	entries, err := nfs.ReadDir(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, e := range entries {
		var number int
		if _, err := fmt.Sscanf(e.Name(), generationName, &number); err == nil && e.Name() == fmt.Sprintf(generationName, number) {
			newest.number = max(newest.number, number)
		}
	}
	return newest, entries, err
}

// isReplaced reports whether another generation is known to count.
func (g generation) isReplaced() bool {
	newest, _, err := locate(afero.NewOsFs(), g.dir)
	return err == nil && newest.number != g.number
}

// readNewest calls read with the path of the generation that counts, and again if it fails
// because a takeover has removed that generation.
func readNewest[T any](dir string, read func(path string) (T, error)) (result T, err error) {
	for {
		g, _, err := locate(afero.NewOsFs(), dir)
		if err != nil {
			return result, err
		}
		result, err = read(g.path())
		if err == nil || !g.isReplaced() {
			return result, err
		}
	}
}

var errTakenOver = errors.New("another attempt has taken it over")

// ownership returns a check that fails once another process has opened the journal: in a
// new generation, or where locks are not shared, in this one. Each Open replaces the cursor.
func (g generation) ownership() (func() error, error) {
	own, err := os.Stat(cursorPath(g.path()))
	return func() error {
		if g.isReplaced() {
			return errTakenOver
		}
		if g.number != 0 { // Otherwise the listing has done so.
			nfs.Revalidate(afero.NewOsFs(), cursorPath(g.path()))
		}
		if now, err := os.Stat(cursorPath(g.path())); err == nil && !os.SameFile(own, now) {
			return errTakenOver
		}
		return nil
	}, err
}
