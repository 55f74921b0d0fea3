package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/engine/output"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// Output returns the rank's file of results, such as output/predictions.rank-0.jsonl
// in the run's folder for the name "predictions.jsonl". What a step writes to it is
// there exactly once, whatever happens: a resume cuts off all that the steps to be
// repeated have written, and checks the rest against its checksum. That holds on
// another number of ranks too, if they share the folder.
//
// Every launch and every rank calls it once, before the run starts. A mistake is
// reported as one of [Run.Track] is. The writer is buffered, safe for concurrent
// use, and fails outside a step. Under [FromCursor] each step that has written
// ends with a sync.
func (r *Run) Output(name string) io.Writer {
	o := &output.File{Name: name}
	switch {
	case r.misuse != nil:
	case r.launch != nil || r.output != nil:
		r.misuse = errors.New("cairn: Output can be called only once, and before the run starts")
	case storage.CheckName("", name) != nil || name != filepath.Base(name):
		r.misuse = fmt.Errorf("cairn: %q cannot name the output: give a file name without a folder", name)
	default:
		r.output = o
	}
	return o
}

// checkGoneRanks refuses to start beside a rank of a larger world that is still alive.
func (r *Run) checkGoneRanks(ctx context.Context) error {
	if r.Rank() != 0 {
		return nil
	}
	found, err := output.Ranks(r.home.disk(), r.home.dir, r.output.Name)
	if err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	for _, rank := range slices.DeleteFunc(found, func(rank int) bool { return rank < r.World() }) {
		lock, err := r.home.lock(ctx, rank)
		if err == nil {
			err = lock.Close()
		}
		if err != nil {
			return fmt.Errorf("cairn: taking over the output of rank %d: %w", rank, err)
		}
	}
	return nil
}

// checkOutput refuses a launch that would lose track of the run's output.
func (r *Run) checkOutput(saved rundir.Output) error {
	if saved.Name != "" && (r.output == nil || r.output.Name != saved.Name) {
		return fmt.Errorf("cairn: the run has the output %q: call Output with that name in every launch", saved.Name)
	}
	return nil
}

// openOutput cuts the files back to a record. No rank returns before all have.
func (l *launch) openOutput(ctx context.Context, saved rundir.Output) (err error) {
	r, h := l.run, l.run.home
	if r.output == nil {
		return nil
	}
	// An attempt ends well only once all of its ranks have written their last row.
	last, _ := rundir.Read[rundir.End](ctx, h.store, rundir.EndName(l.attempt-1))
	l.outputAtStart, err = r.output.Open(output.Takeover{
		Disk: h.disk(), Dir: h.dir, Rank: h.rank, World: r.World(),
		InPlace: last != nil && (last.Outcome.Complete() || last.Outcome == rundir.Preempted),
		CheckCurrent: func() error {
			superseded, err := catalog.Attempt{Number: l.attempt}.Superseded(ctx, h.store)
			if superseded {
				err = fmt.Errorf("another launch has taken over %s", h.store)
			}
			return err
		},
	}, saved)
	if err := ranks.Agree(ctx, l.peers.group, "open", err); err != nil {
		return fmt.Errorf("cairn: %w", durable.MarkFull(err))
	}
	return nil
}

// meetForSave makes all ranks' files durable, and returns their record if there is an
// output. Ranks that are out of step wait here for as long as any of them makes steps.
func (l *launch) meetForSave(ctx context.Context) (*rundir.Output, error) {
	o := l.run.output
	if o == nil && !l.peers.outOfStep {
		return nil, nil
	}
	own, failure := o.Sync()
	failure = cmp.Or(failure, o.CheckInPlace(), l.peers.group.TryStore(ctx))
	saved, err := ranks.Decide(ctx, l.peers.group, "save", own, failure, func(all []rundir.Extent, err error) (rundir.Output, error) {
		return l.outputAtStart.With(maps.Collect(slices.All(all))), err
	})
	if err != nil {
		return nil, fmt.Errorf("cairn: %w", err)
	}
	if o == nil {
		return nil, nil
	}
	return &saved, nil
}
