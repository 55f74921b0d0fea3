package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/ranks/health"
)

// ErrPreempted is cairn.ErrPreempted.
var ErrPreempted = errors.New("cairn: preempted and saved")

// endTimeout bounds the wait for a store while an attempt records its outcome.
const endTimeout = 30 * time.Second

// outcome returns the reason to end at this boundary, if there is one. One of several
// ranks may act on its own signal only once all have agreed.
func (a *Attempt) outcome() rundir.Outcome {
	switch {
	case a.peers.agreed == ranks.Preempt, a.alone() && a.signals.received():
		return rundir.Preempted
	case a.stopped:
		return rundir.Stopped
	case a.input.exhausted, a.MaxSteps > 0 && a.Step() >= a.MaxSteps:
		return rundir.Finished
	}
	return ""
}

// recordStop makes a decision to stop the run durable, if there is one.
func (a *Attempt) recordStop(ctx context.Context, step int64) error {
	decided := a.peers.agreed == ranks.Stop || a.alone() && a.stopAsked.Load()
	if a.stopped || !decided {
		return nil
	}
	if a.Leads() {
		ctx, done := a.signals.shield(ctx)
		defer done()
		stop := rundir.Stop{Attempt: a.number, Step: step, MaxSteps: a.MaxSteps}
		if err := a.saver.retry(ctx, func() error { return rundir.Write(ctx, a.folder.backend, rundir.StopName, stop) }); err != nil {
			return fmt.Errorf("cairn: stopping: %w", guard.HideEOF(err))
		}
	}
	a.stopped = true
	return nil
}

// finish makes the last save, and ends the attempt with io.EOF or ErrPreempted.
func (a *Attempt) finish(ctx context.Context) error {
	step, err := a.saveLast(ctx)
	if err != nil {
		return a.saveFailed(err)
	}
	a.phase, a.end = ended, rundir.End{Outcome: a.outcome()}
	// A signal counts at the last step too, since the process has been asked to end.
	if a.signals.received() || a.end.Outcome == rundir.Preempted {
		// The signals stay caught until Close, so that a second one cannot keep
		// the program from exiting as it should.
		a.end.Outcome, a.result = rundir.Preempted, fmt.Errorf("%w at step %d", ErrPreempted, step)
	} else {
		a.result = io.EOF
		a.saver.scorer.warnIfNeverLogged(ctx)
		a.signals.release()
	}
	a.peers.close()
	a.gc.Stop()
	a.health.Enter(health.Ended)
	a.Heartbeat()
	a.recordEnd()
	return cmp.Or(a.holdForDrill(ctx), a.result)
}

// saveLast makes the save that ends the attempt, and returns its step.
func (a *Attempt) saveLast(ctx context.Context) (int64, error) {
	ctx, done := a.signals.shield(ctx)
	defer done()
	defer a.saver.blockTrainer()()
	step := a.Step()
	if a.outcome() == rundir.Finished && a.peers.outOfStep {
		var err error
		if step, err = a.waitForPeers(ctx); err != nil {
			return 0, err
		}
	}
	last := a.boundary().at(step)
	if err := a.saver.saveNow(ctx, last); err != nil {
		return 0, err
	}
	return step, a.promoteLast(ctx, last)
}

// waitForPeers is for a rank whose data has ended before that of the others. It gives its
// last state to each of their checkpoints, until they have all ended too or decide to end
// the attempt. It returns the step of the last checkpoint, which is still to be saved.
func (a *Attempt) waitForPeers(ctx context.Context) (int64, error) {
	if err := a.saver.collect(ctx); err != nil {
		return 0, err
	}
	a.health.Enter(health.Ended)
	defer a.health.Enter(health.Saving)
	if err := a.peers.announceEnd(ctx); err != nil {
		return 0, err
	}
	if err := a.tracer.finish(a.env); err != nil {
		return 0, err
	}
	for {
		save, err := a.peers.awaitSave(ctx, a.saver.newest, a.request)
		if err != nil {
			return 0, err
		}
		if save == nil {
			return a.peers.lastStep(ctx)
		}
		if err := a.recordStop(ctx, save.Step); err != nil || save.Request > ranks.Save {
			return save.Step, err
		}
		if err := a.saver.saveWithPeers(ctx, a.boundary().at(save.Step), save.Rehearsal); err != nil {
			return 0, err
		}
	}
}

// fail ends the attempt with an error after which no call can go on.
func (a *Attempt) fail(err error) error {
	a.halt(a.noteError(err))
	return a.result
}

// halt ends the attempt without a save. Its outcome stays as it was last noted.
func (a *Attempt) halt(result error) {
	a.phase, a.result = ended, result
	a.health.Enter(health.Left)
	a.releaseProcess()
}

// releaseProcess gives the process its signals and its garbage collector back, once no
// boundary will come at which to act for them.
func (a *Attempt) releaseProcess() {
	a.signals.release()
	a.gc.Stop()
}

// noteError notes what the outcome is if the attempt is closed after a call that has
// returned err, which may be nil. It returns the error as the user is to see it.
func (a *Attempt) noteError(err error) error {
	err = a.folder.explain(a.signals.explain(err))
	switch {
	case a.result != nil:
	case err == nil, errors.Is(err, context.Canceled):
		a.end = rundir.End{Outcome: rundir.Interrupted}
	default:
		a.end = rundir.End{Outcome: rundir.Failed, Error: err.Error()}
	}
	return err
}

// recordEnd stores the outcome and the rest of the history, once. No resume depends on them.
func (a *Attempt) recordEnd() {
	number := a.number
	if number == 0 {
		return
	}
	a.number = 0
	a.history.endComparison()
	waited := a.input.Stats().Waited
	a.end.Step, a.end.Time, a.end.Waited = a.Step(), time.Now().UTC(), waited.Seconds()
	crashed := a.abandoned.Load()
	if !crashed {
		a.Log.Info("ended", "outcome", a.end.Outcome, "step", a.end.Step, "waited_for_data", waited.Round(time.Millisecond))
	}
	if !a.Leads() {
		return
	}
	limit := endTimeout
	if a.folder.backend.Down() != nil {
		limit = maxIdleRetry
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	a.history.writer.Close(ctx)
	a.status.close(ctx)
	if crashed {
		return
	}
	if err := rundir.Write(ctx, a.folder.backend, rundir.EndName(number), a.end); err != nil {
		a.Log.Warn("cannot record how the attempt ended", "error", err)
	}
}

// Abandon says that the trainer, which is another process, has died. Close then still waits for a
// save in the background, and a successor waits for Close, but the attempt counts as a crash.
// Any goroutine may call it.
func (a *Attempt) Abandon() {
	a.abandoned.Store(true)
	a.folder.held.Leave()
}

// Close waits for a save in the background, and releases all that the attempt holds.
func (a *Attempt) Close() error {
	was := a.phase
	if was == closed {
		return nil
	}
	a.phase = closed
	var err error
	if was != refused {
		err = a.promoteOnClose()
	}
	before := a.health.Enter(health.Saving)
	err = errors.Join(err, a.store.Close())
	a.health.Enter(before)
	if was != opened {
		a.peers.close()
		err = errors.Join(err, a.saver.failure, a.journal.close())
		a.recordEnd()
		a.releaseProcess()
		a.signals.stopWatching()
	}
	err = errors.Join(err, a.output.Close())
	a.health.Update(func(r *health.Report) { r.Closed = true })
	a.stopReports()
	err = errors.Join(err, a.folder.held.Close())
	a.sink.close()
	return err
}
