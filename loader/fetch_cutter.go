package loader

import (
	"cmp"
	"context"
	"errors"

	"github.com/cairn/cairn/iterstate"
)

// A cutter goes through a source from some state, and cuts out one rank's part of
// each batch.
type cutter[T any] interface {
	// cut returns the next batch, or errEnd. It passes any long work to run.
	cut(ctx context.Context, run runner) (*draft[T], error)
	close() error
}

// A runner calls f(0) to f(n-1), perhaps in parallel, and returns the first error.
type runner func(n int, f func(i int) error) error

// A draft is a batch whose samples are chosen, but perhaps not yet loaded.
type draft[T any] struct {
	start int64
	after iterstate.State
	last  bool
	// epoch is the epoch of the batch's first sample, and nextEpoch of the sample after its
	// last.
	epoch, nextEpoch int64
	// full is the rank's share of a full batch, and short is set if the data has ended within
	// this batch.
	full  int
	short bool

	refs []ref
	// hasOmitted is set if an [Omission] may have removed some refs.
	hasOmitted bool
	// spare is set if the only ref is another rank's, and is there just to make pads from.
	spare bool
	// read is the [reader] of refs[lo:hi].
	read func(l *load, lo, hi int, out []T)
}

func newDraft[T any](l layout, before iterstate.State, s span) *draft[T] {
	d := &draft[T]{start: before.Position, full: int(s.size / l.world), short: s.short}
	if l.period > 0 {
		// A loader that has accepted other data skips from 0 to where it was.
		d.epoch, d.nextEpoch = cmp.Or(before.Position, s.ranges[0].From)/l.period, s.end()/l.period
	}
	return d
}

// endsEpoch reports whether the batch completes an epoch. A last batch does so even if the
// tail after it is dropped, but not if Take has cut the epoch short.
func (d *draft[T]) endsEpoch(l layout) bool {
	return d.nextEpoch > d.epoch || d.last && (l.period == 0 || l.length%l.period == 0)
}

func newCutter[T any](src node[T], l layout, from iterstate.State) cutter[T] {
	switch {
	case src.indexed():
		return &indexedCutter[T]{src.read, l, from, newPartCounter(src.spec, from), len(src.mixes) > 0}
	case l.length == unknown:
		return &lookahead[T]{cutter: newStreamCutter(src, l, from)}
	default:
		return newStreamCutter(src, l, from)
	}
}

type indexedCutter[T any] struct {
	read reader[T]
	layout
	state   iterstate.State
	counter *partCounter // nil unless the source has parts
	// mixed is set if the source has a mix, so that its epochs may differ in length.
	mixed bool
}

func (c *indexedCutter[T]) cut(context.Context, runner) (*draft[T], error) {
	s := c.next(c.state)
	if len(s.ranges) == 0 {
		return nil, errEnd
	}
	d := newDraft[T](c.layout, c.state, s)
	c.state = advanced(c.state, s.end())
	if c.counter != nil {
		before := c.counter.epoch
		c.counter.update(&c.state)
		if c.mixed {
			d.epoch, d.nextEpoch = before, c.counter.epoch
		}
	}
	d.after, d.last = c.state, len(c.next(c.state).ranges) == 0

	d.refs = make([]ref, 0, min(s.size, s.end()-d.start)/c.world+1)
	add := func(p int64) {
		r := c.origin
		r.position, r.index = p, p
		d.refs = append(d.refs, r)
	}
	for _, r := range s.ranges {
		first, count := residues(r, c.rank, c.world)
		for i := range count {
			if p := first + i*c.world; c.omitted != nil && c.omitted.HasPosition(p) {
				d.hasOmitted = true
			} else {
				add(p)
			}
		}
	}
	d.spare = len(d.refs) == 0 && c.tail == PadTail
	if d.spare {
		add(s.end() - 1)
	}
	d.read = func(l *load, lo, hi int, out []T) { c.read(l, d.refs[lo:hi], out) }
	return d, nil
}

func (*indexedCutter[T]) close() error { return nil }

// A lookahead stays one batch ahead of a stream of unknown length, to learn
// which batch is the last.
type lookahead[T any] struct {
	cutter[T]
	ahead *draft[T]
	err   error // from cutting ahead
}

func (l *lookahead[T]) cut(ctx context.Context, run runner) (*draft[T], error) {
	if l.ahead == nil && l.err == nil {
		l.ahead, l.err = l.cutter.cut(ctx, run)
	}
	d, err := l.ahead, l.err
	if err != nil {
		return nil, err
	}
	l.ahead, l.err = l.cutter.cut(ctx, run)
	d.last = errors.Is(l.err, errEnd)
	d.after.Ended = d.last && d.after.Uneven
	return d, nil
}
