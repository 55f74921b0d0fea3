package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// Forever is the count of a [Source.Repeat] that never ends.
const Forever = -1

// Repeat returns the samples for a number of epochs, or [Forever]. Batches run
// on from one epoch into the next; see [Batch.Epoch].
//
// If the number of samples is known, an epoch has each once before the next begins.
// After a filter or a Pack it is not, so the lanes end an epoch at slightly different
// positions, and swap shares from one to the next.
//
// The count is not part of the fingerprint, so a finished run can be extended,
// unless a later stage depends on it, as a shuffle or a Pack does. A stream of unknown
// length that is extended after a lane has ended has the samples of a longer run,
// though not in the same order.
func (s Source[T]) Repeat(epochs int) Source[T] {
	return Source[T]{func(set setting) node[T] {
		// A mix tracks the epoch of one Repeat only, so a second Repeat counts as reordering.
		set.reordered, set.repeated = set.reordered || set.repeated, true
		c := newCycle(s, set, epochs)
		if err := cmp.Or(
			c.first.err, c.later.err,
			require(c.later.length != unbounded && c.first.length != unbounded, "an endless source cannot be repeated"),
			require(epochs != Forever || c.later.length != 0, "a source without samples cannot be repeated forever"),
			require(epochs == Forever || epochs > 0 && c.later.length <= math.MaxInt64/int64(epochs), "a source cannot be repeated %d times", epochs),
		); err != nil {
			return invalid[T](err)
		}
		r := c.spec(set.format1)
		if !c.later.indexed() {
			return node[T]{spec: r, open: func(sh share, saved []byte) lane[T] { return openRepeat(c.later, epochs, sh, saved) }}
		}
		return node[T]{spec: r, read: c.read}
	}}
}

// A cycle is the epochs of a source. They are all alike, unless the source is an indexed mix
// whose weights were changed within an epoch. That epoch has a different length, which moves
// the later epochs.
type cycle[T any] struct {
	first, later node[T]
	epochs       int
	// first is the source in this epoch, which begins at the position start.
	epoch, start int64
}

func newCycle[T any](src Source[T], set setting, epochs int) *cycle[T] {
	c := &cycle[T]{first: src.node(set), epochs: epochs}
	c.later = c.first
	if c.first.indexed() && len(c.first.mixes) > 0 {
		c.epoch, c.start = set.past.epochOf(c.first.mixes)
		set.epoch = c.epoch
		c.first = src.node(set)
		set.epoch++
		c.later = src.node(set)
	}
	return c
}

func (c *cycle[T]) spec(format1 bool) spec {
	s := c.later
	r := s.withRepeatCounts().then(&fingerprint.Repeat{})
	r.traits |= repeated
	r.repeatCounts, r.period = []string{fmt.Sprint(c.epochs)}, s.epochSize()
	switch {
	case c.epochs == Forever:
		r.length, r.repeatCounts[0] = unbounded, "forever"
	case s.indexed():
		r.length = c.start + c.first.length + max(int64(c.epochs)-c.epoch-1, 0)*s.length
	case s.counted() && !format1:
		r.length *= int64(c.epochs)
	default:
		r.length = unknown
	}
	if len(s.mixes) > 0 {
		r.traits |= sequenced
	}
	if s.countParts != nil {
		r.countParts = c.countParts
	}
	return r
}

// locate returns the epoch of a position, and the index within that epoch.
func (c *cycle[T]) locate(position int64) (epoch, index int64) {
	index = position - c.start
	if index < c.first.length || c.later.length == 0 {
		return c.epoch, index
	}
	index -= c.first.length
	return c.epoch + 1 + index/c.later.length, index % c.later.length
}

func (c *cycle[T]) read(l *load, refs []ref, out []T) {
	route := func(r *ref) int {
		epoch, index := c.locate(r.index)
		r.index = index
		r.enterEpoch(c.epochs, epoch)
		return int(min(epoch-c.epoch, 1))
	}
	if len(c.first.mixes) > 0 {
		readRouted(l, []reader[T]{c.first.read, c.later.read}, refs, out, route)
		return
	}
	for i := range refs {
		route(&refs[i])
	}
	c.later.read(l, refs, out)
}

func (c *cycle[T]) countParts(n int64) partCounts {
	epoch, index := c.locate(n)
	t := c.first.countParts(min(n-c.start, c.first.length))
	if epoch > c.epoch {
		t = c.later.countParts(index).plus(t.parts, 1)
	}
	if whole := max(epoch-1, c.epoch); whole > 0 {
		t = t.plus(c.later.countParts(c.later.length).parts, whole)
	}
	for i := range t.draws {
		t.draws[i].Epoch, t.draws[i].Start = epoch, n-index
	}
	t.epoch = epoch
	return t
}

// enterEpoch moves the ref into the nth epoch of a Repeat.
func (r *ref) enterEpoch(epochs int, n int64) {
	r.epoch = innerEpoch(r.epoch, epochs, n)
	if r.source == "" {
		r.sourceEpoch = uint32(r.epoch)
	}
}

// innerEpoch numbers the epochs of a Repeat. outer is 0 unless the Repeat is itself repeated,
// so epochs matters only then.
func innerEpoch(outer int64, epochs int, n int64) int64 {
	if epochs == Forever {
		return outer<<32 + n
	}
	return outer*int64(epochs) + n
}

// A repeatLane counts epochs.
type repeatLane[T any] struct {
	counted[T]
	src    node[T]
	share  share
	epochs int
}

func openRepeat[T any](src node[T], epochs int, sh share, saved []byte) *repeatLane[T] {
	epoch, input := readCounted(wire.NewReader(saved))
	l := &repeatLane[T]{counted[T]{n: epoch}, src, sh, epochs}
	l.openEpoch(input)
	return l
}

func (e *explainer) repeat(s *storedStage, r *wire.Reader) { e.add(s, "in epoch %d", e.counted(s, r)) }

// openEpoch gives the lane the share that fills its positions in the epoch. If those positions
// are unknown, it picks a share at random, since a lane that kept a small share would show its
// samples more often than the rest.
func (l *repeatLane[T]) openEpoch(saved []byte) {
	sh := l.share.scattered()
	sh.repeated, sh.fresh = true, false
	sh.origin.enterEpoch(l.epochs, l.n)
	switch {
	case l.src.counted() && !sh.thinned && !sh.format1:
		sh = sh.after(l.n * l.src.length)
	case l.n > 0 && !l.src.has(rankLanes):
		sh.index = int(stablehash.Permute(stablehash.Hash(shareTag, uint64(sh.origin.epoch)), int64(sh.count), int64(sh.index)))
	}
	l.input = l.src.lane(sh, saved)
}

func (l *repeatLane[T]) next(ctx context.Context) (item[T], error) {
	for empty := 0; l.epochs == Forever || l.n < int64(l.epochs); empty++ {
		// If one share of L has a sample, the chance to miss it this often is e^-32.
		if l.epochs == Forever && empty > 32*l.share.count {
			return item[T]{}, fmt.Errorf("a source that is repeated forever has had no sample for %d epochs", empty)
		}
		if it, err := l.input.next(ctx); !errors.Is(err, errEnd) {
			return it, err
		}
		err := l.input.close()
		l.n++
		l.openEpoch(nil)
		if err != nil {
			return item[T]{}, err
		}
	}
	return item[T]{}, errEnd
}
