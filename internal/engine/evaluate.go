package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
)

// Evaluate is cairn.Evaluate.
func Evaluate[D any](ctx context.Context, a *Attempt, name string, data *loader.Loader[D], score func(loader.Batch[D], *metrics.Averager) error) (map[string]float64, error) {
	switch {
	case a.phase == opened:
		return nil, errors.New("cairn: the weights are not restored before the run has started: call Start before Evaluate")
	case a.phase == closed:
		return nil, errClosed
	case name == "" || data == nil || score == nil || a.input.Loader == data:
		return nil, errors.New("cairn: Evaluate needs a name, a function, and a loader other than the run's")
	case a.peers.outOfStep:
		return nil, errors.New("cairn: Evaluate needs all ranks at the same step, which FromCursor and uneven ends do not give")
	}
	if err := a.usable(); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	ctx, done := a.signals.shield(ctx)
	defer done()

	defer func(began time.Time) {
		a.status.update(func(p *rundir.Progress) { p.Evaluating += time.Since(began).Seconds() })
	}(time.Now())

	own := evaluation{At: fmt.Sprintf("%q after step %d", name, a.Step())}
	if a.phase == inStep {
		own.At = fmt.Sprintf("%q in step %d", name, a.Step()+1)
	}
	failure := data.Control().Attach(loader.Job{Rank: a.DataPlace.Rank, World: a.DataPlace.World, Evaluation: true})
	if failure == nil {
		failure = a.gc.Eval(func() error { return evaluateShare(ctx, a, data, &own, score) })
	}
	all, err := ranks.Decide(ctx, a.peers.group, "evaluate", own, failure, mergeEvaluations)
	if err != nil {
		return nil, fmt.Errorf("cairn: evaluating %q: %w", name, guard.HideEOF(err))
	}
	results := all.results()
	a.logEvaluation(ctx, name, results)
	return results, nil
}

// An evaluation is the outcome of one on a rank, or on all.
type evaluation struct {
	At      string           `json:"at"`
	Batches int64            `json:"batches"`
	Scores  metrics.Averager `json:"scores"`
}

func evaluateShare[D any](ctx context.Context, a *Attempt, data *loader.Loader[D], e *evaluation, score func(loader.Batch[D], *metrics.Averager) error) error {
	for b, err := range data.All(ctx) {
		if err != nil {
			return err
		}
		a.warnOfBad(ctx, b.Bad)
		if err := score(b, &e.Scores); err != nil {
			return fmt.Errorf("batch %d: %w", b.Step, err)
		}
		e.Batches++
		a.Heartbeat()
	}
	return nil
}

func mergeEvaluations(each []evaluation, err error) (all evaluation, _ error) {
	if err != nil {
		return all, err
	}
	for rank, e := range each {
		if e.At != each[0].At {
			return all, fmt.Errorf("rank 0 evaluates %s, but rank %d %s", each[0].At, rank, e.At)
		}
		all.Batches += e.Batches
		all.Scores.Merge(e.Scores)
	}
	if all.Batches == 0 {
		return all, errors.New("the loader has no batch to give")
	}
	return all, nil
}

func (e evaluation) results() map[string]float64 {
	results := e.Scores.Values()
	for name, avg := range e.Scores.Averages {
		// The mean of the rest would let a broken model pass for the best.
		if avg.LeftOut > 0 {
			results[name] = math.NaN()
		}
	}
	return results
}

func (a *Attempt) logEvaluation(ctx context.Context, name string, results map[string]float64) {
	for metric, value := range results {
		metric = name + "/" + metric
		if a.phase == inStep {
			a.LogMetric(metric, value, 1)
		}
		switch {
		case metric != a.Store.BestBy:
		case a.phase == inStep:
			a.Save()
		case a.phase != ended && a.Step() > 0:
			a.saver.scorer.warnUnsaved(ctx, "evaluate within a step, before its Done")
		}
	}
}
