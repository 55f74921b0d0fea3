package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/format/rundir"
)

// An Acceptance says how the next attempt treats changed data.
type Acceptance struct {
	Step      int64 `json:"step"` // of the newest checkpoint
	FromStart bool  `json:"from_start"`
	// FromCheckpoint is set if the ranks go back from their cursors to the checkpoint.
	FromCheckpoint bool `json:"from_checkpoint"`
}

// Accept lets the next attempt resume with whatever data it opens: from the same
// position, or from the start of that data.
func (r *Run) Accept(ctx context.Context, fromStart, newSplit bool) (Acceptance, error) {
	if len(r.listing.Lineage) == 0 && r.listing.Newest.Tier == "" {
		return Acceptance{}, fmt.Errorf("%s has no checkpoint, so it takes any data as it is", r)
	}
	a := Acceptance{Step: r.listing.Head().Step, FromStart: fromStart}
	r.repairs.Accept = &rundir.Accept{After: r.listing.LastAttempt, Step: a.Step, FromStart: fromStart, NewSplit: newSplit}
	// Ranks at different steps would each begin the new data, or a mix's new weights, at another step.
	if r.byCursor && r.largestWorld() > 1 {
		saved, _, err := r.savedState(ctx)
		if err != nil {
			return a, err
		}
		a.FromCheckpoint = fromStart || saved.Mixes != ""
	}
	if a.FromCheckpoint {
		r.dropCursors()
	}
	return a, r.writeRepairs(ctx)
}

// CancelAccept withdraws an accept that no attempt has used.
func (r *Run) CancelAccept(ctx context.Context) error {
	if a := r.repairs.Accept; a == nil || a.Pipeline != nil {
		return errors.New("no accept is waiting for an attempt")
	}
	r.repairs.Accept = nil
	return r.writeRepairs(ctx)
}
