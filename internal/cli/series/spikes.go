package series

import (
	"cmp"
	"math"
	"slices"

	"github.com/cairn/cairn/metrics"
)

const (
	// A value is judged by the recentPoints before it, once there are minPoints.
	recentPoints, minPoints = 100, 10
	// fence is how many interquartile ranges above the upper quartile a spike begins.
	fence = 3
)

// A Spike is consecutive points that lie far above those before them, or are not finite.
type Spike struct {
	Peak        metrics.Point
	First, Last int64 // steps
	// Baseline is the median before it.
	Baseline float64
}

func (s Spike) height() float64 {
	if !isFinite(s.Peak.Value) {
		return math.Inf(1)
	}
	return s.Peak.Value - s.Baseline
}

// A SpikeFinder keeps the largest spikes of one metric.
type SpikeFinder struct {
	Count int // to keep

	recent, sorted []float64
	found          []Spike
	// While a spike lasts, it is the last of found, has points so far, and ends at a value up to limit.
	points int
	limit  float64
}

// Add takes the next point.
func (f *SpikeFinder) Add(p metrics.Point) {
	if f.points >= recentPoints && isFinite(p.Value) || f.points > 0 && !f.exceeds(p.Value) { // It has fallen, or is the new level.
		f.points = 0
		f.trim()
	}
	if f.points == 0 {
		f.limit = math.Inf(1)
		if n := len(f.sorted); n >= minPoints {
			f.limit = f.sorted[n*3/4] + fence*(f.sorted[n*3/4]-f.sorted[n/4])
		}
	}
	if f.exceeds(p.Value) {
		f.extend(p)
	}
	if isFinite(p.Value) {
		f.remember(p.Value)
	}
}

func (f *SpikeFinder) exceeds(value float64) bool { return !isFinite(value) || value > f.limit }

func (f *SpikeFinder) extend(p metrics.Point) {
	if f.points == 0 {
		begun := Spike{Peak: p, First: p.Step, Baseline: math.NaN()}
		if len(f.sorted) > 0 {
			begun.Baseline = f.sorted[len(f.sorted)/2]
		}
		f.found = append(f.found, begun)
	}
	s := &f.found[len(f.found)-1]
	if (Spike{Peak: p, Baseline: s.Baseline}).height() > s.height() {
		s.Peak = p
	}
	s.Last, f.points = p.Step, f.points+1
}

func (f *SpikeFinder) remember(value float64) {
	if len(f.recent) == recentPoints {
		at, _ := slices.BinarySearch(f.sorted, f.recent[0])
		f.recent, f.sorted = f.recent[1:], slices.Delete(f.sorted, at, at+1)
	}
	at, _ := slices.BinarySearch(f.sorted, value)
	f.recent, f.sorted = append(f.recent, value), slices.Insert(f.sorted, at, value)
}

// trim drops the smaller spikes once there are many.
func (f *SpikeFinder) trim() {
	if len(f.found)/2 > f.Count {
		f.found = f.Largest()
	}
}

// Largest returns the spikes that rise furthest above their baselines, the largest first.
func (f *SpikeFinder) Largest() []Spike {
	all := slices.SortedFunc(slices.Values(f.found), func(a, b Spike) int {
		return cmp.Or(cmp.Compare(b.height(), a.height()), cmp.Compare(a.First, b.First))
	})
	return all[:min(f.Count, len(all))]
}
