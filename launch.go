package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// ErrPreempted is returned when a signal has ended the loop. The last step is
// saved, and the same command goes on from there. A program should then exit
// with [ExitPreempted].
var ErrPreempted = errors.New("cairn: preempted and saved")

// ExitPreempted is the exit code, EX_TEMPFAIL, by which a program tells its
// launcher that it was preempted and has saved.
const ExitPreempted = 75

// endTimeout bounds the wait for a store while a launch records its outcome.
const endTimeout = 30 * time.Second

// A source is the part of a loader that does not depend on the type of its data.
type source interface {
	Control() loader.Control
	Stats() loader.Stats
	State() iterstate.State
	Restore(states ...iterstate.State) error
	Skip(from, to int64) error
	SkipSamples(samples ...iterstate.Sample) error
}

// A launch is a run from Start on. It decides what happens at step boundaries.
type launch struct {
	run      *Run
	data     source
	journal  runJournal
	signals  *preemption
	attempt  int // 0 until it is recorded
	saves    saves
	scoring  scoring
	orders   orders
	peers    peers
	gc       *gc.Schedule      // nil without Options.GC
	history  *metriclog.Writer // nil but on rank 0
	replay   *metriclog.Replay // likewise, and once no step is left to repeat
	progress *progress         // nil but on rank 0

	// began is the step that the launch resumed at, and training is set from its first
	// batch on.
	began     int64
	training  bool
	unchanged unchanged
	// savedUnhashed is set if it has saved before its first batch, and before the data was hashed.
	savedUnhashed bool
	// These are from the checkpoint that it resumed at, for those that it saves.
	witness       iterstate.BatchDigest
	finished      rundir.Done
	outputAtStart rundir.Output

	position iterstate.State // of the loader, at the last boundary
	batches  int64           // that the loader has counted, up to the last that the run took
	// granted is what all ranks have agreed to do after the step grantedAt.
	granted      ranks.Request
	grantedAt    int64
	inStep       bool
	lent         []func() // releases the step's batches
	exhausted    bool     // the loader has no further batch
	stopRecorded bool
	failedStart  bool
	// unaveraged counts the steps between the checkpoint and the cursor that the
	// launch resumed at, until that has been warned of.
	unaveraged int64

	// ended is what every further call returns, once the launch is over.
	ended error
	end   rundir.End
}

// usable returns the reason why the launch cannot go on, if there is one.
func (l *launch) usable() error {
	if l.run.closed {
		return errClosed
	}
	if l.run.misuse != nil {
		return l.run.misuse
	}
	return l.ended
}

func (l *launch) alone() bool { return l.run.opts.World == 1 }

// wish returns what this rank wants of all ranks.
func (l *launch) wish() ranks.Request {
	switch r := l.run; {
	case r.stopping.Load():
		return ranks.Stop
	case l.signals.requested():
		return ranks.Preempt
	case r.saveWanted.Swap(false), l.hashesAreDue():
		return ranks.Save
	case l.saves.failure != nil:
		return ranks.Report
	case l.saves.cadence.firstIsDue() && r.home.store.Fault().Err == nil:
		if r.opts.SaveAuto {
			return ranks.Save
		}
		return ranks.Rehearse
	case l.dueByClock() && (l.peers.voter == nil || r.home.store.Down() == nil):
		return ranks.SaveSoon
	}
	return ranks.Nothing
}

// finishStep marks the batches in hand as consumed.
func (l *launch) finishStep(ctx context.Context) error {
	r := l.run
	step := r.Step() + 1
	if err := l.checkFenced(); err != nil {
		return l.abandon(err)
	}
	after := l.data.State()
	if after.Step < l.batches {
		return l.abandon(fmt.Errorf("cairn: the run's loader was reset or restored in step %d, so samples would come again: use Repeat for epochs, and another loader to evaluate", step))
	}
	// The cursor must never tell of output that a power loss could take.
	written, err := r.output.EndStep()
	if err == nil && r.opts.Resume == FromCursor {
		_, err = r.output.Sync()
	}
	if err != nil {
		return l.abandon(fmt.Errorf("cairn: finishing step %d: %w", step, err))
	}
	if l.grantedAt != step {
		l.notice(ctx)
		granted, err := l.agree(ctx, step, l.wish())
		if err != nil {
			return l.abandon(fmt.Errorf("cairn: agreeing with the other ranks after step %d: %w", step, guard.HideEOF(err)))
		}
		l.granted, l.grantedAt = granted, step
	}
	// Once the step is durable, so must be the decision that it is the last.
	if err := l.recordStop(ctx, step); err != nil {
		return err
	}
	if err := l.recordWitness(ctx); err != nil {
		return fmt.Errorf("cairn: finishing step %d: %w", step, guard.HideEOF(err))
	}
	if err := l.journal.consume(step, after, written); err != nil {
		return fmt.Errorf("cairn: finishing step %d: %w", step, err)
	}
	r.step.Store(step)
	logged := r.logbook.settle(step)
	l.history.Add(logged)
	l.compareReplay(step, logged)
	l.progress.stepped(step, after.Step)
	l.giveBack()
	l.gc.Step(step)
	l.position, l.inStep = after, false
	l.saves.due = l.granted == ranks.Save || l.granted == ranks.SaveSoon || l.dueByCount(step) || r.tracer.savesAt(step)
	return r.tracer.trace(ctx, r, logged)
}

// beginTraining is called before the first batch, by when the program has done all that
// it does to its state outside steps, such as importing weights.
func (l *launch) beginTraining(ctx context.Context) error {
	r := l.run
	ctx, done := l.signals.shield(ctx)
	defer done()
	if err := r.store.Baseline(ctx, r.tracked); err != nil {
		return err
	}
	l.training = true
	l.saves.cadence.start()
	return r.tracer.trace(ctx, r, nil)
}

func (l *launch) giveBack() {
	for _, release := range l.lent {
		release()
	}
	l.lent = nil
}

// abandon ends the launch with an error after which no call can go on.
func (l *launch) abandon(err error) error {
	l.ended = l.note(err)
	l.releaseProcess()
	return l.ended
}

// releaseProcess gives the process its signals and its garbage collector back,
// once no boundary will come at which to act for them.
func (l *launch) releaseProcess() {
	l.signals.release()
	l.gc.Stop()
}

func (l *launch) recordStop(ctx context.Context, step int64) error {
	r := l.run
	if stop := l.granted == ranks.Stop || l.alone() && r.stopping.Load(); l.stopRecorded || !stop {
		return nil
	}
	if r.opts.Rank == 0 {
		ctx, done := l.signals.shield(ctx)
		defer done()
		stop := rundir.Stop{Attempt: l.attempt, Step: step, MaxSteps: r.opts.MaxSteps}
		if err := l.persist(ctx, func() error { return rundir.Write(ctx, r.home.store, rundir.StopName, stop) }); err != nil {
			return fmt.Errorf("cairn: stopping: %w", guard.HideEOF(err))
		}
	}
	l.stopRecorded = true
	return nil
}

// outcome returns the reason to end at this boundary, if there is one. A rank
// with peers may act on its own signal only by their agreement.
func (l *launch) outcome() rundir.Outcome {
	switch limit := l.run.opts.MaxSteps; {
	case l.granted == ranks.Preempt, l.alone() && l.signals.requested():
		return rundir.Preempted
	case l.stopRecorded:
		return rundir.Stopped
	case l.exhausted, limit > 0 && l.run.Step() >= limit:
		return rundir.Finished
	}
	return ""
}

// settle does what is owed at a boundary. It returns nil if a step may follow,
// io.EOF or ErrPreempted if the launch is over, and otherwise an error after
// which it can be called again.
func (l *launch) settle(ctx context.Context) error {
	l.warnOfUnaveraged(ctx)
	if err := l.recordStop(ctx, l.run.Step()); err != nil {
		return err
	}
	if l.outcome() == "" {
		if err := l.saveIfDue(ctx); err != nil {
			return err
		}
	}
	if l.outcome() == "" {
		return l.holdForDrill(ctx)
	}
	step, err := l.saveLast(ctx)
	if err != nil {
		return guard.HideEOF(err)
	}

	// A signal is not swallowed at the last step either: the process has been
	// asked to end.
	if l.end = (rundir.End{Outcome: l.outcome()}); l.signals.requested() {
		l.end.Outcome = rundir.Preempted
	}
	if l.end.Outcome == rundir.Preempted {
		// The signals stay caught until Close, so that a second one cannot keep
		// the program from exiting as it should.
		l.ended = fmt.Errorf("%w at step %d", ErrPreempted, step)
	} else {
		l.ended = io.EOF
		l.warnIfNeverScored(ctx)
		l.signals.release()
	}
	l.peers.close()
	l.gc.Stop()
	l.beat()
	l.recordEnd()
	return cmp.Or(l.holdForDrill(ctx), l.ended)
}

// saveLast makes the save that ends the launch, and returns its step.
func (l *launch) saveLast(ctx context.Context) (int64, error) {
	ctx, done := l.signals.shield(ctx)
	defer done()
	defer l.saving()()
	if l.outcome() == rundir.Finished && l.peers.outOfStep {
		return l.linger(ctx)
	}
	return l.run.Step(), l.saveNow(ctx, l.run.Step())
}

// note remembers an error as the outcome, should the launch be closed now.
func (l *launch) note(err error) error {
	err = l.signals.explain(err)
	if l.ended == nil {
		l.end = rundir.End{Outcome: rundir.Interrupted}
		if err != nil && !errors.Is(err, context.Canceled) {
			l.end = rundir.End{Outcome: rundir.Failed, Error: err.Error()}
		}
	}
	return err
}

// recordEnd stores the outcome and the rest of the history. No resume depends on them.
func (l *launch) recordEnd() {
	r, attempt := l.run, l.attempt
	if l.attempt = 0; attempt == 0 {
		return
	}
	l.endReplay()
	waited := l.data.Stats().Waited
	l.end.Step, l.end.Time, l.end.Waited = r.Step(), time.Now().UTC(), waited.Seconds()
	r.opts.Logger.Info("ended", "outcome", l.end.Outcome, "step", l.end.Step, "waited_for_data", waited.Round(time.Millisecond))
	if r.opts.Rank != 0 {
		return
	}
	limit := endTimeout
	if r.home.store.Down() != nil {
		limit = maxIdleRetry
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	l.history.Close(ctx)
	l.progress.close(ctx)
	if err := rundir.Write(ctx, r.home.store, rundir.EndName(attempt), l.end); err != nil {
		r.opts.Logger.Warn("cannot record how the launch ended", "error", err)
	}
}

func (l *launch) close() error {
	defer l.signals.stopWatching()
	defer l.releaseProcess()
	l.peers.close()
	err := errors.Join(l.saves.failure, l.journal.close())
	l.recordEnd()
	return err
}
