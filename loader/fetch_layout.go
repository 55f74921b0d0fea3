package loader

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/iterstate"
)

const (
	defaultLanes = 8
	// maxParallel bounds Workers and Prefetch, which size channels.
	maxParallel = 1 << 16
)

// A layout is how the global order is cut into batches, ranks and lanes.
type layout struct {
	schedule    batching.Schedule
	rank, world int64
	tail        Tail
	length      int64
	period      int64 // the samples in an epoch, or 0
	lanes       int   // 0 for an indexed source
	uneven      bool
	origin      ref // that every sample starts with
	// In a run, hashContents has each sample's content hashed for the batch digest, and
	// omitted holds the samples that were finished at an earlier world size.
	hashContents bool
	omitted      Omission
}

func newLayout(o Options, r spec) (layout, error) {
	world := cmp.Or(o.World, 1)
	l := layout{
		schedule: cmp.Or(o.Schedule, batching.Schedule{Final: cmp.Or(o.Batch, world)}),
		rank:     int64(o.Rank),
		world:    int64(world),
		tail:     o.Tail,
		length:   r.length,
		period:   r.epochSize(),
		uneven:   r.length == unknown && world > 1,
		origin:   ref{position: unplaced, salt: o.Seed, lenient: o.MaxBad > 0},
	}
	if err := o.check(world); err != nil {
		return l, err
	}
	if l.uneven && !o.UnevenEnds {
		return l, fmt.Errorf("%d ranks cannot agree on where a finite stream ends: Repeat it forever and stop by steps or Take, or set UnevenEnds", world)
	}
	if l.tail == DefaultTail {
		l.tail = DropTail
		if world == 1 || o.UnevenEnds {
			l.tail = KeepTail
		}
	}
	switch {
	case !r.has(streamed):
	case r.has(rankLanes) && r.has(oneLane) && world > 1:
		return l, errors.New("a stream that is split by rank cannot be combined with an unshared one, or pass a Take or Zip that needs one lane")
	case r.has(rankLanes):
		l.lanes = world
	case r.has(oneLane):
		l.lanes = 1
	default:
		l.lanes = int(r.limitedTo(int64(cmp.Or(o.Lanes, defaultLanes))).shards)
	}
	return l, l.schedule.Check(world)
}

func (l layout) batching() string {
	s := l.schedule
	if s.Samples == 0 {
		return fmt.Sprint(s.Final)
	}
	return fmt.Sprintf("%d to %d by %d over %d", s.Start, s.Final, s.Increment, s.Samples)
}

func (l layout) groups() int64 { return int64(fingerprint.Groups(l.lanes, int(l.world))) }

// ownLanes picks from the saved lanes those that the rank runs. If saved is nil, it returns
// them at their start.
func (l layout) ownLanes(saved []iterstate.Lane) (lanes []iterstate.Lane, err error) {
	g := int(l.groups())
	for i := int(l.rank) % g; i < l.lanes; i += g {
		for len(saved) > 1 && saved[0].Index < i {
			saved = saved[1:]
		}
		switch {
		case saved == nil:
			lanes = append(lanes, iterstate.Lane{Index: i})
		case saved[0].Index == i:
			lanes = append(lanes, saved[0])
		default:
			return nil, fmt.Errorf("the state lacks lane %d", i)
		}
	}
	return lanes, nil
}

// A span is the positions of a global batch. It has several ranges if a skip lies within it,
// and none if the data has ended.
type span struct {
	ranges []iterstate.Range
	size   int64 // of a full batch
	short  bool
}

func (s span) end() int64 { return s.ranges[len(s.ranges)-1].To }

// next returns the batch after a state, as far as the length is known.
func (l layout) next(after iterstate.State) (s span) {
	limit, at, skips := l.length, after.Position, after.Skips
	if limit < 0 {
		limit = math.MaxInt64
	}
	for left := int64(-1); left != 0; {
		if len(skips) > 0 && skips[0].From == at {
			at, skips = skips[0].To, skips[1:]
		}
		if left < 0 {
			s.size = int64(l.schedule.Size(at))
			left = s.size
		}
		s.short = at >= limit
		if s.short {
			break
		}
		n := min(left, limit-at)
		if len(skips) > 0 {
			n = min(n, skips[0].From-at)
		}
		s.ranges = append(s.ranges, iterstate.Range{From: at, To: at + n})
		at, left = at+n, left-n
	}
	if s.short && l.tail == DropTail {
		s.ranges = nil
	}
	return s
}

// advanced returns the state after a batch whose positions lie before position.
func advanced(s iterstate.State, position int64) iterstate.State {
	s.Step, s.Position, s.Skips = s.Step+1, position, skipsFrom(s.Skips, position)
	return s
}

// residues returns the first position of r that equals rank modulo n, and how
// many there are.
func residues(r iterstate.Range, rank, n int64) (first, count int64) {
	offset := (rank%n - r.From%n + n) % n
	if offset >= r.To-r.From {
		return r.From, 0
	}
	return r.From + offset, (r.To-r.From-offset-1)/n + 1
}
