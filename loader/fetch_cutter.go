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
	// cut returns the next batch, or errEnd. It has any long work done by run.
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
	// epoch is that of its first sample, and nextEpoch that of the one after its last.
	epoch, nextEpoch int64
	// full is the rank's share of a full batch, and short is set if the data
	// has ended within this one.
	full  int
	short bool

	refs []ref
	// thinned is set if some may have been left out because they are finished.
	hasOmitted bool
	// spare is set if the one ref is another rank's, there only to make pads of.
	spare bool
	// read loads the samples of refs[lo:hi] into out.
	read func(ctx context.Context, lo, hi int, out []T) error
}

func newDraft[T any](l layout, before iterstate.State, s span) *draft[T] {
	d := &draft[T]{start: before.Position, full: int(s.size / l.world), short: s.short}
	if l.period > 0 {
		// A loader that has accepted other data skips from 0 to where it was.
		d.epoch, d.nextEpoch = cmp.Or(before.Position, s.runs[0].From)/l.period, s.end()/l.period
	}
	return d
}

// endsEpoch also holds for a last batch whose tail is dropped, but not for one that Take has cut short.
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
	// mixed is set if its epochs may differ in length.
	mixed bool
}

func (c *indexedCutter[T]) cut(context.Context, runner) (*draft[T], error) {
	s := c.next(c.state)
	if len(s.runs) == 0 {
		return nil, errEnd
	}
	d := newDraft[T](c.layout, c.state, s)
	c.state = advanced(c.state, s.end())
	if c.counter != nil {
		before := c.counter.epoch
		if c.counter.update(&c.state); c.mixed {
			d.epoch, d.nextEpoch = before, c.counter.epoch
		}
	}
	d.after, d.last = c.state, len(c.next(c.state).runs) == 0

	d.refs = make([]ref, 0, min(s.size, s.end()-d.start)/c.world+1)
	add := func(p int64) {
		r := c.origin
		r.position, r.index = p, p
		d.refs = append(d.refs, r)
	}
	for _, run := range s.runs {
		first, count := residues(run, c.rank, c.world)
		for i := range count {
			if p := first + i*c.world; c.omitted != nil && c.omitted.HasPosition(p) {
				d.hasOmitted = true
			} else {
				add(p)
			}
		}
	}
	if d.spare = len(d.refs) == 0 && c.tail == PadTail; d.spare {
		add(s.end() - 1)
	}
	d.read = func(ctx context.Context, lo, hi int, out []T) error { return c.read(ctx, d.refs[lo:hi], out) }
	return d, nil
}

func (*indexedCutter[T]) close() error { return nil }

// A lookahead stays one batch ahead of a stream of unknown length, to learn
// which batch is the last.
type lookahead[T any] struct {
	cutter[T]
	ahead *draft[T]
	err   error // in place of ahead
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
