package metrics

import "context"

// A Sink takes a run's values as its steps end. The run calls its methods in order, on one goroutine
// of their own, so a sink that is slow, fails or panics never holds up training. An error is
// logged, and the call is not repeated. If a sink falls a million values behind, it misses steps.
//
// When the run is closed, the sink has 5 seconds for what is left, and then ctx ends.
type Sink interface {
	// Resume comes first in each attempt. The run goes on after that step, which is 0 for a new
	// run, so whatever the sink has of later steps no longer counts. After an undone rollback it is the step at
	// which the branches part, and the steps from there on are written again.
	Resume(ctx context.Context, step int64) error
	// Write gets the values of a step that has any. It may keep the map.
	Write(ctx context.Context, step int64, values map[string]float64) error
}
