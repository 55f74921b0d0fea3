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

// Lend returns a loader with the batches of l, whose workers pass each through
// lend. It is what package device builds on. The batches are [Batch.Lent], and
// at least one is prefetched.
//
// The new loader takes l's place, with its options and its state, and l is closed.
// The batch that lend gets stays valid as long as the loan.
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
	out := &Loader[B]{
		spec: l.spec, specOf: l.specOf, batched: l.batched, lends: true, reload: l.reload,
		opts: l.opts, layout: l.layout, start: l.start, skips: l.skips, skippedSamples: l.skippedSamples, job: l.job, handedOut: l.handedOut,
	}
	out.opts.Prefetch = max(out.opts.Prefetch, 1)
	out.activate()
	out.startPass = lending(l.startPass, lend)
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
	j := &batchJob[B]{last: inner.last, size: inner.size, load: inner.load}
	j.finish = func() error {
		if err := inner.finish(); err != nil {
			return err
		}
		b := inner.batch
		var lent Loan[B]
		if err := guard.Call(func() (err error) { lent, err = lend(ctx, b); return err }); err != nil {
			return fmt.Errorf("collating the samples %v: %w", b.IDs, err)
		}
		j.entry, j.collated = inner.entry, inner.collated
		j.batch = Batch[B]{
			Data: lent.Data, IDs: b.IDs, Sources: b.Sources, Pads: b.Pads, Bad: b.Bad, Micro: b.Micro,
			Step: b.Step, Last: b.Last, Epoch: b.Epoch, EpochEnds: b.EpochEnds, Lent: true,
		}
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

// deliverLoan moves a job's debt, if it has one, from the pass to the receiver.
func (l *Loader[D]) deliverLoan(j *batchJob[D]) error {
	d := j.loan
	if d == nil {
		return nil
	}
	if d.deliver != nil {
		if err := guard.Call(d.deliver); err != nil {
			return err
		}
	}
	l.prefetched.remove(d)
	l.lent.add(d)
	j.batch.release = func() {
		d.release()
		l.lent.remove(d)
	}
	return nil
}

// A loan is a loan without its data.
type loan struct {
	deliver func() error
	release func()
}

// A loanSet lists debts, so that none is forgotten.
type loanSet struct {
	mu     sync.Mutex
	closed bool
	open   map[*loan]struct{}
}

// add lists a debt, or releases it if the ledger has been settled.
func (g *loanSet) add(d *loan) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		d.release()
		return
	}
	if g.open == nil {
		g.open = make(map[*loan]struct{})
	}
	g.open[d] = struct{}{}
}

func (g *loanSet) remove(d *loan) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, d)
}

// releaseAll releases all debts.
func (g *loanSet) releaseAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for d := range g.open {
		d.release()
	}
	g.closed, g.open = true, nil
}
