package engine

import (
	"context"
	"fmt"
	"strconv"

	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// A tracer notes how the run stands at each boundary, for cairn drill to compare. A nil
// one, as outside a drill, does nothing.
type tracer struct {
	drillplan.Plan
	lines []drillplan.Line
	batch uint64 // the hash of the current step's batches
	// collated is that of its last batch, after the collate function.
	collated uint64
	stored   bool
}

// redirectForDrill changes nothing unless cairn drill has started the process. Then it
// returns a scratch folder for dir, and leaves the store and the saves to the drill.
func redirectForDrill(dir string, c *Config) (*tracer, string, error) {
	plan, err := drillplan.FromEnvironment()
	if plan == nil || err != nil {
		return nil, dir, err
	}
	local, err := storage.Dir(dir)
	if err != nil {
		return nil, dir, err
	}
	c.Storage, c.FS, c.LocalTier, c.Sink = nil, nil, "", nil
	c.Saves.Every, c.Saves.Interval, c.Saves.Auto = 0, 0, false
	return &tracer{Plan: *plan}, plan.RunDir(local.String()), nil
}

func (t *tracer) savesAt(step int64) bool { return t != nil && step == t.SaveAt }

func (t *tracer) addBatch(ids []int64, data loader.Control) {
	if t == nil {
		return
	}
	t.batch = stablehash.Hash(t.batch, stablehash.Content(ids))
	if digest := data.LastDigest(); digest != nil {
		t.batch, t.collated = stablehash.Hash(t.batch, stablehash.Content(digest.Contents)), digest.Collated
	}
}

func (t *tracer) trace(ctx context.Context, e *env, output *outputFile, logged metriclog.Entries) (err error) {
	if t == nil {
		return nil
	}
	line := drillplan.Line{Step: e.Step(), World: e.World, Logged: make(map[string]string), Batch: t.batch, Collated: t.collated, Output: output.Done().Sum}
	for _, entry := range logged {
		line.Logged[entry.Name] = strconv.FormatFloat(entry.Value, 'g', -1, 64)
	}
	line.State, err = e.store.Digests(ctx, e.tracked)
	t.lines, t.batch = append(t.lines, line), 0
	return err
}

// finish stores the trace, which tells the drill that the rank may be killed.
func (t *tracer) finish(e *env) error {
	if t == nil || t.stored {
		return nil
	}
	if len(t.lines) == 0 {
		t.lines = []drillplan.Line{{Step: e.Step(), World: e.World}}
	}
	t.stored = true
	return t.WriteTrace(e.Rank, t.lines)
}

// holdForDrill waits to be killed, once the drill has seen enough or the run is over.
// What the program does after its loop, such as publishing a model, must not happen.
func (a *Attempt) holdForDrill(ctx context.Context) error {
	t, over := a.tracer, a.phase == ended
	if t == nil || a.Step() < t.HoldAt && !over {
		return nil
	}
	if err := a.saver.collect(ctx); err != nil {
		return err
	}
	if unbroken := t.SaveAt == 0 && a.saver.unchanged.resumedAt == 0; unbroken && !over {
		// Steps that change nothing prove nothing.
		if err := a.store.CheckChanged(ctx, a.tracked); err != nil {
			return fmt.Errorf("cairn: after the %d steps of the drill, %w; for a longer warm-up, raise --steps", a.Step(), err)
		}
	}
	if err := t.finish(a.env); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}
