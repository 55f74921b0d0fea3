package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/metrics"
)

// Log notes a value of the step in progress, or between steps of the next: after
// the last, it is not stored. It is LogWeighted with a weight of 1.
func (r *Run) Log(name string, value float64) { r.LogWeighted(name, value, 1) }

// LogWeighted notes a value with a weight, such as the number of its tokens. The
// step's own value is the weighted mean of those logged in it. When the step is
// done, that enters the metric's averages and its history, which checkpoints
// restore. A weight of zero notes nothing, and a negative one gives NaN.
//
// Values are not combined over ranks. Those of rank 0 are the ones stored.
func (r *Run) LogWeighted(name string, value, weight float64) {
	if weight != 0 {
		r.logbook.add(strings.ToValidUTF8(name, "?"), value, weight)
	}
}

// Metric returns the latest value and the averages of a metric, over this launch
// and those that it resumed. They include the step in progress.
func (r *Run) Metric(name string) (s metrics.Summary, ok bool) {
	b := &r.logbook
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.current[name]; ok {
		return b.advanced(name, b.step+1), true
	}
	s, ok = b.settled[name]
	return s, ok
}

// History returns rank 0's values of a metric in all the steps that are done. A
// step that was repeated after a crash comes once, and one that was rolled back
// not at all. It reads the run's store, and only rank 0 can call it, after [Start].
func (r *Run) History(ctx context.Context, name string) ([]metrics.Point, error) {
	switch {
	case r.closed:
		return nil, errClosed
	case r.launch == nil || r.launch.history == nil:
		return nil, errors.New("cairn: only rank 0 of a run that has started has a history")
	}
	points, err := metriclog.Read(ctx, r.home.store, metriclog.Query{
		Attempt:  r.launch.history.Attempt(),
		ByCursor: r.opts.Resume == FromCursor,
		Wanted:   func(other string) bool { return other == name },
		Unstored: r.launch.history.Unstored(),
	})
	if err != nil {
		return nil, fmt.Errorf("cairn: reading the history of %q: %w", name, err)
	}
	return slices.DeleteFunc(points[name], func(p metrics.Point) bool { return p.Step > r.Step() }), nil
}

// warnOfUnaveraged waits until the run is seen to have metrics.
func (l *launch) warnOfUnaveraged(ctx context.Context) {
	if r := l.run; l.unaveraged > 0 && len(r.logbook.snapshot()) > 0 {
		r.opts.Logger.WarnContext(ctx, "the metrics' averages lack the steps between the last checkpoint and the cursor", "steps", l.unaveraged)
		l.unaveraged = 0
	}
}

// A logbook holds a run's metrics. Checkpoints get the settled ones, so what
// another goroutine logs during a save does not enter the step before.
type logbook struct {
	smoothing float64

	mu      sync.Mutex
	step    int64 // the last one settled
	settled map[string]metrics.Summary
	current map[string]tally
	points  metriclog.Entries // the memory that settle returns
}

func newLogbook(smoothing float64) logbook {
	return logbook{smoothing: smoothing, settled: make(map[string]metrics.Summary), current: make(map[string]tally)}
}

// A tally is what has been logged under a name in the step in progress.
type tally struct{ mean, total, weight float64 }

func (b *logbook) add(name string, value, weight float64) {
	if weight < 0 || math.IsNaN(weight) || math.IsInf(weight, 0) {
		value, weight = math.NaN(), 1
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t, more := b.current[name]
	t.total, t.weight = t.total+float64(value*weight), t.weight+weight
	if t.mean = value; more { // A single value stays exact.
		t.mean = t.total / t.weight
	}
	b.current[name] = t
}

// advanced returns a metric as it is with the current values.
func (b *logbook) advanced(name string, step int64) metrics.Summary {
	s, t := b.settled[name], b.current[name]
	s.Point, s.Smoothed.Beta = metrics.Point{Step: step, Value: t.mean}, b.smoothing
	s.Mean.Add(t.mean, t.weight)
	s.Smoothed.Add(t.mean, t.weight)
	return s
}

// settle ends a step, and returns its points, which the next call overwrites.
func (b *logbook) settle(step int64) metriclog.Entries {
	b.mu.Lock()
	defer b.mu.Unlock()
	points := b.points[:0]
	for name := range b.current {
		s := b.advanced(name, step)
		b.settled[name], points = s, append(points, metriclog.Entry{Name: name, Point: s.Point})
	}
	slices.SortFunc(points, func(a, b metriclog.Entry) int { return cmp.Compare(a.Name, b.Name) })
	b.step, b.points = step, points
	clear(b.current)
	return points
}

func (b *logbook) restore(step int64, saved map[string]metrics.Summary) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.step = step
	maps.Copy(b.settled, saved)
}

func (b *logbook) snapshot() map[string]metrics.Summary {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.settled)
}
