package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cairn/cairn/internal/guard"
)

var errNoFence = errors.New("Fence was not called, so the tensors may have changed while they were copied")

// Overlapped has [Store.SaveAsync] return before it has copied the tensors. The
// program may go on reading them, as in a forward and a backward pass, and must
// call [Pending.Fence] before it next changes one. Without that call the
// checkpoint is not committed.
func Overlapped() SaveOption { return SaveOption{func(r *request) { r.overlapped = true }} }

// A Pending is a save that goes on in the background. Its methods are safe for
// concurrent use.
type Pending struct {
	copied, done chan struct{}
	fenced       chan struct{}
	fence        func()
	cancel       context.CancelCauseFunc
	err          error
	reported     atomic.Bool // someone has been given err
}

// SaveAsync is like [Store.Save], but returns once it has copied the state, and
// writes the copy in the background for as long as ctx lasts.
//
// The store holds one copy, in memory that it reuses, so the call first waits for
// the save before. What [Funcs] write is part of that copy.
func (s *Store) SaveAsync(ctx context.Context, step int64, state State, opts ...SaveOption) (p *Pending, err error) {
	err = s.do(ctx, saving(step), func() error {
		if err := s.meetForTier(ctx); err != nil {
			return err
		}
		r := s.newRequest(step, state, opts)
		if r.err == nil {
			r.err = r.snap.drainStreams()
		}
		p = s.startSaving(ctx, r)
		s.pending = p
		return nil
	})
	return p, err
}

func (s *Store) startSaving(ctx context.Context, r *request) *Pending {
	p := &Pending{copied: make(chan struct{}), done: make(chan struct{}), fenced: make(chan struct{})}
	p.fence = sync.OnceFunc(func() { close(p.fenced) })
	ctx, p.cancel = context.WithCancelCause(ctx)
	r.awaitFence = func(ctx context.Context) error { return await(ctx, p.fenced) }
	take := func() {
		defer close(p.copied)
		r.awaitMirrors(ctx)
		if r.err == nil && !r.snap.mirrored() {
			r.sum() // The copy leaves out the tensors that are only compared.
			r.snap.detach(s.staging(r.snap.tensorBytes()))
		}
	}
	if !r.overlapped {
		take()
		p.fence()
	}
	go func() {
		defer close(p.done)
		defer p.cancel(nil)
		if r.overlapped {
			take()
		}
		if err := s.save(ctx, r); err != nil {
			if errors.Is(err, context.Canceled) && ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			p.err = fmt.Errorf("checkpoint: %s: %w", saving(r.step), err)
		}
	}()
	return p
}

func (s *Store) staging(n int) []byte {
	if len(s.memory) < n {
		s.memory = nil // The old one may go first.
		s.memory = touched(n)
	}
	return s.memory
}

// Prepare sets aside the memory that SaveAsync needs for state, so that the
// first save holds up the program no longer than later ones.
func (s *Store) Prepare(ctx context.Context, state State) error {
	return s.do(ctx, "preparing", func() error {
		tensors := make(State)
		for name, item := range state {
			if _, ok := marksOf(item).Item.(Tensors); ok {
				tensors[name] = item
			}
		}
		snap, err := capture(tensors, s.place, s.keepsTier())
		if err != nil {
			return err
		}
		s.staging(snap.tensorBytes())
		return snap.mirror(&s.mirrors)
	})
}

// Fence waits until the tensors are copied, after which the program may change
// them. Only an [Overlapped] save needs it.
func (p *Pending) Fence(ctx context.Context) error {
	err := await(ctx, p.copied)
	if err == nil {
		p.fence()
	}
	return err
}

// Done is closed when the save has succeeded or failed.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Wait is Fence, and then waits for the outcome of the save. If ctx ends first,
// the save goes on.
func (p *Pending) Wait(ctx context.Context) error {
	if err := p.Fence(ctx); err != nil {
		return err
	}
	if err := await(ctx, p.done); err != nil {
		return err
	}
	p.reported.Store(true)
	return p.err
}

// awaitPending waits for the save in the background, if there is one. A failure that
// nobody has asked about is logged, and kept for Close.
func (s *Store) awaitPending(ctx context.Context) error {
	p := s.pending
	if p == nil {
		return nil
	}
	if !guard.IsClosed(p.fenced) {
		p.cancel(errNoFence)
	}
	if err := await(ctx, p.done); err != nil {
		return err
	}
	s.pending = nil
	if p.err != nil && !p.reported.Load() {
		s.log.ErrorContext(ctx, "a save has failed in the background", "error", p.err)
		s.unreported = p
	}
	return nil
}

// await prefers a closed channel to an ended context.
func await(ctx context.Context, c <-chan struct{}) error {
	if guard.IsClosed(c) {
		return nil
	}
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
