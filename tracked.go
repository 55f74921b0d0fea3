package cairn

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
)

// Tensors that do not change have probably been lost track of, but a learning rate of zero
// looks the same. So a save fails only once they have been the same for so many steps.
const (
	// fewSteps are for a run that has never changed any: at its end, and at a step that it
	// has chosen to save if the usual mistake is possible, which takes a view of a slice.
	fewSteps = 4
	// Any other save allows viewSteps with such a view, and variableSteps without.
	viewSteps, variableSteps = 100, 1000
)

// unchanged is what a launch knows of that.
type unchanged struct {
	// since is the step after which none is known to have changed. Checkpoints hand it on.
	since             int64
	disproved, warned bool
}

// checkChanged is called by all ranks before each save.
func (l *launch) checkChanged(ctx context.Context, req saveRequest) error {
	r, u := l.run, &l.unchanged
	if u.disproved || req.step == l.began || len(r.tracked) == 0 {
		return nil
	}
	err := r.store.CheckChanged(ctx, r.tracked)
	same, ok := errors.AsType[*checkpoint.UnchangedError](err)
	if !ok {
		u.disproved = err == nil
		return err
	}
	steps, allowed := req.step-u.since, int64(variableSteps)
	switch {
	case u.since == 0 && (l.outcome().Complete() || same.View && l.dueByCount(req.step)):
		allowed = fewSteps
	case same.View:
		allowed = viewSteps
	}
	if steps >= allowed && !req.rehearsal {
		err = fmt.Errorf("cairn: saving step %d, after %d steps: %w", req.step, steps, err)
		if l.saves.newest > u.since {
			err = fmt.Errorf("%w; the checkpoints after step %d hold the same values, so roll back or use a new folder", err, u.since)
		}
		return err
	}
	if steps >= fewSteps && !u.warned {
		u.warned = true
		r.opts.Logger.WarnContext(ctx, "unless the learning rate is zero, a later save will fail", "steps", steps, "cause", err)
	}
	return nil
}

// adviseOn adds to the error of a save what a run's user can do about it.
func (l *launch) adviseOn(err error, req saveRequest) error {
	switch dir, good := l.run.home.dir, l.saves.newest; {
	case errors.Is(err, checkpoint.ErrNaN) && good >= 0:
		return fmt.Errorf("%w; otherwise mend the trainer and start it again, which goes on from step %d; `cairn skip %s --steps %d-%d` first leaves out the batches since, and `cairn rollback %[3]s --step N` goes further back",
			err, good, dir, good+1, req.step)
	case errors.Is(err, checkpoint.ErrNaN):
		return fmt.Errorf("%w; otherwise mend the trainer and start it again, or first leave out batches with `cairn skip %s --steps A-B`", err, dir)
	case err != nil && req.rehearsal:
		return fmt.Errorf("cairn: rehearsing the first save: %w", err)
	}
	return err
}
