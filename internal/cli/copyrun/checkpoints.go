package copyrun

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/storage"
)

// parallelFiles is how many files are copied at once.
const parallelFiles = 4

// copyCheckpoints copies the newest first, since a live job prunes the others sooner than
// they are of use. It returns the newest of the lineage that has arrived, or nil.
func (c *copier) copyCheckpoints(ctx context.Context, listing *catalog.Listing) (newest *catalog.Checkpoint, _ error) {
	there, err := c.clearLeftovers(ctx, listing)
	if err != nil {
		return nil, err
	}
	pins, err := catalog.Pins(ctx, c.from)
	if err != nil {
		return nil, err
	}
	order := slices.Concat(slices.DeleteFunc(slices.Clone(listing.Committed), listing.Counts), listing.Lineage)
	slices.Reverse(order)
	from := inspect.Metered(c.from, c.sizeOf(ctx, order, there), c.progress)
	for _, id := range order {
		switch err := c.copyCheckpoint(ctx, from, id, pins[id] && !slices.Contains(c.mark.Held, id)); {
		case errors.Is(err, catalog.ErrGone) && newest == nil:
			return nil, errMoved
		case errors.Is(err, catalog.ErrGone):
		case errors.Is(err, catalog.ErrUnreadable) && errors.Is(err, catalog.ErrDamaged):
			c.result.Damaged = append(c.result.Damaged, err.Error())
		case err != nil:
			return nil, err
		case newest == nil && listing.Counts(id):
			if newest, err = catalog.OpenValues(ctx, c.to, id); err != nil {
				return nil, err
			}
		}
	}
	if newest == nil && len(listing.Lineage) > 0 {
		return nil, fmt.Errorf("no checkpoint of %s is good: %s", c.run, c.result.Damaged[0])
	}
	_, err = c.clearLeftovers(ctx, new(catalog.Listing))
	return newest, err
}

// clearLeftovers removes what has arrived of checkpoints that are not in a listing, and
// returns those that the destination has whole.
func (c *copier) clearLeftovers(ctx context.Context, wanted *catalog.Listing) ([]catalog.ID, error) {
	there, err := catalog.ScanFolders(ctx, c.to)
	if err != nil {
		return nil, err
	}
	for _, id := range there.Leftovers {
		if !slices.Contains(wanted.Committed, id) {
			err = errors.Join(err, catalog.Remove(ctx, c.to, id))
		}
	}
	if sweeper, ok := c.to.(storage.Sweeper); ok {
		_ = sweeper.Sweep(ctx, catalog.CheckpointsDir) // They only take up room.
	}
	return there.Committed, err
}

// sizeOf adds up the files of checkpoints that the destination lacks, as far as it can tell.
func (c *copier) sizeOf(ctx context.Context, ids, there []catalog.ID) (size int64) {
	for _, id := range ids {
		if slices.Contains(there, id) {
			continue
		}
		if source, err := catalog.OpenValues(ctx, c.from, id); err == nil {
			present, _ := catalog.Files(ctx, c.to, id)
			for _, f := range source.Files {
				if !present[f.Name] {
					size += f.Stored()
				}
			}
		}
	}
	return size
}

// copyCheckpoint commits a checkpoint at the destination once all of its files have been read
// back there. It reads the data files from metered.
func (c *copier) copyCheckpoint(ctx context.Context, metered storage.Backend, id catalog.ID, pinned bool) error {
	name := id.Path(catalog.ManifestName)
	manifest, err := readFile(ctx, c.from, name)
	if errors.Is(err, fs.ErrNotExist) {
		return catalog.ErrGone
	}
	if err != nil {
		return err
	}
	source, err := catalog.OpenValues(ctx, c.from, id)
	if err != nil {
		return catalog.Unreadable(err)
	}
	if pinned {
		if err := catalog.Pin(ctx, c.to, id, true); err != nil {
			return err
		}
	}
	if there, _ := readFile(ctx, c.to, name); bytes.Equal(there, manifest) {
		c.result.Present++
		return nil
	}
	if err := c.copyFiles(ctx, source.In(metered), source.In(c.to)); err != nil {
		return err
	}
	if err := c.write(ctx, name, bytes.NewReader(manifest)); err != nil {
		return err
	}
	c.result.Copied++
	return nil
}

func (c *copier) copyFiles(ctx context.Context, source, target *catalog.Checkpoint) error {
	present, err := catalog.Files(ctx, c.to, target.ID())
	if err != nil {
		return err
	}
	var sent atomic.Int64
	defer func() { c.result.Bytes += sent.Load() }()
	copies, ctx := errgroup.WithContext(ctx)
	copies.SetLimit(parallelFiles)
	for _, f := range source.Files {
		copies.Go(func() error {
			if present[f.Name] && target.VerifyFile(ctx, f.Name) == nil {
				return nil
			}
			if err := source.CopyFile(ctx, f.Name, target); err != nil {
				return err
			}
			sent.Add(f.Stored())
			if err := target.VerifyFile(ctx, f.Name); err != nil {
				// The cause is not wrapped, since it says nothing of the source.
				return fmt.Errorf("reading back what was written: %s", err.Error())
			}
			return nil
		})
	}
	return copies.Wait()
}
