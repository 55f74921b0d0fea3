package gomlx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

// ErrModelChanged is wrapped by the error for a model that has variables which
// its checkpoint or its last step had not, or that no longer uses some.
var ErrModelChanged = errors.New("the model has changed")

// The items that Train tracks.
const (
	variablesItem = "gomlx"
	layoutItem    = "gomlx.layout"
	averagesItem  = "gomlx.metrics"
	loopStepItem  = "gomlx.loop_step"
)

// Options configure [Train]. The zero value is ready to use.
type Options struct {
	// Hooks, if set, adds the program's hooks to the loop. It is called after the
	// restore, and only if there is a step to train. That is why Train makes the
	// loop: [train.EveryNSteps] counts from the step at which it was added.
	Hooks func(*train.Loop)
	// Varies, if set, picks the variables that may appear after the first step or
	// fall out of use, by a name such as "/head/dense/weights". Otherwise either is
	// an error, with or without a resume, since a resume could not tell it from a
	// change to the model. The variables are saved all the same.
	Varies func(name string) bool
	// AllowNaN, if set, picks the variables that may come to hold NaN. In any other,
	// that fails the save with [checkpoint.ErrNaN].
	AllowNaN func(name string) bool
}

// Train runs a GoMLX loop for a new trainer inside a run that has not started.
// It tracks all variables of the trainer's context and restores them, so the same
// program serves the first attempt and every resume.
//
// A step of the run is one update of the weights, so it takes several batches if
// the trainer accumulates gradients. It ends only after the loop's OnStep hooks and
// its check of the loss: calls of Log, Save and Stop in a hook belong to that step,
// and a step that fails is not saved. GoMLX is told that the loop ends at the run's
// MaxSteps, and without one a schedule that depends on the end is refused.
//
// Train returns nil once the run has ended and is saved, with the final variables
// in the context. If it had ended in an earlier attempt, no hook is called. After a
// signal the error wraps [cairn.ErrPreempted]. A panic in GoMLX, the model or a hook
// is returned as an error. After any error, the run can only be closed.
func Train(ctx context.Context, run *cairn.Run, trainer *train.Trainer, data *loader.Loader[Batch], opts Options) error {
	switch {
	case run == nil || trainer == nil:
		return errors.New("gomlx: the run or the trainer is nil")
	case run.World() > 1:
		return fmt.Errorf("gomlx: the run has %d ranks, but GoMLX cannot share gradients among processes", run.World())
	}
	if opts.Varies == nil {
		opts.Varies = func(string) bool { return false }
	}
	t := &training{
		run: run, trainer: trainer, opts: opts,
		model:    &model{trainer: trainer, varies: opts.Varies},
		averages: &averages{trainer: trainer},
	}
	run.Track(variablesItem, t.model.loaded.item(t.model.all, opts.AllowNaN))
	run.Track(layoutItem, checkpoint.JSON(&t.model.layout))
	run.Track(averagesItem, t.averages.loaded.item(t.averages.all, func(string) bool { return true })) // as a metric of no samples is
	run.Track(loopStepItem, checkpoint.JSON(&t.loopStep))
	steps, err := cairn.Start(ctx, run, data)
	if err != nil {
		return err
	}
	f := &feed{ctx: ctx, run: run, data: data, steps: steps, model: t.model, perStep: batchesPerStep(trainer)}
	return own(guard(func() error { return t.train(f) }))
}

// A training is one call of Train.
type training struct {
	run      *cairn.Run
	trainer  *train.Trainer
	opts     Options
	model    *model
	averages *averages
	// loopStep is the number of the loop's next batch. GoMLX would derive it from
	// the optimizer's step, which is wrong once a hook has trained or the
	// accumulation has changed.
	loopStep int
}

func (t *training) train(f *feed) error {
	if err := t.model.restore(); err != nil {
		return fmt.Errorf("resuming from step %d: %w", t.run.Step(), err)
	}
	switch err := f.peek(); {
	case errors.Is(err, io.EOF):
		// No step will check the variables, so have GoMLX refuse to create any.
		t.trainer.SetContext(t.trainer.Context().Checked(true).Reuse())
		return nil
	case err != nil:
		return err
	}

	loop := train.NewLoop(t.trainer)
	if t.run.Step() > 0 {
		loop.LoopStep = t.loopStep
	}
	loop.OnStart("cairn", math.MinInt, t.begin)
	loop.OnStep("cairn", math.MinInt, func(*train.Loop, []*tensors.Tensor) error {
		t.loopStep = loop.LoopStep + 1
		return nil
	})
	if t.opts.Hooks != nil {
		t.opts.Hooks(loop)
	}
	return f.drive(loop)
}

// begin undoes what RunEpochs does to a loop that it takes for a new one.
func (t *training) begin(loop *train.Loop, _ train.Dataset) error {
	if last := t.run.MaxSteps(); last > 0 {
		loop.EndStep = loop.LoopStep + int(last-t.run.Step())*batchesPerStep(t.trainer)
		end := tensors.FromScalar(int64(loop.EndStep))
		if err := train.GetTrainLastStepVar(t.trainer.Context()).SetValue(end); err != nil {
			return err
		}
	}
	return t.averages.restore()
}
