package engine

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/metrics"
)

// LogMetric notes a weighted value of the current step.
func (a *Attempt) LogMetric(name string, value, weight float64) {
	if weight != 0 {
		a.summaries.add(strings.ToValidUTF8(name, "?"), value, weight)
	}
}

// Metric returns a metric's summary, with the values of the current step.
func (a *Attempt) Metric(name string) (metrics.Summary, bool) { return a.summaries.get(name) }

// summaries hold the latest value and the averages of each metric. The current step's
// values are kept apart, so what another goroutine logs during a save does not enter the
// checkpoint of the step before.
type summaries struct {
	smoothing float64
	// gap counts the steps between the checkpoint and the cursor at which the attempt
	// resumed, until that has been warned of. The averages lack those steps.
	gap int64

	mu      sync.Mutex
	step    int64                      // the last one that is done
	done    map[string]metrics.Summary // up to that step
	current map[string]stepMean
	entries metriclog.Entries // the memory that endStep returns
}

// A stepMean is the weighted mean of the values that one step has logged under a name.
type stepMean struct{ mean, total, weight float64 }

func newSummaries(smoothing float64) *summaries {
	return &summaries{smoothing: smoothing, done: make(map[string]metrics.Summary), current: make(map[string]stepMean)}
}

func (s *summaries) add(name string, value, weight float64) {
	if weight < 0 || math.IsNaN(weight) || math.IsInf(weight, 0) {
		value, weight = math.NaN(), 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m, several := s.current[name]
	m.mean, m.total, m.weight = value, m.total+float64(value*weight), m.weight+weight
	if several { // A single value stays exact.
		m.mean = m.total / m.weight
	}
	s.current[name] = m
}

func (s *summaries) get(name string) (_ metrics.Summary, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.current[name]; ok {
		return s.withCurrent(name, s.step+1), true
	}
	summary, ok := s.done[name]
	return summary, ok
}

func (s *summaries) withCurrent(name string, step int64) metrics.Summary {
	summary, m := s.done[name], s.current[name]
	summary.Point, summary.Smoothed.Beta = metrics.Point{Step: step, Value: m.mean}, s.smoothing
	summary.Mean.Add(m.mean, m.weight)
	summary.Smoothed.Add(m.mean, m.weight)
	return summary
}

// endStep returns the step's values, which the next call overwrites.
func (s *summaries) endStep(step int64) metriclog.Entries {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.step, s.entries = step, s.entries[:0]
	for name := range s.current {
		summary := s.withCurrent(name, step)
		s.done[name] = summary
		s.entries = append(s.entries, metriclog.Entry{Name: name, Point: summary.Point})
	}
	slices.SortFunc(s.entries, func(a, b metriclog.Entry) int { return cmp.Compare(a.Name, b.Name) })
	clear(s.current)
	return s.entries
}

func (s *summaries) restore(step int64, saved map[string]metrics.Summary, gap int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.step, s.gap = step, gap
	maps.Copy(s.done, saved)
}

// snapshot leaves out the current step.
func (s *summaries) snapshot() map[string]metrics.Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.done)
}

// warnOfGap says nothing until the run is seen to have metrics.
func (s *summaries) warnOfGap(ctx context.Context, log *slog.Logger) {
	if s.gap > 0 && len(s.snapshot()) > 0 {
		log.WarnContext(ctx, "the metrics' averages lack the steps between the last checkpoint and the cursor", "steps", s.gap)
		s.gap = 0
	}
}
