package metriclog

import (
	"context"
	"math"
	"strconv"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// maxReplayed bounds the values that are held to be compared.
const maxReplayed = 1 << 18

// A Replay compares the values of repeated steps with those of the first time.
type Replay struct {
	first   map[replayKey]float64
	end     int64 // the last step in first
	differs map[string]bool
	// Verdict covers the steps so far. Its First is zero until a value has been compared.
	Verdict rundir.Replay
}

type replayKey struct {
	step int64
	name string
}

// ReadReplay reads what the chosen attempts have logged after a step. It returns nil if
// they have logged nothing.
func ReadReplay(ctx context.Context, b storage.Backend, after int64, chosen func(attempt int) bool) (*Replay, error) {
	segments, err := List(ctx, b)
	if err != nil {
		return nil, err
	}
	r := &Replay{first: make(map[replayKey]float64), differs: make(map[string]bool), Verdict: rundir.Replay{Differences: []rundir.Difference{}}}
	for i, s := range segments {
		passed := i+1 < len(segments) && segments[i+1].Attempt == s.Attempt && segments[i+1].Step <= after+1
		if passed || len(r.first) >= maxReplayed || !chosen(s.Attempt) {
			continue
		}
		es, err := s.Read(ctx, b)
		if err != nil {
			return nil, err
		}
		for _, e := range es {
			key := replayKey{e.Step, e.Name}
			if _, known := r.first[key]; !known && e.Step > after {
				r.first[key], r.end = e.Value, max(r.end, e.Step)
			}
		}
	}
	if len(r.first) == 0 {
		return nil, nil
	}
	return r, nil
}

// Compare takes the entries of a step, and returns the metrics that differ for the first time.
func (r *Replay) Compare(step Entries) []rundir.Difference {
	v := &r.Verdict
	known := len(v.Differences)
	for _, e := range step {
		was, ok := r.first[replayKey{e.Step, e.Name}]
		if !ok {
			continue
		}
		v.Last = e.Step
		if v.First == 0 {
			v.First = e.Step
		}
		if was != e.Value && !(math.IsNaN(was) && math.IsNaN(e.Value)) && !r.differs[e.Name] {
			r.differs[e.Name] = true
			v.Differences = append(v.Differences, rundir.Difference{Metric: e.Name, Step: e.Step, Was: format(was), Now: format(e.Value)})
		}
	}
	return v.Differences[known:]
}

// Over reports whether all steps after step are new, so that nothing is left to compare.
func (r *Replay) Over(step int64) bool { return step >= r.end }

func format(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }
