package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/metrics"
)

// A history stores the values that rank 0 logs, and compares those of repeated steps with
// the first time. On other ranks it does nothing.
type history struct {
	*env
	status *status
	writer *metriclog.Writer
	replay *metriclog.Replay // nil once no step is left to repeat
}

// start takes the entries that only the checkpoint has. After that checkpoint's step, the
// values are compared with those of the attempts in compared, unless that is nil.
func (h *history) start(ctx context.Context, attempt int, unstored metriclog.Entries, step int64, compared map[int]bool) {
	f := h.folder
	tail := metriclog.OpenTail(ctx, f.disk, rundir.JournalsDir(f.dir), f.backend, attempt, h.FromCursor)
	h.writer = metriclog.Start(f.backend, attempt, unstored, tail, h.Log)
	if compared == nil {
		return
	}
	var err error
	if h.replay, err = metriclog.ReadReplay(ctx, f.backend, step, func(n int) bool { return compared[n] }); err != nil {
		h.Log.WarnContext(ctx, "cannot read what the repeated steps logged the first time", "error", err)
	}
}

// add takes the values of a step. If they differ from the first time, that is only a
// warning, since a GPU's rounding, a timing or a new learning rate make them differ too.
func (h *history) add(step int64, logged metriclog.Entries) {
	h.writer.Add(logged)
	if h.replay == nil {
		return
	}
	differences := h.replay.Compare(logged)
	for _, d := range differences {
		h.Log.Warn("a repeated step differs from the first time: some state may be untracked, or the trainer not deterministic; cairn drill tells which",
			"metric", d.Metric, "from_step", d.Step, "was", d.Was, "now", d.Now)
	}
	if verdict := h.replay.Verdict; verdict.First != 0 {
		h.status.update(func(p *rundir.Progress) { p.Replay = &verdict })
	}
	if len(differences) > 0 {
		h.status.storeSoon()
	}
	if h.replay.Over(step) {
		h.endComparison()
	}
}

func (h *history) endComparison() {
	if h.replay == nil {
		return
	}
	if v := h.replay.Verdict; v.First != 0 && len(v.Differences) == 0 {
		h.Log.Info("the repeated steps have logged the same values as the first time", "from_step", v.First, "to", v.Last)
	}
	h.replay = nil
	h.status.storeSoon()
}

// upTo returns the query for this attempt's history up to a step.
func (h *history) upTo(step int64) metriclog.Query {
	return metriclog.Query{Attempt: h.writer.Attempt(), ByCursor: h.FromCursor, Last: &step, Unstored: h.writer.Unstored()}
}

// History returns rank 0's values of a metric in all the steps that are done.
func (a *Attempt) History(ctx context.Context, name string) ([]metrics.Point, error) {
	switch {
	case a.phase == closed:
		return nil, errClosed
	case a.phase == opened || a.history.writer == nil:
		return nil, errors.New("cairn: only rank 0 of a run that has started has a history")
	}
	q := a.history.upTo(a.Step())
	q.Wanted = func(other string) bool { return other == name }
	points, err := metriclog.Read(ctx, a.folder.backend, q)
	if err != nil {
		return nil, fmt.Errorf("cairn: reading the history of %q: %w", name, err)
	}
	return points[name], nil
}
