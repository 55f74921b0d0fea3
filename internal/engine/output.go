package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/engine/output"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// An outputFile keeps the rank's file of results in step with the other ranks' files,
// the cursor and the checkpoints.
type outputFile struct {
	*env
	*output.File // nil unless the program has asked for one
	// atStart is the record of all files at the starting point. The files of ranks that
	// are gone stay as it has them. Only rank 0 has the whole record.
	atStart rundir.Output
}

// newOutput returns a file even with an error, for the program to write to in vain.
func newOutput(name string) (*output.File, error) {
	file := &output.File{Name: name}
	if storage.CheckName("", name) != nil || name != filepath.Base(name) {
		return file, fmt.Errorf("cairn: %q cannot name the output: give a file name without a folder", name)
	}
	return file, nil
}

// checkFormerRanks refuses to start while a rank of a larger world size is still alive.
func (o *outputFile) checkFormerRanks(ctx context.Context) error {
	if !o.Leads() {
		return nil
	}
	found, err := output.Ranks(o.folder.disk, o.folder.dir, o.Name)
	if err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	former := slices.DeleteFunc(found, func(rank int) bool { return rank < o.World })
	if err := o.folder.checkGone(ctx, former); err != nil {
		return fmt.Errorf("cairn: taking over the output of ranks that this attempt lacks: %w", err)
	}
	return nil
}

// checkName refuses an attempt that would lose track of the run's output.
func (o *outputFile) checkName(saved rundir.Output) error {
	if saved.Name != "" && (o.File == nil || o.Name != saved.Name) {
		return fmt.Errorf("cairn: the run has the output %q: call Output with that name in every attempt", saved.Name)
	}
	return nil
}

// open cuts the files back to rank 0's record. No rank returns before all have done so.
func (o *outputFile) open(ctx context.Context, group *ranks.Group, attempt int, saved rundir.Output) (err error) {
	if o.File == nil {
		return nil
	}
	own, err := ranks.Scatter(ctx, group, "hear of the output", struct{}{}, nil, func([]struct{}) (func(int) rundir.Extent, error) {
		return saved.Extent, nil
	})
	if err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	saved = saved.With(map[int]rundir.Extent{o.Rank: own})
	// An attempt ends well only once all of its ranks have written their last row.
	last, _ := rundir.Read[rundir.End](ctx, o.folder.backend, rundir.EndName(attempt-1))
	if err = o.fetchCopies(ctx, saved); err == nil {
		o.atStart, err = o.Open(output.Takeover{
			Disk: o.folder.disk, Dir: o.folder.dir, Rank: o.Rank, World: o.World,
			InPlace:      last != nil && (last.Outcome.Complete() || last.Outcome == rundir.Preempted),
			CheckCurrent: func() error { return o.store.CheckCurrent(ctx) },
		}, saved)
	}
	if err := ranks.Agree(ctx, group, "open", err); err != nil {
		return fmt.Errorf("cairn: %w", durable.MarkFull(err))
	}
	return nil
}

// fetchCopies takes the files that the folder lacks from the store, where a copy or a fork of the run has put them.
// Rank 0 also takes those of ranks that this attempt lacks.
func (o *outputFile) fetchCopies(ctx context.Context, saved rundir.Output) error {
	for rank, size := range saved.Sizes {
		if size == 0 || !o.folder.hasStorage || rank != o.Rank && (!o.Leads() || rank < o.World) {
			continue
		}
		if _, err := o.folder.disk.Stat(rundir.OutputPath(o.folder.dir, o.Name, rank)); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		name := filepath.ToSlash(rundir.OutputPath("", o.Name, rank))
		f, err := o.folder.backend.Open(ctx, name)
		if err == nil {
			err = errors.Join(o.folder.local.Put(ctx, name, func(w io.Writer) error {
				_, err := io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(f, 0, f.Size()), make([]byte, 4<<20)) // Each read may be a request.
				return err
			}), f.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// endStep returns what the cursor is to say of the file. If the run resumes from there,
// the cursor must never tell of output that a power loss could take.
func (o *outputFile) endStep() (rundir.Extent, error) {
	written, err := o.EndStep()
	if err != nil || !o.FromCursor {
		return written, err
	}
	return o.Sync()
}

// syncAllRanks makes the files of all ranks durable, and returns their record, or nil
// without an output. Only rank 0 saves the record, so on the others it is empty.
func (o *outputFile) syncAllRanks(ctx context.Context, group *ranks.Group) (*rundir.Output, error) {
	own, failure := o.Sync()
	failure = cmp.Or(failure, o.CheckInPlace(), group.TryStore(ctx))
	var record rundir.Output
	_, err := ranks.Decide(ctx, group, readyLabel, own, failure, func(all []rundir.Extent, err error) (struct{}, error) {
		record = o.atStart.With(maps.Collect(slices.All(all)))
		return struct{}{}, err
	})
	if err != nil {
		return nil, fmt.Errorf("cairn: %w", err)
	}
	if o.File == nil {
		return nil, nil
	}
	return &record, nil
}
