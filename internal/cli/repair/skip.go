package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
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
	// FromCheckpoint is set if ranks repeat the steps up to their cursors, because
	// some may have passed those positions.
	FromCheckpoint bool `json:"from_checkpoint"`
}

// Skip leaves out the samples that some steps had when the run last came to them,
// or would have had.
func (r *Run) Skip(ctx context.Context, span Span) (Skipped, error) {
	t, err := r.readTrail(ctx)
	if err != nil {
		return Skipped{}, err
	}
	defer t.close()
	s := Skipped{Asked: span.String()}
	if !span.Batches {
		if span, err = t.batchesOf(span); err != nil {
			return s, err
		}
	}
	if span.First <= t.saved.Step {
		return s, fmt.Errorf("%s cannot be skipped: the run resumes after step %d, so roll back first", s.Asked, r.survey.Head().Step)
	}
	var end iterstate.State
	if s.Positions, end, err = t.positionsOf(span); err != nil {
		return s, fmt.Errorf("cannot tell the samples of %s: %w", s.Asked, err)
	}
	if s.FromCheckpoint = r.cursor && r.mayHavePassed(s.Positions.From); s.FromCheckpoint {
		if r.widestWorld() == 1 && r.orders.AheadOf(iterstate.StepID(r.survey.Head())) == nil {
			return s, fmt.Errorf("%s cannot be skipped: the run resumes after step %d, so roll back first", s.Asked, t.mark.Step)
		}
		r.dropCursors()
	}
	order := rundir.Skip{
		After: r.survey.LastAttempt, Asked: s.Asked, Positions: s.Positions,
		Pipeline: end.Pipeline, World: end.World, Uneven: end.Uneven,
	}
	r.orders.Skips = append(slices.DeleteFunc(r.orders.Skips, func(old rundir.Skip) bool {
		return old.Positions == order.Positions && slices.Equal(old.Pipeline, order.Pipeline)
	}), order)
	return s, r.writeOrders(ctx)
}

// mayHavePassed reports whether a cursor that counts is past a position, or cannot be seen.
func (r *Run) mayHavePassed(position int64) bool {
	if r.orders.AheadOf(iterstate.StepID(r.survey.Head())) != nil {
		return true
	}
	world := r.widestWorld()
	for rank := range world {
		mark, err := journal.ReadCursor(rundir.JournalDir(r.String(), rank))
		if err != nil && world > 1 || r.counts(mark) && mark.Position > position {
			return true
		}
	}
	return false
}

// CancelSkips withdraws the skips that no launch has seen, and returns how they were asked for.
func (r *Run) CancelSkips(ctx context.Context) (cancelled []string, err error) {
	launched, err := r.lastLaunch(ctx)
	if err != nil {
		return nil, err
	}
	r.orders.Skips = slices.DeleteFunc(r.orders.Skips, func(s rundir.Skip) bool {
		if s.After >= launched {
			cancelled = append(cancelled, s.Asked)
		}
		return s.After >= launched
	})
	r.orders.Bans = slices.DeleteFunc(r.orders.Bans, func(b rundir.Ban) bool {
		if b.After >= launched {
			cancelled = append(cancelled, fmt.Sprint("sample ", b.Sample))
		}
		return b.After >= launched
	})
	if cancelled == nil {
		return nil, errors.New("no skip is waiting for an attempt")
	}
	return cancelled, r.writeOrders(ctx)
}
