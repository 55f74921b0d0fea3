package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/loader"
)

// Each calls step with the batch of each step, until step returns false or the attempt ends.
func Each[D any](ctx context.Context, a *Attempt, data *loader.Loader[D], step func(loader.Batch[D]) bool) error {
	defer func() {
		if a.phase == inStep {
			a.halt(fmt.Errorf("cairn: step %d was left unfinished, so the tracked state cannot be trusted: open the run again", a.Step()+1))
		}
	}()
	if a.phase == inStep {
		return errors.New("cairn: a step is in progress: call Done before Batches")
	}
	for {
		b, err := Next(ctx, a, data)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		doneBefore := len(a.input.done) > 0 && len(b.IDs)+len(b.Bad) == 0
		a.panicked = true
		goOn := doneBefore || step(b)
		a.panicked = false
		if !goOn {
			return nil
		}
		if err := a.Done(ctx); err != nil {
			return err
		}
	}
}

// Next returns the first batch of a step, or a further batch of the current step.
func Next[D any](ctx context.Context, a *Attempt, data *loader.Loader[D]) (b loader.Batch[D], err error) {
	if err := a.usable(); err != nil {
		return b, err
	}
	if a.phase == inStep {
		b, err = fetch(ctx, a, data, a.signals.shield)
	} else {
		b, err = firstBatch(ctx, a, data)
	}
	if errors.Is(err, io.EOF) && a.phase == inStep {
		a.input.exhausted = true
		return b, err
	}
	if err := a.noteError(err); err != nil {
		return b, err
	}
	if a.phase != inStep {
		a.saver.scorer.beginStep(ctx)
	}
	a.phase = inStep
	a.input.batches, a.input.exhausted = b.Step, b.Last
	if b.Lent {
		a.input.lent = append(a.input.lent, b.Release)
	}
	a.warnOfBad(ctx, b.Bad)
	a.tracer.addBatch(b.IDs, a.input.control)
	a.output.BeginStep()
	b.Step = a.Step() + 1
	return b, nil
}

func firstBatch[D any](ctx context.Context, a *Attempt, data *loader.Loader[D]) (b loader.Batch[D], err error) {
	if a.end.Outcome == rundir.Failed {
		a.Heartbeat() // The program goes on after an error, so undo saveFailed.
	}
	if err := a.actAtBoundary(ctx); err != nil {
		return b, err
	}
	if a.phase == resumed {
		if err := a.beginTraining(ctx); err != nil {
			return b, err
		}
	}
	// A lone rank is still at a boundary, so a signal need not wait for slow data.
	// Several ranks have to take the step, and agree after it.
	derive := a.signals.shield
	if a.alone() {
		derive = a.signals.interruptible
	}
	b, err = fetch(ctx, a, data, derive)
	switch {
	case err == nil:
		return b, nil
	case errors.Is(err, io.EOF) && a.Step() == 0 && !a.input.position.Uneven:
		return b, errors.New("cairn: the loader has no batch to give: its data is empty, or less than one batch that is then dropped")
	case errors.Is(err, io.EOF):
		a.input.exhausted, a.input.position = true, data.State()
		return b, a.actAtBoundary(ctx)
	case a.alone() && a.signals.delivered():
		return b, a.actAtBoundary(ctx)
	}
	return b, err
}

// fetch derives a context only if it has to wait. To derive one at each step would
// cost more than all else in Next.
func fetch[D any](ctx context.Context, a *Attempt, data *loader.Loader[D], derive func(context.Context) (context.Context, func())) (loader.Batch[D], error) {
	a.health.Enter(health.Loading)
	defer a.health.Enter(health.Stepping)
	if ctx.Err() == nil && a.input.control.Ready() {
		return data.Next(context.WithoutCancel(ctx))
	}
	ctx, done := derive(ctx)
	defer done()
	return data.Next(ctx)
}

// beginTraining is called before the first batch. By then the program has done all that
// it does to its state outside steps, such as importing weights.
func (a *Attempt) beginTraining(ctx context.Context) error {
	ctx, done := a.signals.shield(ctx)
	defer done()
	if err := a.store.Baseline(ctx, a.tracked); err != nil {
		return err
	}
	a.phase = atBoundary
	a.saver.cadence.start()
	return a.tracer.trace(ctx, a.env, a.output, nil)
}

func (e *env) warnOfBad(ctx context.Context, samples []*loader.SampleError) {
	for _, bad := range samples {
		e.Log.WarnContext(ctx, "left out a bad sample", "step", e.Step()+1, "error", bad)
	}
}

// Done finishes the current step, and acts at its boundary.
func (a *Attempt) Done(ctx context.Context) error {
	if err := a.usable(); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if a.phase != inStep {
		return errors.New("cairn: Done without a step in progress: call Next first")
	}
	err := a.finishStep(ctx)
	if err == nil {
		err = a.actAtBoundary(ctx)
	}
	if errors.Is(a.result, io.EOF) {
		return nil // Next reports the end.
	}
	return a.noteError(err)
}

// finishStep marks the step's batches as consumed. If it fails without ending the attempt,
// it can be called again.
func (a *Attempt) finishStep(ctx context.Context) error {
	step := a.Step() + 1
	if err := cmp.Or(a.folder.held.Err(), a.saver.checkFenced()); err != nil {
		return a.fail(err)
	}
	after := a.input.State()
	if after.Step < a.input.batches {
		return a.fail(fmt.Errorf("cairn: the run's loader was reset or restored in step %d, so samples would come again: use Repeat for epochs, and another loader to evaluate", step))
	}
	written, err := a.output.endStep()
	if err != nil {
		return a.fail(fmt.Errorf("cairn: finishing step %d: %w", step, err))
	}
	if a.peers.agreedAt != step {
		a.health.Enter(health.Agreeing)
		a.saver.poll(ctx)
		if err := a.peers.agree(ctx, step, a.request()); err != nil {
			return a.fail(fmt.Errorf("cairn: agreeing with the other ranks after step %d: %w", step, guard.HideEOF(err)))
		}
	}

	// What a resume from the cursor needs must be durable before the cursor moves.
	if err := a.recordStop(ctx, step); err != nil {
		return err
	}
	if err := a.recordFirstDigest(ctx); err != nil {
		return fmt.Errorf("cairn: finishing step %d: %w", step, guard.HideEOF(err))
	}
	if err := a.journal.consume(step, after, written); err != nil {
		return fmt.Errorf("cairn: finishing step %d: %w", step, err)
	}

	a.phase = atBoundary
	a.step.Store(step)
	a.health.EndStep(step)
	logged := a.summaries.endStep(step)
	a.history.add(step, logged)
	a.sink.add(step, logged)
	a.status.stepped(step, after.Step)
	a.input.endStep(after)
	a.gc.Step(step)
	a.saver.plan(a.boundary(), a.tracer.savesAt(step))
	return a.tracer.trace(ctx, a.env, a.output, logged)
}

// request returns what this rank asks of all ranks.
func (a *Attempt) request() ranks.Request {
	switch {
	case a.stopAsked.Load():
		return ranks.Stop
	case a.signals.received():
		return ranks.Preempt
	case a.saveAsked.Swap(false), a.input.hashesAreDue():
		return ranks.Save
	}
	return a.saver.request()
}

// recordFirstDigest stores the digest of a batch for a run that resumes from its cursor,
// while no checkpoint has one. Without it a changed function would go unnoticed.
func (a *Attempt) recordFirstDigest(ctx context.Context) error {
	if !a.FromCursor || !a.Leads() || len(a.input.digest.Contents) > 0 {
		return nil
	}
	digest := a.input.control.LastDigest()
	if digest == nil || len(digest.Contents) == 0 {
		return nil
	}
	ctx, done := a.signals.shield(ctx)
	defer done()
	err := a.saver.retry(ctx, func() error {
		return rundir.Write(ctx, a.folder.backend, rundir.FirstBatchName, rundir.FirstBatch{Attempt: a.number, BatchDigest: *digest})
	})
	if err == nil {
		a.input.digest = *digest
	}
	return err
}

// boundary describes the last one that the attempt has come to.
func (a *Attempt) boundary() boundary {
	return boundary{step: a.Step(), agreed: a.peers.agreed, complete: a.outcome().Complete(), beforeTraining: a.phase == resumed}
}

// actAtBoundary does what is due between two steps. It returns nil if a step may follow,
// and io.EOF or ErrPreempted if the attempt is over. After any other error it can be
// called again.
func (a *Attempt) actAtBoundary(ctx context.Context) error {
	a.summaries.warnOfGap(ctx, a.Log)
	if err := a.recordStop(ctx, a.Step()); err != nil {
		return err
	}
	if a.outcome() == "" {
		if err := a.saver.saveIfDue(ctx, a.boundary()); err != nil {
			return a.saveFailed(err)
		}
	}
	// A signal may have come during the save.
	if a.outcome() == "" {
		return a.holdForDrill(ctx)
	}
	return a.finish(ctx)
}

// saveFailed leaves the cursor saying that the rank was saving. If the program now exits,
// a supervisor then does not blame the batch of the next step.
func (a *Attempt) saveFailed(err error) error {
	a.journal.heartbeat(true)
	return guard.HideEOF(err)
}
