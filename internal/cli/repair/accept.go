package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/format/rundir"
)

// An Acceptance says how the next launch goes on with its data.
type Acceptance struct {
	Step      int64 `json:"step"` // of the newest checkpoint
	FromStart bool  `json:"from_start"`
	// FromCheckpoint is set if ranks repeat the steps up to their cursors.
	FromCheckpoint bool `json:"from_checkpoint"`
}

// Accept lets the next launch go on with whatever data it has: from the same
// position, or from the start of that data.
func (r *Run) Accept(ctx context.Context, fromStart, newSplit bool) (Acceptance, error) {
	if len(r.survey.Lineage) == 0 {
		return Acceptance{}, fmt.Errorf("%s has no checkpoint, so it takes any data as it is", r)
	}
	a := Acceptance{Step: r.survey.Head().Step, FromStart: fromStart}
	r.orders.Accept = &rundir.Accept{After: r.survey.LastAttempt, Step: a.Step, FromStart: fromStart, NewSplit: newSplit}
	// Ranks that stand at different steps would each begin the data, or new weights, at another.
	if r.cursor && r.widestWorld() > 1 {
		saved, _, err := r.savedState(ctx)
		if err != nil {
			return a, err
		}
		a.FromCheckpoint = fromStart || saved.Mixes != ""
	}
	if a.FromCheckpoint {
		r.dropCursors()
	}
	return a, r.writeOrders(ctx)
}

// CancelAccept withdraws an acceptance that no launch has taken.
func (r *Run) CancelAccept(ctx context.Context) error {
	if a := r.orders.Accept; a == nil || a.Pipeline != nil {
		return errors.New("no accept is waiting for an attempt")
	}
	r.orders.Accept = nil
	return r.writeOrders(ctx)
}
