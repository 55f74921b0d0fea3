package cairn

import (
	"cmp"
	"context"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
)

// startHistory starts rank 0's writer, and reads what the steps to be repeated have logged.
func (l *launch) startHistory(ctx context.Context, f found) {
	r, h := l.run, l.run.home
	tail := metriclog.OpenTail(ctx, h.disk(), rundir.JournalsDir(h.dir), h.store, l.attempt)
	l.history = metriclog.Start(h.store, l.attempt, f.history, tail, r.opts.Logger)
	if r.opts.Resume == FromCursor {
		return
	}
	chosen := make(map[int]bool)
	for n := max(f.base.attempt, l.attempt-historyLength, 1); n < l.attempt; n++ {
		chosen[n] = l.repeats(ctx, n, f)
	}
	var err error
	if l.replay, err = metriclog.ReadReplay(ctx, h.store, f.base.step, func(n int) bool { return chosen[n] }); err != nil {
		r.opts.Logger.WarnContext(ctx, "cannot read what the repeated steps logged the first time", "error", err)
	}
}

// repeats reports whether this launch is to have the batches that an earlier attempt had
// after the checkpoint.
func (l *launch) repeats(ctx context.Context, attempt int, f found) bool {
	store, orders := l.run.home.store, l.orders
	if orders.accepted() >= attempt || slices.ContainsFunc(orders.Skips, func(s rundir.Skip) bool { return s.After >= attempt }) {
		return false
	}
	record, err := catalog.ReadAttempt(ctx, store, attempt)
	if err != nil || record.World != l.run.World() || attempt != f.base.attempt && record.Base() != f.base.id() {
		return false
	}
	progress, _ := rundir.Read[rundir.Progress](ctx, store, rundir.ProgressName(attempt))
	return progress != nil && cmp.Or(progress.Batching, f.data.Batching) == orders.start.Batching
}

// compareReplay takes the values of a step. A difference only informs, since a GPU's
// rounding, a timing and a new learning rate make one too.
func (l *launch) compareReplay(step int64, logged metriclog.Entries) {
	if l.replay == nil {
		return
	}
	differences := l.replay.Compare(logged)
	for _, d := range differences {
		l.run.opts.Logger.Warn("a repeated step differs from the first time: some state may be untracked, or the trainer not deterministic; cairn drill tells which",
			"metric", d.Metric, "from_step", d.Step, "was", d.Was, "now", d.Now)
	}
	if verdict := l.replay.Verdict; verdict.First != 0 {
		l.progress.update(func(p *rundir.Progress) { p.Replay = &verdict })
	}
	if len(differences) > 0 {
		l.progress.hurry()
	}
	if l.replay.Over(step) {
		l.endReplay()
	}
}

func (l *launch) endReplay() {
	if l.replay == nil {
		return
	}
	if v := l.replay.Verdict; v.First != 0 && len(v.Differences) == 0 {
		l.run.opts.Logger.Info("the repeated steps have logged the same values as the first time", "from_step", v.First, "to", v.Last)
	}
	l.replay = nil
	l.progress.hurry()
}
