package copyrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// copyOutput copies each rank's file, and checks as much of it as a resume from a checkpoint keeps.
func (c *copier) copyOutput(ctx context.Context, base *catalog.Checkpoint, r records) error {
	kept, err := rundir.SavedOutput(ctx, base)
	if err != nil || kept.Name == "" {
		return err
	}
	repairs, _ := checkedjson.Unmarshal[rundir.Repairs](r[rundir.RepairsName])
	if ahead := repairs.AheadOf(base.StepID); ahead != nil {
		kept = ahead.Output
	}
	for rank := range kept.Sizes {
		name := filepath.ToSlash(rundir.OutputPath("", kept.Name, rank))
		switch err := c.copyExtent(ctx, name, kept.Extent(rank)); {
		case errors.Is(err, fs.ErrNotExist) && c.run.Home() == c.from && !storage.IsURL(c.from.String()):
			c.result.Damaged = append(c.result.Damaged, fmt.Sprintf("%v: if %s is only the run's Options.Storage, name its folder, which has the output", err, c.run))
		case errors.Is(err, fs.ErrNotExist):
			c.result.Notes = append(c.result.Notes, name+" is in the run's folder on that rank's machine")
		case errors.Is(err, catalog.ErrDamaged):
			c.result.Damaged = append(c.result.Damaged, fmt.Sprintf("%s/%s: %v", c.run, name, err))
		case err != nil:
			return err
		}
	}
	return nil
}

func (c *copier) copyExtent(ctx context.Context, name string, want rundir.Extent) error {
	f, err := c.run.Home().Open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	if f.Size() < want.Size {
		return fmt.Errorf("%w: it has %d bytes, but the run wrote %d", catalog.ErrDamaged, f.Size(), want.Size)
	}
	return c.writeWith(ctx, name, func(w io.Writer) error {
		got := rundir.EmptyExtent()
		if err := copyBytes(io.MultiWriter(w, got), f, want.Size); err != nil {
			return err
		}
		if want.Sum != 0 && want != *got {
			return fmt.Errorf("%w: it fails its checksum", catalog.ErrDamaged)
		}
		if c.mark.Fork {
			return nil
		}
		// The checkpoints that a rollback has abandoned need the rest.
		return copyBytes(w, io.NewSectionReader(f, want.Size, f.Size()), f.Size()-want.Size)
	})
}
