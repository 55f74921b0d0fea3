package loader

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/iterstate"
)

// A Loan is the data of a batch in memory that has to be given back, such as a
// GPU's. Both of its functions are optional.
type Loan[D any] struct {
	Data D
	// Deliver is called by Next, just before it hands the batch out. If it
	// fails, the loader has not moved.
	Deliver func() error
	// Release is called once, on any goroutine: when the batch is released, or
	// when it is dropped without having been handed out.
	Release func()
}

// Lend returns a loader with the batches of l, whose workers pass each batch through lend.
// Package device builds on it. The batches are [Batch.Lent], and at least one is prefetched.
//
// The new loader takes l's place, with its options and its state, and l is closed. The batch
// that lend gets stays valid as long as the loan.
func Lend[A, B any](l *Loader[A], lend func(context.Context, Batch[A]) (Loan[B], error)) (*Loader[B], error) {
	if l == nil || lend == nil {
		return nil, errors.New("loader: Lend needs a loader and a function")
	}
	out, err := newLender(l, lend)
	if err == nil {
		err = l.Close()
	}
	if err != nil {
		return nil, err
	}
	return out, nil
}

func newLender[A, B any](l *Loader[A], lend func(context.Context, Batch[A]) (Loan[B], error)) (*Loader[B], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
		return nil, errClosed
	case l.lends:
		return nil, errors.New("loader: its batches are lent already")
	}
	out := &Loader[B]{core: l.core, startPass: lending(l.startPass, lend), lends: true}
	out.opts.Prefetch = max(out.opts.Prefetch, 1)
	out.activate()
	out.moveTo(l.state)
	return out, nil
}

func lending[A, B any](startPass passStarter[A], lend func(context.Context, Batch[A]) (Loan[B], error)) passStarter[B] {
	return func(l layout, from iterstate.State) pass[B] {
		p := startPass(l, from)
		return pass[B]{close: p.close, next: func(ctx context.Context, run runner) (*batchJob[B], error) {
			inner, err := p.next(ctx, run)
			if err != nil {
				return nil, err
			}
			return lentJob(ctx, inner, lend), nil
		}}
	}
}

func lentJob[A, B any](ctx context.Context, inner *batchJob[A], lend func(context.Context, Batch[A]) (Loan[B], error)) *batchJob[B] {
	j := &batchJob[B]{jobWork: inner.jobWork}
	j.finish = func() error {
		if err := inner.finish(); err != nil {
			return err
		}
		b := inner.batch
		var lent Loan[B]
		if err := guard.Call(func() (err error) { lent, err = lend(ctx, b); return err }); err != nil {
			return fmt.Errorf("collating the samples %v: %w", b.IDs, err)
		}
		j.jobResult, j.batch = inner.jobResult, withData(b, lent.Data)
		j.batch.Lent = true
		j.loan = &loan{deliver: lent.Deliver, release: sync.OnceFunc(func() {
			if lent.Release != nil {
				lent.Release()
			}
			b.Release()
		})}
		return nil
	}
	return j
}

// deliverLoan passes a job's loan, if it has one, from the pass to the batch's receiver.
func (l *Loader[D]) deliverLoan(j *batchJob[D]) error {
	lent := j.loan
	if lent == nil {
		return nil
	}
	if lent.deliver != nil {
		if err := guard.Call(lent.deliver); err != nil {
			return err
		}
	}
	l.prefetched.remove(lent)
	l.lent.add(lent)
	j.batch.release = func() {
		lent.release()
		l.lent.remove(lent)
	}
	return nil
}

// A loan is the callbacks that deliver and free the memory of a [Loan].
type loan struct {
	deliver func() error
	release func()
}

// A loanSet holds the loans that have yet to be released.
type loanSet struct {
	mu     sync.Mutex
	closed bool
	open   map[*loan]struct{}
}

// add takes in a loan, or releases it at once if releaseAll has been called.
func (s *loanSet) add(l *loan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		l.release()
		return
	}
	if s.open == nil {
		s.open = make(map[*loan]struct{})
	}
	s.open[l] = struct{}{}
}

func (s *loanSet) remove(l *loan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, l)
}

// releaseAll releases the loans in the set, and any that are added later.
func (s *loanSet) releaseAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.open {
		l.release()
	}
	s.closed, s.open = true, nil
}
