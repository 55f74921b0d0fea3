package gomlx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

// ErrModelChanged is wrapped by the error for a model that has variables which
// its checkpoint or its last step had not, or that no longer uses some.
var ErrModelChanged = errors.New("the model has changed")

// The items that Train tracks.
const (
	modelItem     = "gomlx"
	optimizerItem = "gomlx.optimizer"
	versionsItem  = "gomlx.versions"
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
	// Versions gives scopes such as "/head" a number, which is 0 for the others. A resume
	// that finds a scope's number raised leaves out its variables and their moments, and
	// the model creates those that it now needs. So a layer can be resized, added or
	// dropped. This happens once: the checkpoints that follow hold the new number.
	Versions map[string]int
	// Mask, if set, keeps a batch that [loader.PadTail] has filled at its full size, so
	// that no further graph is compiled. It is called for every batch, with the number of
	// pads at its end, and must add a mask that keeps them out of the loss. By default
	// the pads are cut off along the first axis of each tensor.
	Mask func(b Batch, pads int) (Batch, error)
	// AllowNaN, if set, picks the variables that may come to hold NaN. In any other,
	// that fails the save with [checkpoint.ErrNaN].
	AllowNaN func(name string) bool
}

// Train runs a GoMLX loop for a new trainer inside a run that has not started.
// It tracks all variables of the trainer's store and restores them, so the same
// program serves the first attempt and every resume.
//
// A step of the run is one update of the weights, so it takes several batches if
// the trainer accumulates gradients. It ends only after the loop's OnStep hooks and
// its check of the loss: calls of Log, Save and Stop in a hook belong to that step,
// and a step that fails is not saved. GoMLX is told that the loop ends at the run's
// MaxSteps, and without one a schedule that depends on the end is refused.
//
// Batches may differ in shape. GoMLX compiles and keeps a graph for each shape, and
// Train lifts its limit on their number, also for the trainer's evaluations.
//
// Train returns nil once the run has ended and is saved, with the final variables
// in the store. If it had ended in an earlier attempt, no hook is called. After a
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
		variables: &variables{trainer: trainer, opts: opts, versions: make(map[string]int)},
		averages:  &averages{trainer: trainer},
	}
	t.track()
	steps, err := cairn.Start(ctx, run, data)
	if err != nil {
		return err
	}
	f := &feed{ctx: ctx, run: run, data: data, steps: steps, variables: t.variables, perStep: batchesPerStep(trainer), resumed: run.Step() > 0}
	return own(guard(func() error { return t.train(f) }))
}

// A training is one call of Train.
type training struct {
	run       *cairn.Run
	trainer   *train.Trainer
	opts      Options
	variables *variables
	averages  *averages
	// The items of variables, as they were loaded.
	model, optimizer stash
	// loopStep is the number of the loop's next batch. GoMLX would derive it from
	// the optimizer's step, which is wrong once a hook has trained or the
	// accumulation has changed.
	loopStep int
}

func (t *training) track() {
	t.run.Track(modelItem, t.model.item(t.variables.part(false), t.opts.AllowNaN))
	t.run.Track(layoutItem, checkpoint.JSON(&t.variables.layout))
	t.run.Track(averagesItem, t.averages.loaded.item(t.averages.all, func(string) bool { return true })) // as a metric of no samples is
	t.run.Track(loopStepItem, checkpoint.JSON(&t.loopStep))
	// The checkpoints of GoMLX v0.27 have neither of these.
	t.run.Track(optimizerItem, checkpoint.Optional(t.optimizer.item(t.variables.part(true), t.opts.AllowNaN)))
	t.run.Track(versionsItem, checkpoint.Optional(checkpoint.JSON(&t.variables.versions)))
}

func (t *training) restore() error {
	if len(t.variables.layout) > 0 && t.optimizer == nil {
		upgraded, err := upgradeVariables(t.variables.layout, t.model)
		if err != nil {
			return err
		}
		t.variables.layout = upgraded
		t.averages.upgrade()
	}
	loaded := make(stash)
	for _, item := range []stash{t.model, t.optimizer} {
		maps.Copy(loaded, item)
		clear(item)
	}
	return t.variables.restore(loaded)
}

func (t *training) train(f *feed) error {
	if err := t.restore(); err != nil {
		return fmt.Errorf("resuming from step %d: %w", t.run.Step(), err)
	}
	t.trainer.OnExecCreation(allowAnyShapes)
	switch err := f.peek(); {
	case errors.Is(err, io.EOF):
		refuseNewVariables(t.trainer) // No step will check them.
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
		if err := t.trainer.Store().GetVariable(lastStepName).SetValue(end); err != nil {
			return err
		}
	}
	return t.averages.restore()
}
