package export

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// attachedFiles returns the files of Run.Attach. It fails if the folder has any of them with another content.
func attachedFiles(ctx context.Context, c *catalog.Checkpoint, out storage.Backend, there map[string]bool) (files []file, _ error) {
	for _, item := range c.Items {
		name, ok := strings.CutPrefix(item.Name, rundir.AttachedPrefix)
		if !ok {
			continue
		}
		if !catalog.PlainName(name) {
			return nil, fmt.Errorf("%s has an attached file %q, which would leave the folder", c.ID(), name)
		}
		f := file{name, func(w io.Writer) error {
			return c.Stream(ctx, item.File, func(r io.Reader) error { _, err := io.Copy(w, r); return err })
		}}
		if there[name] {
			if err := f.checkSame(ctx, out); err != nil {
				return nil, err
			}
		}
		files = append(files, f)
	}
	return files, nil
}

func (f file) checkSame(ctx context.Context, out storage.Backend) error {
	old, err := out.Open(ctx, f.name)
	if err != nil {
		return err
	}
	defer old.Close()
	theirs, ours := xxh3.New(), xxh3.New()
	if _, err := io.Copy(theirs, io.NewSectionReader(old, 0, old.Size())); err != nil {
		return err
	}
	if err := f.write(ours); err != nil || ours.Sum128() == theirs.Sum128() {
		return err
	}
	return fmt.Errorf("%s already holds another %s than the run's: remove it, or export to another folder", out, f.name)
}
