package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
)

// A Rollback says where the next attempt resumes.
type Rollback struct {
	Step int64 `json:"step"`
	// Abandoned lists the checkpoints that no longer count. They are still there.
	Abandoned []catalog.ID `json:"abandoned"`
}

// RollBack makes the next attempt resume from the checkpoint of a step.
func (r *Run) RollBack(ctx context.Context, step int64) (Rollback, error) {
	i := slices.IndexFunc(r.listing.Lineage, func(id catalog.ID) bool { return id.Step == step })
	hasTier := r.listing.Newest.Tier != ""
	if i < 0 && hasTier {
		return Rollback{}, fmt.Errorf("%s has no checkpoint of step %d to go back to, but of %v; one that is only in the local tier will not do", r, step, stepsOf(r.listing.Lineage))
	}
	if i < 0 {
		return Rollback{}, fmt.Errorf("%s has no checkpoint of step %d to go back to, but of %v", r, step, stepsOf(r.listing.Lineage))
	}
	if i == len(r.listing.Lineage)-1 && !r.byCursor && !hasTier {
		return Rollback{}, fmt.Errorf("step %d is the newest checkpoint of %s, from which it resumes anyway", step, r)
	}
	return r.moveTo(ctx, r.listing.Lineage[:i+1])
}

func stepsOf(ids []catalog.ID) (steps []int64) {
	for _, id := range ids {
		steps = append(steps, id.Step)
	}
	return steps
}

// UndoRollback returns to the checkpoints that the last rollback abandoned. An undo is
// a rollback too, so a second call undoes the first.
func (r *Run) UndoRollback(ctx context.Context) (Rollback, error) {
	for n := r.listing.LastAttempt; n > 0; n-- {
		record, err := catalog.ReadAttempt(ctx, r.store, n)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && record.Rollback == nil:
			continue
		case err != nil:
			return Rollback{}, err
		}
		head := record.Rollback[len(record.Rollback)-1]
		c, err := catalog.Open(ctx, r.store, head)
		if errors.Is(err, catalog.ErrGone) {
			return Rollback{}, fmt.Errorf("the rollback from step %d cannot be undone: that checkpoint has been pruned", head.Step)
		}
		if err != nil {
			return Rollback{}, err
		}
		if _, has := c.Item(rundir.OutputItem); has && n < r.listing.LastAttempt {
			return Rollback{}, fmt.Errorf("the rollback from step %d cannot be undone: an attempt has cut the output back since", head.Step)
		}
		return r.moveTo(ctx, slices.DeleteFunc(record.Rollback, func(id catalog.ID) bool { return !slices.Contains(r.listing.Committed, id) }))
	}
	return Rollback{}, fmt.Errorf("%s has never been rolled back", r)
}

// moveTo records an attempt that inherits a lineage, and trains nothing.
func (r *Run) moveTo(ctx context.Context, lineage []catalog.ID) (Rollback, error) {
	base := lineage[len(lineage)-1]
	err := catalog.Verify(ctx, r.store, base)
	if errors.Is(err, catalog.ErrDamaged) {
		return Rollback{}, fmt.Errorf("%w: choose another step", err)
	}
	if err != nil {
		return Rollback{}, err
	}
	// The cursors are dropped first. If the attempt's record is then not stored, the
	// run only repeats the steps past its checkpoint.
	if r.byCursor {
		r.dropCursors()
		if err := r.writeRepairs(ctx); err != nil {
			return Rollback{}, err
		}
	}
	if err := r.locks.Err(); err != nil {
		return Rollback{}, err
	}
	if err := catalog.Recommit(ctx, r.store, base); err != nil {
		return Rollback{}, err
	}
	left := r.listing.Lineage
	record := catalog.Attempt{
		Number: r.listing.LastAttempt + 1, Started: time.Now().UTC(), World: r.listing.Newest.World, Keep: r.listing.Newest.Keep,
		Inherits: lineage, HasSaved: true, Rollback: left,
	}
	abandoned := slices.DeleteFunc(append([]catalog.ID{}, left...), func(id catalog.ID) bool { return slices.Contains(lineage, id) })
	return Rollback{base.Step, abandoned}, record.Claim(ctx, r.store)
}
