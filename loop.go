package cairn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/loader"
)

// Batches restores the run, unless [Start] has, and yields one batch for each
// step. A step is done when the loop's body returns to the top. Leaving the
// loop by break, return or panic leaves the step unfinished: nothing is marked
// or saved, and the next launch repeats it. To end early, call [Run.Stop].
//
// The sequence ends once the last step is saved. An error is its last element;
// after a signal that is [ErrPreempted].
func Batches[D any](ctx context.Context, run *Run, data *loader.Loader[D]) iter.Seq2[loader.Batch[D], error] {
	return func(yield func(loader.Batch[D], error) bool) {
		loop, err := Start(ctx, run, data)
		if err == nil {
			err = loop.each(ctx, func(b loader.Batch[D]) bool { return yield(b, nil) })
		}
		if err != nil {
			yield(loader.Batch[D]{}, err)
		}
	}
}

func (lp *Loop[D]) each(ctx context.Context, step func(loader.Batch[D]) bool) error {
	l := lp.launch
	defer func() {
		if l.inStep && l.ended == nil {
			l.ended = fmt.Errorf("cairn: step %d was left unfinished, so the tracked state cannot be trusted: open the run again", l.run.Step()+1)
			l.releaseProcess()
		}
	}()
	if l.inStep && l.ended == nil {
		return errors.New("cairn: a step is in progress: call Done before Batches")
	}
	for {
		b, err := lp.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		finishedBefore := len(l.finished) > 0 && len(b.IDs)+len(b.Bad) == 0
		if !finishedBefore && !step(b) {
			return nil
		}
		if err := lp.Done(ctx); err != nil {
			return err
		}
	}
}

// A Loop is [Batches] taken apart, for frameworks that own the training loop
// and for steps that use several batches.
type Loop[D any] struct {
	launch *launch
	data   *loader.Loader[D]
}

// Start restores the tracked state and the loader now, and begins to catch
// [Options.Signals]. The loader must be unused, and belongs to the run from here
// on, though its owner still closes it.
//
// Calling Start again with the same loader does nothing more. After an
// error, the run can only be closed.
func Start[D any](ctx context.Context, run *Run, data *loader.Loader[D]) (*Loop[D], error) {
	switch {
	case run.closed:
		return nil, errClosed
	case data == nil:
		return nil, errors.New("cairn: the loader is nil")
	case run.launch != nil && run.launch.data != data:
		return nil, errors.New("cairn: the run has been started with another loader")
	case run.launch != nil && run.launch.failedStart:
		return nil, run.launch.ended
	case run.launch != nil:
		return &Loop[D]{run.launch, data}, nil
	}
	if err := run.checkStart(); err != nil {
		return nil, err
	}

	l := &launch{
		run:     run,
		data:    data,
		saves:   saves{newest: -1, detach: func() {}},
		signals: watchSignals(run.opts.Signals, run.home.store.Signal),
		journal: runJournal{required: run.opts.Resume == FromCursor, log: run.opts.Logger, runDir: run.home.dir},
	}
	run.launch = l
	ctx, done := l.signals.shield(ctx)
	defer done()
	defer guard.Remind(func(waited time.Duration) {
		run.opts.Logger.InfoContext(ctx, "still resuming", "store", run.home.store, "waited", waited)
	})()
	if err := l.note(guard.HideEOF(l.resume(ctx))); err != nil {
		l.ended, l.failedStart = err, true
		l.releaseProcess()
		return nil, err
	}
	return &Loop[D]{l, data}, nil
}

// Next begins a step and returns its batch. Called again before Done, it adds a
// batch to the same step, or returns [io.EOF] if the data has ended; the step
// still needs its Done.
//
// Between steps, io.EOF means that the run is over and saved. After an error
// other than that and [ErrPreempted], the call can be repeated.
func (lp *Loop[D]) Next(ctx context.Context) (loader.Batch[D], error) {
	l := lp.launch
	if err := l.usable(); err != nil {
		return loader.Batch[D]{}, err
	}
	next := lp.first
	if l.inStep {
		next = lp.further
	}
	b, err := next(ctx)
	if errors.Is(err, io.EOF) && l.inStep {
		l.exhausted = true
		return b, err
	}
	if err := l.note(err); err != nil {
		return b, err
	}
	if !l.inStep {
		l.noteEarlyScore(ctx)
	}
	l.batches, b.Step = b.Step, l.run.Step()+1
	l.warnOfBad(ctx, b.Bad)
	if b.Lent {
		l.lent = append(l.lent, b.Release)
	}
	l.run.tracer.took(b.IDs, l.data)
	l.run.output.BeginStep()
	l.inStep, l.exhausted = true, b.Last
	return b, nil
}

func (l *launch) warnOfBad(ctx context.Context, samples []*loader.SampleError) {
	for _, bad := range samples {
		l.run.opts.Logger.WarnContext(ctx, "left out a bad sample", "step", l.run.Step()+1, "error", bad)
	}
}

// first returns the first batch of a step.
func (lp *Loop[D]) first(ctx context.Context) (b loader.Batch[D], err error) {
	l := lp.launch
	if err := l.settle(ctx); err != nil {
		return b, err
	}
	if !l.training {
		if err := l.beginTraining(ctx); err != nil {
			return b, err
		}
	}
	next := lp.further
	if l.alone() {
		next = lp.interruptible
	}
	switch b, err = next(ctx); {
	case err == nil:
		return b, nil
	case errors.Is(err, io.EOF) && l.run.Step() == 0 && !l.position.Uneven:
		return b, errors.New("cairn: the loader has no batch to give: its data is empty, or less than one batch that is then dropped")
	case errors.Is(err, io.EOF):
		l.exhausted, l.position = true, lp.data.State()
		return b, l.settle(ctx)
	case l.alone() && l.signals.behind():
		return b, l.settle(ctx)
	}
	return b, err
}

// interruptible returns a batch unless a signal comes first. The run is still at
// a boundary, so that need not wait for slow data.
func (lp *Loop[D]) interruptible(ctx context.Context) (loader.Batch[D], error) {
	return lp.take(ctx, (*preemption).expose)
}

// further returns a batch for a step that must reach its boundary before a signal
// can be acted on.
func (lp *Loop[D]) further(ctx context.Context) (loader.Batch[D], error) {
	return lp.take(ctx, (*preemption).shield)
}

// take returns a batch, and uses a derived context if it has to wait. To derive one
// at each step would cost more than all else in Next.
func (lp *Loop[D]) take(ctx context.Context, derive func(*preemption, context.Context) (context.Context, func())) (loader.Batch[D], error) {
	if ctx.Err() == nil && lp.data.Control().Ready() {
		return lp.data.Next(context.WithoutCancel(ctx))
	}
	ctx, done := derive(lp.launch.signals, ctx)
	defer done()
	return lp.data.Next(ctx)
}

// Done ends the step: it marks its batches as consumed, releases those that are
// lent, saves if that is due, and acts on a signal, in which case it returns
// [ErrPreempted].
//
// If the save fails the step is done all the same. The next call of Next tries
// the save again.
func (lp *Loop[D]) Done(ctx context.Context) error {
	l := lp.launch
	if err := l.usable(); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !l.inStep {
		return errors.New("cairn: Done without a step in progress: call Next first")
	}
	err := l.finishStep(ctx)
	if err == nil {
		err = l.settle(ctx)
	}
	if errors.Is(l.ended, io.EOF) {
		return nil // Next reports the end.
	}
	return l.note(err)
}
