package engine

import (
	"maps"
	"math"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/metrics"
)

// ownItems are what a run adds to the tracked state in each checkpoint.
type ownItems struct {
	data    iterstate.State
	metrics map[string]metrics.Summary
	history metriclog.Entries // that are in no file of the history yet

	// These are optional, and nil for a save without them.
	output         *rundir.Output
	digest         *iterstate.BatchDigest
	done           *rundir.Done
	unchangedSince *int64
}

// emptyItems has room for a load of each of the optional items.
func emptyItems() ownItems {
	return ownItems{output: new(rundir.Output), digest: new(iterstate.BatchDigest), done: new(rundir.Done), unchangedSince: new(int64(math.MaxInt64))}
}

// with returns the state of a whole checkpoint.
func (o *ownItems) with(e *env) checkpoint.State {
	state := maps.Clone(e.tracked)
	if e.runtime != nil {
		state[rundir.RuntimeItem] = checkpoint.Optional(e.runtime)
	}
	state[rundir.DataItem] = checkpoint.Iterator(&o.data)
	state[rundir.MetricsItem] = checkpoint.FromRankZero(checkpoint.JSON(&o.metrics))
	state[rundir.HistoryItem] = checkpoint.FromRankZero(checkpoint.Binary(&o.history))
	addOptional(state, rundir.OutputItem, o.output)
	addOptional(state, rundir.DigestItem, o.digest)
	addOptional(state, rundir.FinishedItem, o.done)
	addOptional(state, rundir.UnchangedItem, o.unchangedSince)
	return state
}

func addOptional[T any](state checkpoint.State, name string, value *T) {
	if value != nil {
		state[name] = checkpoint.Optional(checkpoint.FromRankZero(checkpoint.JSON(value)))
	}
}
