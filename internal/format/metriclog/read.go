package metriclog

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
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
	// Wanted chooses the metrics.
	Wanted func(name string) bool
	// Unstored holds the attempt's entries that are still in memory.
	Unstored Entries
}

// Read returns the points of each metric, in order and one for a step. Of an
// earlier attempt, only the steps up to the checkpoint that was resumed count.
func Read(ctx context.Context, b storage.Backend, q Query) (map[string][]metrics.Point, error) {
	segments, err := List(ctx, b)
	if err != nil {
		return nil, err
	}
	points := make(map[string][]metrics.Point)
	collect := func(es Entries, last int64) {
		for _, e := range es {
			if e.Step <= last && q.Wanted(e.Name) {
				points[e.Name] = append(points[e.Name], e.Point)
			}
		}
	}
	collect(q.Unstored, math.MaxInt64)
	for at := (iterstate.StepID{Step: math.MaxInt64, Attempt: q.Attempt}); at.Attempt > 0; {
		for _, s := range segments {
			if s.Attempt != at.Attempt || s.Step > at.Step {
				continue
			}
			es, err := s.Read(ctx, b)
			if err != nil {
				return nil, err
			}
			collect(es, at.Step)
		}
		if at, err = before(ctx, b, at, q.ByCursor); err != nil {
			return nil, err
		}
	}
	for name, ps := range points {
		// Of several points for a step, the newest attempt's comes first.
		slices.SortStableFunc(ps, func(a, b metrics.Point) int { return cmp.Compare(a.Step, b.Step) })
		points[name] = slices.CompactFunc(ps, func(a, b metrics.Point) bool { return a.Step == b.Step })
	}
	return points, nil
}

// before returns the last step that counts of the attempt from which at's attempt resumed.
func before(ctx context.Context, b storage.Backend, at iterstate.StepID, byCursor bool) (iterstate.StepID, error) {
	record, err := catalog.ReadAttempt(ctx, b, at.Attempt)
	// A resume, too, takes an attempt without a record to follow the attempt before.
	if errors.Is(err, fs.ErrNotExist) || err == nil && byCursor && record.Rollback == nil {
		return iterstate.StepID{Step: at.Step, Attempt: at.Attempt - 1}, nil
	}
	return record.Predecessor(at.Step), err
}
