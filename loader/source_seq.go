package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/guard"
)

// FromSeq returns a stream of the samples of a user's sequences. seq must give
// the same ones each time for a share, and return when ctx ends.
//
// A sequence cannot seek, so a resume runs it again from the start of the epoch
// and discards what was consumed. That takes as long as producing those samples
// did, though later stages do not see them. [FromIterator] has no such cost.
// The rest of its documentation applies here too.
func FromSeq[T any](seq func(ctx context.Context, share Share) iter.Seq2[T, error], opts StreamOptions) Source[T] {
	if seq == nil {
		return constant(invalid[T](errors.New("the function for FromSeq is nil")))
	}
	return fromIterator(true, func(ctx context.Context, share Share, state []byte) (Iterator[T], error) {
		r := wire.NewReader(state)
		p := &seqIterator[T]{n: r.Int(), ended: r.Bool()}
		if !p.ended {
			p.start(ctx, func(ctx context.Context) iter.Seq2[T, error] { return seq(ctx, share) })
		}
		return p, nil
	}, opts)
}

// A seqIterator runs a sequence on a goroutine of its own, a sample for each request.
// iter.Pull2 would end the process if a trainer that is locked to its thread
// were one of several goroutines to call it.
type seqIterator[T any] struct {
	n     int64
	ended bool

	cancel   context.CancelFunc
	requests chan struct{}
	results  chan result[T]
	exited   chan struct{}
	err      error // why it exited
}

type result[T any] struct {
	value T
	err   error
}

func (p *seqIterator[T]) start(ctx context.Context, seq func(context.Context) iter.Seq2[T, error]) {
	ctx, p.cancel = context.WithCancel(ctx)
	p.requests, p.results, p.exited = make(chan struct{}, 1), make(chan result[T]), make(chan struct{})
	skip := p.n
	p.err = errGoexit
	go func() {
		defer close(p.exited)
		p.err = guard.Call(func() error { return p.serve(ctx, seq(ctx), skip) })
	}()
}

func (p *seqIterator[T]) serve(ctx context.Context, seq iter.Seq2[T, error], skip int64) error {
	wanted := func() bool {
		select {
		case <-p.requests:
			return true
		case <-ctx.Done():
			return false
		}
	}
	if !wanted() {
		return ctx.Err()
	}
	var passed int64
	for value, err := range seq {
		if passed < skip {
			if err != nil && !errors.Is(err, ErrBadSample) || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			passed++
			continue
		}
		select {
		case p.results <- result[T]{value, guard.HideEOF(err)}:
		case <-ctx.Done():
		}
		if !wanted() {
			break
		}
	}
	if passed < skip && ctx.Err() == nil {
		return fmt.Errorf("the sequence ends after %d samples, but %d had been consumed: the data has changed", passed, skip)
	}
	return ctx.Err()
}

func (p *seqIterator[T]) Next(ctx context.Context) (value T, err error) {
	if p.ended {
		return value, io.EOF
	}
	p.requests <- struct{}{}
	select {
	case r := <-p.results:
		p.n++
		return r.value, r.err
	case <-ctx.Done():
		return value, ctx.Err()
	case <-p.exited:
		p.ended = p.err == nil
		if p.ended {
			return value, io.EOF
		}
		return value, p.err
	}
}

func (p *seqIterator[T]) State() ([]byte, error) {
	return wire.AppendBool(wire.AppendInt(nil, p.n), p.ended), nil
}

func (p *seqIterator[T]) Close() error {
	if p.cancel != nil {
		p.cancel()
		<-p.exited
	}
	return nil
}
