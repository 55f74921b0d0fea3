package cairn

import (
	"context"
	"errors"
	"iter"

	"github.com/cairn/cairn/internal/engine"
	"github.com/cairn/cairn/loader"
)

// ErrPreempted is returned when a signal has ended the loop. The last step is
// saved, and the same command goes on from there. A program should then exit
// with [ExitPreempted].
var ErrPreempted = engine.ErrPreempted

// ExitPreempted is the exit code, EX_TEMPFAIL, by which a program tells its
// launcher that it was preempted and has saved.
const ExitPreempted = 75

// Batches restores the run, unless [Start] has, and yields one batch for each
// step. A step is done when the loop's body returns to the top. Leaving the
// loop by break, return or panic leaves the step unfinished: nothing is marked
// or saved, and the next attempt repeats it. To end early, call [Run.Stop].
//
// The sequence ends once the last step is saved. An error is its last element;
// after a signal that is [ErrPreempted].
func Batches[D any](ctx context.Context, run *Run, data *loader.Loader[D]) iter.Seq2[loader.Batch[D], error] {
	return func(yield func(loader.Batch[D], error) bool) {
		_, err := Start(ctx, run, data)
		if err == nil {
			err = engine.Each(ctx, run.attempt, data, func(b loader.Batch[D]) bool { return yield(b, nil) })
		}
		if err != nil {
			yield(loader.Batch[D]{}, err)
		}
	}
}

// A Loop is [Batches] taken apart, for frameworks that own the training loop
// and for steps that use several batches.
type Loop[D any] struct {
	attempt *engine.Attempt
	data    *loader.Loader[D]
}

// Start restores the tracked state and the loader now, and begins to catch
// [Options.Signals]. The loader must be unused, and belongs to the run from here
// on, though its owner still closes it.
//
// Calling Start again with the same loader does nothing more. After an
// error, the run can only be closed.
func Start[D any](ctx context.Context, run *Run, data *loader.Loader[D]) (*Loop[D], error) {
	if data == nil {
		return nil, errors.New("cairn: the loader is nil")
	}
	if err := run.attempt.Start(ctx, data); err != nil {
		return nil, err
	}
	return &Loop[D]{run.attempt, data}, nil
}

// Next begins a step and returns its batch. Called again before Done, it adds a
// batch to the same step, or returns [io.EOF] if the data has ended; the step
// still needs its Done.
//
// Between steps, io.EOF means that the run is over and saved. After an error
// other than that and [ErrPreempted], the call can be repeated.
func (lp *Loop[D]) Next(ctx context.Context) (loader.Batch[D], error) {
	return engine.Next(ctx, lp.attempt, lp.data)
}

// Done ends the step: it marks its batches as consumed, releases those that are
// lent, saves if that is due, and acts on a signal, in which case it returns
// [ErrPreempted].
//
// If the save fails the step is done all the same. The next call of Next tries
// the save again.
func (lp *Loop[D]) Done(ctx context.Context) error { return lp.attempt.Done(ctx) }
