package cairn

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
// Each batch counts as a sign of life, and [Options.GC] treats the call as an
// evaluation. A signal waits for its end, so that no checkpoint lacks its score.
func Evaluate[D any](ctx context.Context, run *Run, name string, data *loader.Loader[D], score func(loader.Batch[D], *metrics.Averager) error) (map[string]float64, error) {
	l := run.launch
	switch {
	case l == nil:
		return nil, errors.New("cairn: the weights are not restored before the run has started: call Start before Evaluate")
	case name == "" || data == nil || score == nil || l.data == data:
		return nil, errors.New("cairn: Evaluate needs a name, a function, and a loader other than the run's")
	case l.peers.outOfStep:
		return nil, errors.New("cairn: Evaluate needs all ranks at the same step, which FromCursor and uneven ends do not give")
	}
	if err := l.usable(); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	ctx, done := l.signals.shield(ctx)
	defer done()

	defer func(began time.Time) {
		l.progress.update(func(p *rundir.Progress) { p.Evaluating += time.Since(began).Seconds() })
	}(time.Now())

	own := evaluation{At: fmt.Sprintf("%q after step %d", name, run.Step())}
	if l.inStep {
		own.At = fmt.Sprintf("%q in step %d", name, run.Step()+1)
	}
	failure := data.Control().Attach(loader.Job{Rank: run.Rank(), World: run.World(), Evaluation: true})
	if failure == nil {
		failure = l.gc.Eval(func() error { return evaluateShare(ctx, l, data, &own, score) })
	}
	all, err := ranks.Decide(ctx, l.peers.group, "evaluate", own, failure, mergeEvaluations)
	if err != nil {
		return nil, fmt.Errorf("cairn: evaluating %q: %w", name, guard.HideEOF(err))
	}
	results := all.results()
	l.logEvaluation(ctx, name, results)
	return results, nil
}

// An evaluation is the outcome of one on a rank, or on all.
type evaluation struct {
	At      string           `json:"at"`
	Batches int64            `json:"batches"`
	Scores  metrics.Averager `json:"scores"`
}

func evaluateShare[D any](ctx context.Context, l *launch, data *loader.Loader[D], e *evaluation, score func(loader.Batch[D], *metrics.Averager) error) error {
	for b, err := range data.All(ctx) {
		if err != nil {
			return err
		}
		l.warnOfBad(ctx, b.Bad)
		if err := score(b, &e.Scores); err != nil {
			return fmt.Errorf("batch %d: %w", b.Step, err)
		}
		e.Batches++
		l.beat()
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

func (l *launch) logEvaluation(ctx context.Context, name string, results map[string]float64) {
	r := l.run
	for metric, value := range results {
		metric = name + "/" + metric
		if l.inStep {
			r.Log(metric, value)
		}
		switch {
		case metric != r.opts.BestBy:
		case l.inStep:
			r.Save()
		case l.ended == nil && r.Step() > 0:
			l.warnUnscored(ctx, "evaluate within a step, before its Done")
		}
	}
}
