package copyrun

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// parallelRecords is how many small files are copied at once.
const parallelRecords = 16

// records holds, by name, the small files that a live job changes. One that is absent is nil.
type records map[string][]byte

// readRecords returns the records, and a listing that is no older than any of them.
func readRecords(ctx context.Context, b storage.Backend) (records, *catalog.Listing, error) {
	numbers, err := catalog.Attempts(ctx, b)
	if err != nil {
		return nil, nil, err
	}
	n, r := slices.Max(append(numbers, 0)), make(records)
	for _, name := range []string{
		rundir.EndName(n), rundir.ProgressName(n), catalog.AttemptPath(n),
		rundir.StopName, rundir.RepairsName, rundir.FirstBatchName, rundir.IdentityName,
	} {
		if r[name], err = readFile(ctx, b, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
	}
	listing, err := catalog.Scan(ctx, b)
	switch {
	case err != nil:
		return nil, nil, err
	case listing.Newest.Number > n:
		return nil, nil, errMoved
	case len(listing.Lineage) == 0:
		err = listing.Loss(b)
	}
	return r, listing, err
}

// copyAttempts copies the records that say which checkpoints count. The local tier does not, for the copy.
func (c *copier) copyAttempts(ctx context.Context, r records, listing *catalog.Listing) error {
	numbers, err := catalog.Attempts(ctx, c.from)
	if err != nil {
		return err
	}
	if newest := listing.Newest; newest.Tier != "" {
		c.noteTier(r[rundir.ProgressName(newest.Number)], listing)
		newest.Tier = ""
		if r[catalog.AttemptPath(newest.Number)], err = checkedjson.Marshal(newest); err != nil {
			return err
		}
	}
	var names []string
	for _, n := range slices.Backward(numbers) {
		if n <= listing.Newest.Number {
			names = append(names, catalog.AttemptPath(n))
		}
	}
	if len(names) == 0 {
		return nil
	}
	// The newest is what checkSameRun compares.
	if err := c.copyRecord(ctx, r, c.from, names[0]); err != nil {
		return err
	}
	return c.copyEach(ctx, r, c.from, names[1:])
}

func (c *copier) noteTier(stored []byte, listing *catalog.Listing) {
	progress, _ := checkedjson.Unmarshal[rundir.Progress](stored)
	if n := len(progress.Local); n > 0 && progress.Local[n-1].Step > listing.Head().Step {
		c.result.Notes = append(c.result.Notes, fmt.Sprintf("step %d is only in the local tier", progress.Local[n-1].Step))
	}
}

// copyRecords copies all that is left. The identity comes last, since it makes a folder a run.
func (c *copier) copyRecords(ctx context.Context, r records) error {
	names, err := filesBelow(ctx, c.from, metriclog.Dir)
	if err != nil {
		return err
	}
	numbers, err := catalog.Attempts(ctx, c.to)
	if err != nil {
		return err
	}
	for _, n := range numbers {
		names = append(names, rundir.ProgressName(n), rundir.EndName(n), rundir.ConfigName(n))
	}
	if err := c.copyEach(ctx, r, c.from, append(names, rundir.StopName, rundir.RepairsName, rundir.FirstBatchName)); err != nil {
		return err
	}
	logs, err := filesBelow(ctx, c.run.Home(), rundir.StartsDir)
	if err != nil {
		return err
	}
	// A recorded command names the old folder.
	logs = slices.DeleteFunc(logs, func(name string) bool { return path.Base(name) == rundir.CommandName })
	if err := c.copyEach(ctx, r, c.run.Home(), logs); err != nil {
		return err
	}
	return c.copyRecord(ctx, r, c.from, rundir.IdentityName)
}

func (c *copier) copyEach(ctx context.Context, r records, from storage.Backend, names []string) error {
	copies, ctx := errgroup.WithContext(ctx)
	copies.SetLimit(parallelRecords)
	for _, name := range names {
		copies.Go(func() error { return c.copyRecord(ctx, r, from, name) })
	}
	return copies.Wait()
}

// copyRecord makes a file at the destination what it was in r, or else what it is in from.
func (c *copier) copyRecord(ctx context.Context, r records, from storage.Backend, name string) error {
	data, taken := r[name]
	switch {
	case !taken:
		return c.copyFile(ctx, from, name)
	case data == nil:
		return c.to.Delete(ctx, name)
	}
	return c.write(ctx, name, bytes.NewReader(data))
}

func filesBelow(ctx context.Context, b storage.Backend, dir string) (names []string, _ error) {
	entries, err := b.List(ctx, dir)
	for _, e := range entries {
		below := []string{dir + "/" + e.Name}
		if e.IsDir && err == nil {
			below, err = filesBelow(ctx, b, below[0])
		}
		names = append(names, below...)
	}
	return names, err
}
