package cairn

import (
	"context"

	"github.com/cairn/cairn/internal/engine"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
)

// Evaluate passes all of data through score, from its start, and returns the
// weighted mean of each metric that score has added to. All ranks call it at the
// same step. They share the samples, none of which is dropped, and get the same
// result or an error. A metric that had a value left out as not finite is NaN.
//
// Within a step, call it after the weights have been updated. The results are
// then logged after the name and a slash, as "val/loss", and if [Options.BestBy]
// is among those the step is saved. Before, between and after the steps they are
// only returned.
//
// Each batch counts as a heartbeat, and [Options.GC] treats the call as an
// evaluation. A signal waits for its end, so that no checkpoint lacks its score.
func Evaluate[D any](ctx context.Context, run *Run, name string, data *loader.Loader[D], score func(loader.Batch[D], *metrics.Averager) error) (map[string]float64, error) {
	return engine.Evaluate(ctx, run.attempt, name, data, score)
}

// ReadOnly freezes parameters while scope runs, and then gives each the flag that
// it had before, on a panic too. It returns scope's error.
//
// swap sets whether a parameter of your framework is trainable, and returns
// whether it was. A parameter may be listed twice, and calls may nest.
func ReadOnly[P any](params []P, swap func(p P, trainable bool) (was bool), scope func() error) error {
	for _, p := range params {
		defer swap(p, swap(p, false))
	}
	return scope()
}
