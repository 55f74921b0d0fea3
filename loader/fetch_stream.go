package loader

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/cairn/cairn/iterstate"
)

// discardChunk bounds the samples held at once while a stream skips.
const discardChunk = 1024

// A streamCutter runs the lanes of one rank's group, and fills the group's positions from
// them. source_lane.go explains lanes and groups.
type streamCutter[T any] struct {
	layout
	state iterstate.State
	lanes []*runningLane[T]
}

type runningLane[T any] struct {
	lane[T]
	now   iterstate.Lane
	draws drawLog
	// sizes is nil unless the lane counts the samples of its parts.
	sizes          map[string]int64
	skippedSamples []iterstate.Sample
	ended          bool
	// In one round of pull, the lane is asked for want samples, and puts them into got.
	want int
	got  []item[T]
	room []item[T] // behind got
}

func newStreamCutter[T any](src node[T], l layout, from iterstate.State) *streamCutter[T] {
	c := &streamCutter[T]{layout: l, state: from}
	for _, saved := range from.Lanes {
		lane := &runningLane[T]{now: saved, draws: drawLog{slices.Clone(saved.Draws)}, skippedSamples: from.SkippedSamples}
		if src.has(named) && from.Rules > 0 { // Format 1 has no counts to go on from.
			lane.sizes = make(map[string]int64)
			maps.Copy(lane.sizes, src.sizes)
			lane.now.Parts = slices.Clone(saved.Parts)
			for i, p := range saved.Parts {
				if size, ok := src.sizes[p.Source]; ok { // Its data may have grown.
					lane.now.Parts[i].Size = size
				}
			}
		}
		lane.lane = src.open(share{
			index: saved.Index, count: from.LaneCount, origin: l.origin,
			format1: from.Rules == 0, draws: &lane.draws, fresh: len(saved.State) == 0,
		}, saved.State)
		c.lanes = append(c.lanes, lane)
	}
	return c
}

func (c *streamCutter[T]) cut(ctx context.Context, run runner) (*draft[T], error) {
	s := c.next(c.state)
	if len(s.ranges) == 0 {
		return nil, errEnd
	}
	d := newDraft[T](c.layout, c.state, s)
	items, ranOut, err := c.gather(ctx, run, s)
	end := s.end()
	switch {
	case err != nil:
		return nil, err
	case ranOut && (len(items) == 0 || c.tail == DropTail):
		return nil, errEnd
	case ranOut:
		d.short, end = true, items[len(items)-1].position+1
	}

	before := slowestEpoch(c.state.Lanes)
	c.state = advanced(c.state, end)
	c.state.Lanes = make([]iterstate.Lane, len(c.lanes))
	for i, l := range c.lanes {
		c.state.Lanes[i] = l.now
	}
	if c.period == 0 {
		d.epoch, d.nextEpoch = before, slowestEpoch(c.state.Lanes)
	}
	d.after, d.last = c.state, len(c.next(c.state).ranges) == 0
	c.keepOwn(d, items)
	return d, nil
}

// slowestEpoch returns the epoch of the lane that is furthest behind, not counting lanes that
// have ended.
func slowestEpoch(lanes []iterstate.Lane) int64 {
	var most int64
	for _, l := range lanes {
		most = max(most, l.Samples)
	}
	epoch := int64(math.MaxInt64)
	for _, l := range lanes {
		if l.Samples >= most-1 {
			epoch = min(epoch, l.Epoch)
		}
	}
	return epoch
}

// gather returns the samples at the group's positions of a batch, and whether the lanes ran
// out before the last position.
func (c *streamCutter[T]) gather(ctx context.Context, run runner, s span) (items []item[T], ranOut bool, err error) {
	g, at := c.groups(), c.state.Position
	for _, r := range s.ranges {
		_, skipped := residues(iterstate.Range{From: at, To: r.From}, c.rank, g)
		for ; skipped > 0; skipped -= discardChunk {
			n := min(skipped, discardChunk)
			if dropped, err := c.pull(ctx, run, nil, n); err != nil || int64(len(dropped)) < n {
				return items, true, err
			}
		}

		first, count := residues(r, c.rank, g)
		before := len(items)
		if items, err = c.pull(ctx, run, items, count); err != nil {
			return nil, false, err
		}
		for i := range items[before:] {
			items[before+i].position = first + int64(i)*g
		}
		if int64(len(items)-before) < count {
			return items, true, nil
		}
		at = r.To
	}
	return items, false, nil
}

// keepOwn gives the draft the rank's own samples among the group's.
func (c *streamCutter[T]) keepOwn(d *draft[T], items []item[T]) {
	notOwn := func(it item[T]) bool {
		return it.position%c.world != c.rank || it.omit || c.omitted != nil && c.omitted.HasPosition(it.position)
	}
	d.hasOmitted = c.omitted != nil
	if c.tail == PadTail && len(items) > 0 && !slices.ContainsFunc(items, func(it item[T]) bool { return !notOwn(it) }) {
		d.spare, items = true, items[len(items)-1:]
	} else {
		items = slices.DeleteFunc(items, notOwn)
	}
	d.refs = make([]ref, len(items))
	d.read = func(l *load, lo, hi int, out []T) {
		l.then(func(ctx context.Context) error {
			for i := lo; i < hi; i++ {
				if err := items[i].force(ctx); err != nil {
					return err
				}
				d.refs[i], out[i-lo] = items[i].ref, items[i].value
			}
			return nil
		})
	}
}

// pull appends the group's next n samples, or as many as there are.
func (c *streamCutter[T]) pull(ctx context.Context, run runner, items []item[T], n int64) ([]item[T], error) {
	for n > 0 {
		turns := c.planTurns(int(min(n, math.MaxUint16)))
		if len(turns) == 0 {
			break
		}
		busy := slices.DeleteFunc(slices.Clone(c.lanes), func(l *runningLane[T]) bool { return l.want == 0 })
		if err := run(len(busy), func(i int) error { return busy[i].pull(ctx) }); err != nil {
			return nil, err
		}
		items = slices.Grow(items, len(turns))
		for _, l := range turns {
			if len(l.got) > 0 {
				l.got[0].omit = c.omitted != nil && c.omitted.HasSample(l.now.Index, l.now.Samples-int64(len(l.got)))
				items, n = append(items, l.got[0]), n-1
				l.got[0], l.got = item[T]{}, l.got[1:]
			}
		}
	}
	return items, nil
}

// planTurns returns the lane for each of the next n positions, supposing that no lane ends. It
// adds to the want of those lanes.
func (c *streamCutter[T]) planTurns(n int) (turns []*runningLane[T]) {
	for len(turns) < n {
		least := int64(math.MaxInt64)
		for _, l := range c.lanes {
			if !l.ended {
				least = min(least, l.now.Samples+int64(l.want))
			}
		}
		if least == math.MaxInt64 {
			break
		}
		for _, l := range c.lanes {
			if !l.ended && l.now.Samples+int64(l.want) == least && len(turns) < n {
				l.want++
				turns = append(turns, l)
			}
		}
	}
	return turns
}

func (l *runningLane[T]) pull(ctx context.Context) (err error) {
	l.room = slices.Grow(l.room, l.want)
	l.got, l.now.Parts = l.room, slices.Clone(l.now.Parts)
	for len(l.got) < l.want && !l.ended {
		it, err := l.next(ctx)
		l.ended = errors.Is(err, errEnd)
		if err != nil && !l.ended {
			return err
		}
		if !l.ended && it.bad != errWithdrawn {
			l.collect(it)
		}
	}
	l.want, l.now.Samples, l.now.Draws = 0, l.now.Samples+int64(len(l.got)), l.draws.snapshot()
	l.now.State, err = l.save(make([]byte, 0, len(l.now.State)+8))
	return err
}

// collect counts a sample that leaves the lane, and marks it if it is to be skipped.
func (l *runningLane[T]) collect(it item[T]) {
	l.now.Epoch = int64(it.sourceEpoch)
	if l.sizes != nil || len(l.skippedSamples) > 0 {
		for _, m := range it.all() {
			if l.sizes != nil {
				l.now.Parts = countSample(l.now.Parts, l.sizes, m)
			}
			if containsSample(l.skippedSamples, m.Sample) {
				it.bad = errSkipped
			}
		}
	}
	if it.members != nil && len(*it.members) > 0 { // The first document of a row may have been skipped.
		it.id, it.source = (*it.members)[0].ID, (*it.members)[0].Source
	}
	l.got = append(l.got, it)
}

func (c *streamCutter[T]) close() (err error) {
	for _, l := range c.lanes {
		err = errors.Join(err, l.close())
	}
	return err
}
