package cairn

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
)

// A launch whose tensors never change has probably lost track of them, but may be warming
// up at a learning rate of zero. So it fails only at a save that comes after some steps:
// a few if the save is at a step that the program has chosen and the usual mistake is
// possible, and otherwise many.
const fewSteps, manySteps = 4, 100

// unchanged is what a launch knows of that.
type unchanged struct{ disproved, warned bool }

// checkChanged is called by all ranks before each save.
func (l *launch) checkChanged(ctx context.Context, req saveRequest) error {
	r, steps := l.run, req.step-l.began
	if l.unchanged.disproved || steps < fewSteps || len(r.tracked) == 0 {
		return nil
	}
	err := r.store.CheckChanged(ctx, r.tracked)
	same, ok := errors.AsType[*checkpoint.UnchangedError](err)
	if !ok {
		l.unchanged.disproved = err == nil
		return err
	}
	last := l.outcome().Complete()
	certain := steps >= manySteps || same.View && (last || l.dueByCount(req.step)) || last && l.began == 0
	if certain && !req.rehearsal {
		err = fmt.Errorf("cairn: saving step %d, after %d steps: %w", req.step, steps, err)
		if l.saves.newest > l.began {
			err = fmt.Errorf("%w; the checkpoints after step %d hold the same values, so roll back or use a new folder", err, l.began)
		}
		return err
	}
	if !l.unchanged.warned {
		l.unchanged.warned = true
		r.opts.Logger.WarnContext(ctx, "unless this is a warm-up, a later save will fail", "steps", steps, "cause", err)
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
