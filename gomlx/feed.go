package gomlx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/loader"
)

// A feed is the data set by which a run drives a GoMLX loop. It ends a step when
// the loop comes back for the batch after, for only then has the step passed all
// hooks and the check of its loss.
type feed struct {
	ctx       context.Context
	run       *cairn.Run
	data      *loader.Loader[Batch]
	steps     *cairn.Loop[Batch]
	variables *variables
	perStep   int

	peeked  *Batch
	stood   int64 // the loader's step after the last batch that it gave the run
	resumed bool  // and no step has ended since
	inStep  bool
	taken   int            // batches that the loop has had in this step
	graphs  []*graph.Graph // that it has run on them, in order
	err     error          // with which Iter has ended the loop
}

func batchesPerStep(trainer *train.Trainer) int { return max(trainer.NumAccumulatingSteps(), 1) }

// watch notes the graphs that an executor trains with.
func (f *feed) watch(exec *model.Exec, kind train.GraphType) {
	if kind != train.TrainType {
		return
	}
	afterEachCall(exec, func(g *graph.Graph) {
		if f.inStep {
			f.graphs = append(f.graphs, g)
		}
	})
}

// drive runs a loop until the run ends.
func (f *feed) drive(loop *train.Loop) error {
	// This comes last, since a logger that is set later may keep the calls to itself.
	loop.OnStart("cairn", math.MaxInt, func(*train.Loop, train.Dataset) error {
		loop.Trainer.OnExecCreation(f.watch)
		return nil
	})
	err := guard(func() error {
		// Unlike RunSteps, this lets the data say when the loop is over.
		_, err := loop.RunEpochs(f, 1)
		if f.taken > 0 {
			return cmp.Or(errors.Unwrap(err), err) // It words a step's fault as one of the data.
		}
		return err
	})
	switch {
	case f.err != nil:
		return f.err
	case err != nil && f.inStep && f.resumed && len(f.graphs) < f.taken:
		// GoMLX has no error value for a variable of another shape.
		return fmt.Errorf("step %d, the first since the resume: %w; %s", f.run.Step()+1, err, renewalAdvice)
	case err != nil && f.inStep:
		return fmt.Errorf("step %d: %w", f.run.Step()+1, err)
	}
	return err
}

func (*feed) Name() string { return "cairn" }

func (f *feed) Iter() iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for {
			switch err := f.peek(); {
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				f.err = err
				yield(Batch{}, err)
				return
			}
			b := *f.peeked
			f.peeked = nil
			f.taken++
			if !yield(b, nil) {
				return
			}
		}
	}
}

// peek gets the next batch ready, or returns io.EOF if the run is over and saved.
func (f *feed) peek() error {
	if f.inStep && f.data.State().Step != f.stood {
		return fmt.Errorf("step %d: a hook has read or reset the run's loader: give an evaluation a loader of its own", f.run.Step()+1)
	}
	for f.peeked == nil {
		if f.taken == f.perStep {
			if err := f.endStep(); err != nil {
				return err
			}
		}
		b, err := f.steps.Next(f.ctx)
		// Whatever comes next may free the memory that an overlapped save is copying.
		if err := f.run.Fence(context.WithoutCancel(f.ctx)); err != nil {
			return err
		}
		switch {
		case errors.Is(err, io.EOF) && f.inStep:
			err = f.endStep()
		case err == nil:
			f.inStep, f.stood = true, f.data.State().Step
			f.peeked, err = take(b, f.variables.opts.Mask)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *feed) endStep() error {
	if err := f.checkStep(); err != nil {
		return fmt.Errorf("step %d: %w", f.run.Step()+1, err)
	}
	f.resumed, f.inStep, f.taken, f.graphs = false, false, 0, f.graphs[:0]
	return f.steps.Done(f.ctx)
}

// checkStep refuses a step from which a resume would not be exact, and brings the
// variables' layout up to date.
func (f *feed) checkStep() error {
	vs, whole := f.variables, f.taken == f.perStep
	end := vs.trainer.Store().GetVariable(lastStepName)
	switch {
	case len(f.graphs) < f.taken:
		return errors.New("the trainer has trained before: Train needs a new one")
	case batchesPerStep(vs.trainer) != f.perStep, f.perStep > 1 && len(f.graphs) > f.taken:
		return errors.New("a hook has trained or changed the accumulation of gradients, so steps no longer end with an update")
	case f.run.Step() == 0 && !whole:
		return fmt.Errorf("the data ends after %d batches, but an update takes %d", f.taken, f.perStep)
	case slices.ContainsFunc(f.graphs, end.InUseByGraph) && tensors.ToScalar[int64](end.MustValue()) < 0:
		return errors.New("the model has a schedule that depends on the last step: set cairn.Options.MaxSteps")
	}

	now := vs.describe(f.graphs)
	if !whole {
		now = now.usingAlso(vs.layout) // The data has ended before the optimizer's turn.
	}
	return vs.advance(now)
}
