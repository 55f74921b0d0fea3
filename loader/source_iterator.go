package loader

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/guard"
)

// An Iterator is a user's own stream that can say where it is, such as a
// database cursor or a queue's consumer. If it is an [io.Closer], it is closed.
//
// Its calls never overlap. Package loadertest checks that it resumes exactly.
type Iterator[T any] interface {
	// Next returns the next sample, or io.EOF itself at the end. The sample's
	// memory must not be used again. It must return when ctx ends.
	Next(ctx context.Context) (T, error)
	// State returns a short description of where the iterator is, after its
	// last sample. It is called often, also after the end.
	State() ([]byte, error)
}

// A Share is the part of a user's stream that one lane reads.
type Share struct {
	// Index counts from 0 to Count-1. Together the shares must hold each sample
	// once. Under a Repeat none may be empty; see StreamOptions.Shards.
	Index, Count int
	// Epoch counts the passes under a Repeat, from 0.
	Epoch int64
}

// A Sharing says how a user's stream can be divided among lanes.
type Sharing int

const (
	// Unshared streams have one lane, and a Share whose Count is 1. Every rank
	// reads all the samples and keeps its own, so the world size may change.
	Unshared Sharing = iota
	// ByLane streams yield only the Share that they are given, of any Count. The
	// world size may change.
	ByLane
	// ByRank streams are already split: each rank's yields that rank's samples.
	// Their Share is the rank and the world size, which must not change.
	ByRank
)

var sharings = [...]struct {
	name   string // in the fingerprint
	traits traits
}{
	Unshared: {"unshared", oneLane},
	ByLane:   {"by lane", 0},
	ByRank:   {"by rank", rankLanes},
}

// StreamOptions describe a user's stream.
type StreamOptions struct {
	// Fingerprint identifies the data, such as by a table and its snapshot. A
	// state with another is refused.
	Fingerprint string
	Sharing     Sharing
	// Shards is the most shares that a ByLane stream can fill, such as the
	// number of its files. There are then no more lanes than that.
	Shards int
	// Endless promises that the stream never ends, as a queue does not. Any
	// other stream is read one batch ahead, to learn which batch is the last.
	Endless bool
}

// FromIterator returns a stream of the samples of a user's iterators. A resume
// reads nothing twice: open is given what State returned, or nil at the start.
//
// open is called for each lane and epoch, concurrently if there are several
// workers. Its ctx lasts as long as the iterator. A sample's id is its number
// within its share, times Count, plus Index.
func FromIterator[T any](open func(ctx context.Context, share Share, state []byte) (Iterator[T], error), opts StreamOptions) Source[T] {
	if open == nil {
		return constant(invalid[T](errors.New("the function for FromIterator is nil")))
	}
	return fromIterator(false, open, opts)
}

func fromIterator[T any](seq bool, open func(context.Context, Share, []byte) (Iterator[T], error), opts StreamOptions) Source[T] {
	if opts.Sharing < Unshared || opts.Sharing > ByRank {
		return constant(invalid[T](fmt.Errorf("%d is not a Sharing", opts.Sharing)))
	}
	sharing := sharings[opts.Sharing]
	r := spec{length: unknown, traits: userStream | callsUser | lanesCallUser | unstableIDs | sharing.traits}.limitedTo(int64(opts.Shards))
	r = r.then(&fingerprint.Stream{Seq: seq, Fingerprint: opts.Fingerprint, Sharing: sharing.name})
	if opts.Endless {
		r.length = unbounded
	}
	return constant(node[T]{spec: r, open: func(sh share, saved []byte) lane[T] {
		n, state := readCounted(wire.NewReader(saved))
		return &iteratorLane[T]{open: open, share: sh, endless: opts.Endless, n: n, state: state}
	}})
}

type iteratorLane[T any] struct {
	open    func(context.Context, Share, []byte) (Iterator[T], error)
	share   share
	endless bool
	n       int64       // samples so far
	state   []byte      // the user's state, at which to open iter
	iter    Iterator[T] // nil until the first read
	ended   bool
}

func (l *iteratorLane[T]) next(ctx context.Context) (it item[T], err error) {
	if l.ended {
		return it, errEnd
	}
	if err := l.start(ctx); err != nil {
		return it, err
	}
	it.ref = l.share.origin
	it.id = l.n*int64(l.share.count) + int64(l.share.index)
	err = guard.Call(func() (err error) {
		it.value, err = l.iter.Next(ctx)
		// An error that only wraps io.EOF is a fault, such as a dropped connection.
		l.ended = err == io.EOF //nolint:errorlint // as io.Reader has it
		if l.ended {
			return nil
		}
		return err
	})
	switch {
	case ctx.Err() != nil:
		return it, ctx.Err() // An iterator may take cancellation for its end.
	case l.ended && l.endless:
		return it, errors.New("a stream that was declared endless has ended")
	case l.ended && l.n == 0 && l.share.repeated && l.share.count > 1:
		// Its lane would skip ahead, and read a share in step with another lane.
		return it, fmt.Errorf("share %d of %d of a repeated stream is empty: set StreamOptions.Shards to the number that it can fill",
			l.share.index, l.share.count)
	case l.ended:
		return it, errEnd
	case err != nil:
		it.lenient = it.lenient && errors.Is(err, ErrBadSample)
		err = it.fail(ctx, err)
	}
	l.n++
	return it, err
}

func (l *iteratorLane[T]) start(ctx context.Context) error {
	if err := ctx.Err(); err != nil || l.iter != nil {
		return err
	}
	var state []byte
	if l.n > 0 {
		state = append([]byte{}, l.state...)
	}
	return l.call("opening", func() error {
		iter, err := l.open(ctx, Share{l.share.index, l.share.count, l.share.origin.epoch}, state)
		if err != nil {
			return err
		}
		l.iter = iter
		if iter == nil {
			return errors.New("the iterator is nil")
		}
		return nil
	})
}

func (l *iteratorLane[T]) save(b []byte) ([]byte, error) {
	state := l.state
	var err error
	if l.iter != nil {
		err = l.call("saving", func() (err error) {
			state, err = l.iter.State()
			return err
		})
	}
	return append(wire.AppendInt(b, l.n), state...), err
}

func (e *explainer) iterator(s *storedStage, r *wire.Reader, seq bool) {
	n, own := readCounted(r)
	if seq {
		e.add(s, "has read %d samples", n)
		return
	}
	e.add(s, "has read %d samples; its own state, of %d bytes, is %.200q", n, len(own), own)
}

func (l *iteratorLane[T]) close() error {
	if c, ok := l.iter.(io.Closer); ok {
		return l.call("closing", c.Close)
	}
	return nil
}

func (l *iteratorLane[T]) call(doing string, f func() error) error {
	if err := guard.Call(f); err != nil {
		return fmt.Errorf("%s the iterator of share %d: %w", doing, l.share.index, err)
	}
	return nil
}
