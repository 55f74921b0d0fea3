package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"time"

	"github.com/cairn/cairn/iterstate"
)

// A Loader hands out batches whose data is a D.
//
// Its methods may be called from any goroutine. They run one at a time, except
// that Stats never waits, and that Close interrupts a Next that is waiting.
type Loader[D any] struct {
	startPass passStarter[D]
	lends     bool    // it was made by Lend
	lent      loanSet // of the batches handed out
	counters  counters
	identity  identity
	ctx       context.Context // ends with Close
	cancel    context.CancelFunc

	mu sync.Mutex
	core
	fetcher    fetcher[D] // nil unless a pass is under way
	prefetched *loanSet   // of the pass's batches that are not handed out yet

	// exiting counts the goroutines of all fetchers, also of those stopped.
	// closeErr, which they write, may be read once it is zero.
	exiting  sync.WaitGroup
	closeErr error
}

// A core is what a loader reads and how far it has come. It holds no resource and does not
// depend on the type of the batches, so [Lend] hands it on by one assignment.
type core struct {
	batched bool // each sample is a whole batch
	specOf  func(setting) spec
	reload  func(context.Context, layout, iterstate.State) (loadedBatch, error)

	opts Options
	job  *Job // nil unless the loader is in a run
	// spec and layout follow the rules and the mix history of state.
	spec   spec
	layout layout

	start, state iterstate.State
	handedOut    iterstate.Entry // the batch that led to state; zero if none did
	lastLoaded   loadedBatch     // the last batch handed out whose contents were hashed
	// What the user has asked this loader to skip outlasts Restore and Reset.
	skips          []iterstate.Range
	skippedSamples []iterstate.Sample
}

// Next returns the next batch, or [io.EOF] after the last.
//
// After any other error the loader has not moved: calling Next again retries
// the same batch. The pipeline's context has the values of the first ctx that
// the loader sees. It ends with Close, or when a read on the caller's own
// goroutine has to be interrupted.
func (l *Loader[D]) Next(ctx context.Context) (Batch[D], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
		return Batch[D]{}, errClosed
	case ctx.Err() != nil:
		return Batch[D]{}, ctx.Err()
	case l.counters.done.Load():
		return Batch[D]{}, io.EOF
	}

	began := time.Now()
	j, err := l.fetch(ctx)
	l.counters.waited.Add(int64(time.Since(began)))
	switch {
	case err == nil:
		if len(j.entry.Contents) > 0 {
			l.lastLoaded = loadedBatch{l.state, j.jobResult}
		}
		l.state, l.handedOut = j.entry.State, j.entry
		l.counters.handOut(j.batch.Last, l.state.LeftOut)
		if files := l.identity.latest.Load(); files != nil && l.job == nil {
			j.batch.State.Files = *files
		}
		return j.batch, nil
	case l.ctx.Err() != nil:
		return Batch[D]{}, errClosed
	case errors.Is(err, errEnd):
		l.state.Ended = l.state.Uneven
		l.counters.done.Store(true)
		return Batch[D]{}, io.EOF
	case ctx.Err() != nil:
		return Batch[D]{}, ctx.Err()
	default:
		return Batch[D]{}, fmt.Errorf("loader: batch %d: %w", l.state.Step+1, err)
	}
}

// All yields the remaining batches. An error is the last element.
func (l *Loader[D]) All(ctx context.Context) iter.Seq2[Batch[D], error] {
	return func(yield func(Batch[D], error) bool) {
		for {
			b, err := l.Next(ctx)
			if errors.Is(err, io.EOF) {
				return
			}
			more := yield(b, err)
			if b.Lent {
				b.Release()
			}
			if !more || err != nil {
				return
			}
		}
	}
}

// Close stops the workers, waits for them, and closes the user's iterators. A
// source that blocks must therefore return when its context ends. Batches that are
// still lent are released. Close may be called again.
func (l *Loader[D]) Close() error {
	l.cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopFetching()
	l.exiting.Wait()
	l.identity.stop()
	l.lent.releaseAll()
	err := l.closeErr
	l.closeErr = nil
	if err != nil {
		return fmt.Errorf("loader: %w", err)
	}
	return nil
}
