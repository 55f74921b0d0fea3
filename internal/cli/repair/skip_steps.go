package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
)

// A Span is the steps, or else the batches, from First to Last.
type Span struct {
	First, Last int64
	Batches     bool
}

func (s Span) String() string {
	one, many := "step", "steps"
	if s.Batches {
		one, many = "batch", "batches"
	}
	if s.First == s.Last {
		return fmt.Sprint(one, " ", s.First)
	}
	return fmt.Sprintf("%s %d-%d", many, s.First, s.Last)
}

// Skipped says what is left out.
type Skipped struct {
	Asked     string          `json:"asked"`
	Positions iterstate.Range `json:"positions"`
	// FromCheckpoint is set if the ranks go back from their cursors to the checkpoint,
	// because some may have passed those positions.
	FromCheckpoint bool `json:"from_checkpoint"`
	// FromStore is set if the local tier no longer counts, for the same reason.
	FromStore bool `json:"from_store,omitempty"`
}

// Skip leaves out the samples that some steps had when the run last came to them,
// or would have had.
func (r *Run) Skip(ctx context.Context, span Span) (Skipped, error) {
	br, err := r.readBatchRecords(ctx)
	if err != nil {
		return Skipped{}, err
	}
	defer br.close()
	s := Skipped{Asked: span.String()}
	if !span.Batches {
		if span, err = br.batchesOf(span); err != nil {
			return s, err
		}
	}
	if span.First <= br.saved.Step {
		return s, fmt.Errorf("%s cannot be skipped: the run resumes after step %d, so roll back first", s.Asked, r.listing.Head().Step)
	}
	var end iterstate.State
	if s.Positions, end, err = br.positionsOf(span); err != nil {
		return s, fmt.Errorf("cannot tell the samples of %s: %w", s.Asked, err)
	}
	s.FromCheckpoint = r.byCursor && r.mayHavePassed(s.Positions.From)
	if s.FromCheckpoint {
		if r.largestWorld() == 1 && r.repairs.AheadOf(r.listing.Head().StepID()) == nil {
			return s, fmt.Errorf("%s cannot be skipped: the run resumes after step %d, so roll back first", s.Asked, br.mark.Step)
		}
		r.dropCursors()
	}
	s.FromStore = r.tierMayHavePassed(ctx, br, span)
	if s.FromStore {
		if err := r.dropTier(ctx); err != nil {
			return s, err
		}
	}
	skip := rundir.Skip{
		After: r.listing.LastAttempt, Asked: s.Asked, Positions: s.Positions,
		Pipeline: end.Pipeline, World: end.World, Uneven: end.Uneven,
	}
	r.repairs.Skips = append(slices.DeleteFunc(r.repairs.Skips, func(old rundir.Skip) bool {
		return old.Positions == skip.Positions && slices.Equal(old.Pipeline, skip.Pipeline)
	}), skip)
	return s, r.writeRepairs(ctx)
}

// tierMayHavePassed reports whether a checkpoint in the local tier may lie past the first of some batches.
// None lies past the cursor, unless the journal has fallen behind the run's records.
func (r *Run) tierMayHavePassed(ctx context.Context, br *batchRecords, batches Span) bool {
	newest := r.listing.Newest
	if newest.Tier == "" {
		return false
	}
	reported := newest.Base().Step
	if progress, _ := rundir.Read[rundir.Progress](ctx, r.store, rundir.ProgressName(newest.Number)); progress != nil {
		reported = progress.Step
	}
	return br.journal == nil || br.mark.Step < reported || batches.First <= br.consumed.Step
}

// mayHavePassed reports whether a usable cursor is past a position, or cannot be seen.
func (r *Run) mayHavePassed(position int64) bool {
	if r.repairs.AheadOf(r.listing.Head().StepID()) != nil {
		return true
	}
	world, cursors := r.largestWorld(), inspect.ReadCursors(r.String())
	for rank := range world {
		mark, seen := cursors[rank]
		if !seen && world > 1 || r.usable(mark) && mark.Position > position {
			return true
		}
	}
	return false
}

// CancelSkips withdraws the skips that no attempt has seen, and returns how they were asked for.
func (r *Run) CancelSkips(ctx context.Context) (cancelled []string, err error) {
	attempt, err := r.lastTrainingAttempt(ctx)
	if err != nil {
		return nil, err
	}
	r.repairs.Skips = slices.DeleteFunc(r.repairs.Skips, func(s rundir.Skip) bool {
		if s.After >= attempt {
			cancelled = append(cancelled, s.Asked)
		}
		return s.After >= attempt
	})
	r.repairs.SkippedSamples = slices.DeleteFunc(r.repairs.SkippedSamples, func(b rundir.SkippedSample) bool {
		if b.After >= attempt {
			cancelled = append(cancelled, fmt.Sprint("sample ", b.Sample))
		}
		return b.After >= attempt
	})
	if cancelled == nil {
		return nil, errors.New("no skip is waiting for an attempt")
	}
	return cancelled, r.writeRepairs(ctx)
}
