package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
)

// If no tracked tensor changes, the trainer probably updates other variables than those
// that it tracks. But a learning rate of zero looks the same, so a save fails only after
// some steps. The usual mistake is to track a view of a slice and then assign a new slice.
const (
	// fewSteps is the limit for a run that has never changed a tensor: at its end, and at
	// a multiple of SaveEvery if it tracks a view.
	fewSteps = 4
	// The limit for any other save is viewSteps with a view, and variableSteps without.
	viewSteps, variableSteps = 100, 1000
)

// An unchangedCheck refuses to save tensors that training does not change.
type unchangedCheck struct {
	*env
	resumedAt int64
	// since is the step after which no tensor is known to have changed. Checkpoints hand it on.
	since           int64
	changed, warned bool
}

// toSave returns since, or nil if nothing is left to check.
func (u *unchangedCheck) toSave() *int64 {
	if u.changed || len(u.tracked) == 0 {
		return nil
	}
	return &u.since
}

// check is called by all ranks before each save. newest is the step of the last checkpoint.
func (u *unchangedCheck) check(ctx context.Context, b boundary, byCount, rehearsal bool, newest int64) error {
	if u.changed || b.step == u.resumedAt || len(u.tracked) == 0 {
		return nil
	}
	err := u.store.CheckChanged(ctx, u.tracked)
	same, ok := errors.AsType[*checkpoint.UnchangedError](err)
	if !ok {
		u.changed = err == nil
		return err
	}
	steps, limit := b.step-u.since, int64(variableSteps)
	switch {
	case u.since == 0 && (b.complete || same.View && byCount):
		limit = fewSteps
	case same.View:
		limit = viewSteps
	}
	if steps >= limit && !rehearsal {
		err = fmt.Errorf("cairn: saving step %d, after %d steps: %w", b.step, steps, err)
		if newest > u.since {
			err = fmt.Errorf("%w; the checkpoints after step %d hold the same values, so roll back or use a new folder", err, u.since)
		}
		return err
	}
	if steps >= fewSteps && !u.warned {
		u.warned = true
		u.Log.WarnContext(ctx, "unless the learning rate is zero, a later save will fail", "steps", steps, "cause", err)
	}
	return nil
}
