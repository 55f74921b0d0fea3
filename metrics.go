package cairn

import (
	"context"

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
	r.attempt.LogMetric(name, value, weight)
}

// Metric returns the latest value and the averages of a metric, over this attempt
// and those that it resumed. They include the step in progress.
func (r *Run) Metric(name string) (s metrics.Summary, ok bool) { return r.attempt.Metric(name) }

// History returns rank 0's values of a metric in all the steps that are done. A
// step that was repeated after a crash comes once, and one that was rolled back
// not at all. It reads the run's store, and only rank 0 can call it, after [Start].
func (r *Run) History(ctx context.Context, name string) ([]metrics.Point, error) {
	return r.attempt.History(ctx, name)
}
