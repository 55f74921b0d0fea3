package loader

import (
	"context"
	"errors"
	"slices"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

var errReplayDiffers = errors.New("a buffer that was filled again after a restore holds other samples than it did: " +
	"the data has changed, or a function of the pipeline is not deterministic")

// A filler is a stage that makes several samples at a time.
type filler[T any] interface {
	// fill returns the next samples, which may be none, or errEnd.
	fill(ctx context.Context) ([]item[T], error)
	save(b []byte) ([]byte, error)
	close() error
}

// A preparer is a filler that can start its next fill in the background. It is told so once
// three quarters of the last fill are gone, which makes room for most of it.
type preparer interface{ prepare(context.Context) }

// A buffer is the lane of a filler. Its state is the filler's state before the current fill,
// and how many samples of that fill have been yielded. A restore repeats the fill.
type buffer[T any] struct {
	filler[T]
	preparer preparer // the filler, or nil
	before   []byte
	items    []item[T] // nil until they are filled again
	bufferState
}

// A bufferState precedes the filler's state.
type bufferState struct {
	offset int    // of the next item; 0 between fills
	sum    uint64 // of the items' ids, to check that they come back the same
}

// buffered returns an opener that puts a buffer around the filler that open returns.
func buffered[T any](open func(sh share, saved []byte) filler[T]) opener[T] {
	return func(sh share, saved []byte) lane[T] {
		r := wire.NewReader(saved)
		b := &buffer[T]{bufferState: readBufferState(r), before: r.Rest()}
		b.filler = open(sh, b.before)
		b.preparer, _ = b.filler.(preparer)
		return b
	}
}

func (b *buffer[T]) next(ctx context.Context) (it item[T], err error) {
	for len(b.items) == 0 {
		if b.offset > 0 {
			err = b.refill(ctx)
		} else {
			err = b.fillNext(ctx)
		}
		if err != nil {
			return it, err
		}
	}
	it, b.items[b.offset] = b.items[b.offset], it
	b.offset++
	if b.preparer != nil && 4*b.offset >= 3*len(b.items) {
		b.preparer.prepare(ctx)
	}
	if b.offset == len(b.items) {
		b.items, b.offset = nil, 0
	}
	return it, nil
}

func (b *buffer[T]) fillNext(ctx context.Context) (err error) {
	if b.before, err = b.filler.save(nil); err != nil {
		return err
	}
	b.items, err = b.fill(ctx)
	b.sum = sumOf(b.items)
	return err
}

// refill repeats the fill that a restored state was within.
func (b *buffer[T]) refill(ctx context.Context) (err error) {
	b.items, err = b.fill(ctx)
	if err == nil && slices.ContainsFunc(b.items, func(it item[T]) bool { return it.bad == errWithdrawn }) {
		b.offset = min(b.offset, len(b.items)-1) // A FlatMap makes one item of a withdrawn sample, where it had made several.
		return nil
	}
	if errors.Is(err, errEnd) || err == nil && (sumOf(b.items) != b.sum || b.offset >= len(b.items)) {
		return errReplayDiffers
	}
	return err
}

func sumOf[T any](items []item[T]) (sum uint64) {
	for i := range items {
		sum = stablehash.Hash(sum, uint64(items[i].id))
	}
	return sum
}

func (b *buffer[T]) save(state []byte) ([]byte, error) {
	state = wire.AppendInt(state, b.offset)
	if b.offset == 0 {
		return b.filler.save(state)
	}
	return append(wire.AppendWord(state, b.sum), b.before...), nil
}

func readBufferState(r *wire.Reader) bufferState {
	s := bufferState{offset: int(r.Int())}
	if s.offset > 0 {
		s.sum = r.Word()
	}
	return s
}
