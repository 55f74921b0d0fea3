package metriclog

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

// A Query says which history to read.
type Query struct {
	// Attempt is the attempt whose history is wanted, with all that led to it.
	Attempt int
	// ByCursor is set if each attempt has resumed from the attempt before, rather
	// than from a checkpoint, unless a rollback came between.
	ByCursor bool
	// First is the first step that is wanted, and Last, if set, the last.
	First int64
	Last  *int64
	// Wanted, if set, chooses the metrics.
	Wanted func(name string) bool
	// Unstored holds the attempt's entries that are still in memory.
	Unstored Entries
}

// Read returns the points of each metric, in order and one for a step.
func Read(ctx context.Context, b storage.Backend, q Query) (map[string][]metrics.Point, error) {
	points := make(map[string][]metrics.Point)
	err := Walk(ctx, b, q, func(es Entries) error {
		for _, e := range es {
			points[e.Name] = append(points[e.Name], e.Point)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return points, nil
}

// Unstored returns the entries that a checkpoint holds, since they were in no segment yet.
func Unstored(ctx context.Context, c *catalog.Checkpoint) (es Entries, _ error) {
	data, err := c.ReadItem(ctx, rundir.HistoryItem)
	if err == nil && data != nil {
		err = es.UnmarshalBinary(data)
	}
	return es, err
}

// A countedSegment is one of a history, with the last step that counts of it.
type countedSegment struct {
	Segment
	last int64
}

// Walk passes use the history in the order of its steps, some whole steps at a time, and holds only a few
// segments in memory. Of an earlier attempt, only the steps up to the checkpoint that was resumed count.
func Walk(ctx context.Context, b storage.Backend, q Query, use func(Entries) error) error {
	segments, err := q.segments(ctx, b)
	if err != nil {
		return err
	}
	var pending []logged
	add := func(es Entries, attempt int, last int64) {
		for _, e := range es {
			if q.First <= e.Step && e.Step <= last && (q.Wanted == nil || q.Wanted(e.Name)) {
				pending = append(pending, logged{e, attempt})
			}
		}
	}
	add(q.Unstored, math.MaxInt, q.last())
	for i := 0; i == 0 || i < len(segments); i++ {
		next := int64(math.MaxInt64) // the first step that a segment to come may have
		if i < len(segments) {
			es, err := segments[i].Read(ctx, b)
			if err != nil {
				return err
			}
			add(es, segments[i].Attempt, segments[i].last)
		}
		if i+1 < len(segments) {
			next = segments[i+1].Step
		}
		var settled Entries
		if settled, pending = settle(pending, next); len(settled) > 0 {
			if err := use(settled); err != nil {
				return err
			}
		}
	}
	return nil
}

// A logged entry is one with the attempt that has logged it.
type logged struct {
	Entry
	attempt int
}

// settle takes out the entries before a step. Of several for one metric and step, the newest attempt's counts.
func settle(pending []logged, before int64) (settled Entries, rest []logged) {
	slices.SortStableFunc(pending, func(a, b logged) int { return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(b.attempt, a.attempt)) })
	latest := make(map[string]int64) // the step of each metric's last entry
	due, _ := slices.BinarySearchFunc(pending, before, func(e logged, step int64) int { return cmp.Compare(e.Step, step) })
	settled = make(Entries, 0, due)
	for _, e := range pending[:due] {
		if step, seen := latest[e.Name]; !seen || step != e.Step {
			settled, latest[e.Name] = append(settled, e.Entry), e.Step
		}
	}
	return settled, slices.Delete(pending, 0, due)
}

func (q Query) last() int64 {
	if q.Last == nil {
		return math.MaxInt64
	}
	return *q.Last
}

// segments returns those of the history, by their first steps.
func (q Query) segments(ctx context.Context, b storage.Backend) (counted []countedSegment, _ error) {
	all, err := List(ctx, b)
	for at := (iterstate.StepID{Step: q.last(), Attempt: q.Attempt}); err == nil && at.Attempt > 0 && at.Step >= q.First; {
		own := slices.DeleteFunc(slices.Clone(all), func(s Segment) bool { return s.Attempt != at.Attempt || s.Step > at.Step })
		slices.SortFunc(own, func(a, b Segment) int { return cmp.Compare(a.Step, b.Step) })
		for i, s := range own {
			// A segment ends before the next, unless that was a tail.
			if i+2 >= len(own) || own[i+2].Step > q.First {
				counted = append(counted, countedSegment{s, at.Step})
			}
		}
		at, err = before(ctx, b, at, q.ByCursor)
	}
	slices.SortStableFunc(counted, func(a, b countedSegment) int { return cmp.Compare(a.Step, b.Step) })
	return counted, err
}

// Copy stores a history in another store, as that of one attempt.
func Copy(ctx context.Context, from storage.Backend, q Query, to storage.Backend, attempt int) error {
	return Walk(ctx, from, q, func(es Entries) error {
		return Segment{Step: es[0].Step, Attempt: attempt}.write(ctx, to.Put, es)
	})
}
