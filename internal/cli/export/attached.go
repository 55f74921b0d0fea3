package export

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// configType matches the type of the weights in a config.json. transformers rounds them to that as it loads.
var configType = regexp.MustCompile(`("(?:torch_)?dtype"\s*:\s*")b?float\d\d\b`)

// attachedFiles returns the files of Run.Attach, with the weights' type as PyTorch names it. It fails
// if the folder has any of them with another content.
func attachedFiles(ctx context.Context, c *catalog.Checkpoint, dtype string, out storage.Backend, there map[string]bool) (files []file, _ error) {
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
		if name == "config.json" && dtype != "" {
			f.write = func(w io.Writer) error {
				text, err := c.ReadAll(ctx, item.File)
				if err == nil {
					_, err = w.Write(configType.ReplaceAll(text, []byte("${1}"+dtype)))
				}
				return err
			}
		}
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
