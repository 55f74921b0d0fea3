package cairn

import (
	"context"
	"fmt"
	"strconv"

	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/stablehash"
)

// A tracer is a run's part in cairn drill. A nil one, as outside a drill, does nothing.
type tracer struct {
	drillplan.Plan
	lines  []drillplan.Line
	batch  uint64 // of the step in progress
	stored bool
}

// forDrill returns the options with the store and the cadence left to the drill.
func (o Options) forDrill() Options {
	o.Storage, o.SaveEvery, o.SaveInterval, o.SaveAuto = nil, Never, 0, false
	return o
}

func (t *tracer) savesAt(step int64) bool { return t != nil && step == t.SaveAt }

// took notes a batch of the step in progress.
func (t *tracer) took(ids []int64, data source) {
	if t == nil {
		return
	}
	t.batch = stablehash.Hash(t.batch, stablehash.Content(ids))
	if w := data.Control().LastDigest(); w != nil {
		t.batch = stablehash.Hash(t.batch, stablehash.Content(w.Contents))
	}
}

// trace notes how the run stands at a boundary.
func (t *tracer) trace(ctx context.Context, r *Run, logged metriclog.Entries) (err error) {
	if t == nil {
		return nil
	}
	line := drillplan.Line{Step: r.Step(), World: r.World(), Logged: make(map[string]string), Batch: t.batch, Output: r.output.Done().Sum}
	for _, e := range logged {
		line.Logged[e.Name] = strconv.FormatFloat(e.Value, 'g', -1, 64)
	}
	line.State, err = r.store.Digests(ctx, r.tracked)
	t.lines, t.batch = append(t.lines, line), 0
	return err
}

// finish stores the trace, which tells the drill that the rank may be killed.
func (t *tracer) finish(r *Run) error {
	if t == nil || t.stored {
		return nil
	}
	if len(t.lines) == 0 {
		t.lines = []drillplan.Line{{Step: r.Step(), World: r.World()}}
	}
	t.stored = true
	return t.WriteTrace(r.Rank(), t.lines)
}

// holdForDrill waits to be killed, once the drill has seen enough or the run is over.
// What the program does after its loop, such as publishing a model, must not happen.
func (l *launch) holdForDrill(ctx context.Context) error {
	r := l.run
	t := r.tracer
	if t == nil || r.Step() < t.HoldAt && l.ended == nil {
		return nil
	}
	err := l.collect(ctx)
	if err == nil && t.SaveAt == 0 && l.began == 0 && l.ended == nil {
		// Steps that change nothing prove nothing.
		if err = r.store.CheckChanged(ctx, r.tracked); err != nil {
			err = fmt.Errorf("cairn: after the %d steps of the drill, %w; for a longer warm-up, raise --steps", r.Step(), err)
		}
	}
	if err == nil {
		err = t.finish(r)
	}
	if err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}
