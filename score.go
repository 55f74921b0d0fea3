package cairn

import (
	"context"
	"maps"
	"slices"

	"github.com/cairn/cairn/metrics"
)

// scoring is what a launch knows of the values of [Options.BestBy].
type scoring struct {
	// early is the last step that began with a value already logged. That is of
	// the weights before the step.
	early int64
	// warned is set once a score without a checkpoint has been warned of.
	warned bool
}

// scoreOf returns the score of a step's checkpoint, if it has one.
func (l *launch) scoreOf(ctx context.Context, step int64, settled map[string]metrics.Summary) (_ float64, ok bool) {
	m, ok := settled[l.run.opts.BestBy]
	if ok && m.Step != step && m.Step > l.saves.newest {
		l.warnUnscored(ctx, "log it in a step that is saved, or call Save on all ranks")
	}
	return m.Value, ok && m.Step == step && step != l.scoring.early
}

// noteEarlyScore is called as a step begins.
func (l *launch) noteEarlyScore(ctx context.Context) {
	r := l.run
	if r.opts.BestBy == "" {
		return
	}
	if m, _ := r.Metric(r.opts.BestBy); m.Step > r.Step() {
		l.scoring.early = r.Step() + 1
		l.warnUnscored(ctx, "log it within a step, before its Done")
	}
}

func (l *launch) warnUnscored(ctx context.Context, remedy string) {
	if opts := l.run.opts; !l.scoring.warned && opts.Rank == 0 {
		l.scoring.warned = true
		opts.Logger.WarnContext(ctx, "a score has no checkpoint: "+remedy, "metric", opts.BestBy, "step", l.run.Step())
	}
}

// warnIfNeverScored is called when the run is over, and catches a misspelt name.
func (l *launch) warnIfNeverScored(ctx context.Context) {
	opts, settled := l.run.opts, l.run.logbook.snapshot()
	if _, ok := settled[opts.BestBy]; !ok && opts.BestBy != "" && opts.Rank == 0 {
		opts.Logger.WarnContext(ctx, "BestBy was never logged, so no checkpoint is kept as the best",
			"metric", opts.BestBy, "logged", slices.Sorted(maps.Keys(settled)))
	}
}
