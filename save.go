package cairn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

// saves is what a launch knows of its checkpoints.
type saves struct {
	newest  int64 // the step of the last one committed, or -1
	due     bool  // a regular save is owed
	cadence cadence
	outage  outage

	// pending is the save in the background, if there is one.
	pending     *checkpoint.Pending
	pendingSave saveRequest
	// detach unties the last such save from the signals.
	detach   func()
	unfenced bool
	// failure is that of the last such save, until the ranks report it together.
	// One that left its loop alone would strand the others in a collective.
	failure error
}

// A saveRequest is what has to be known of a save when it ends.
type saveRequest struct {
	step           int64
	pin, rehearsal bool
}

// ownItems are what a run adds to the tracked state.
type ownItems struct {
	data    iterstate.State
	metrics map[string]metrics.Summary
	history metriclog.Entries // that are in no segment yet
	// These are nil for a save without them.
	output         *rundir.Output
	witness        *iterstate.BatchDigest
	finished       *rundir.Done
	unchangedSince *int64
}

func (o *ownItems) with(tracked checkpoint.State) checkpoint.State {
	state := maps.Clone(tracked)
	state[rundir.DataItem] = checkpoint.Iterator(&o.data)
	state[rundir.MetricsItem] = checkpoint.FromRankZero(checkpoint.JSON(&o.metrics))
	state[rundir.HistoryItem] = checkpoint.FromRankZero(checkpoint.Binary(&o.history))
	if o.output != nil {
		state[rundir.OutputItem] = checkpoint.Optional(checkpoint.FromRankZero(checkpoint.JSON(o.output)))
	}
	if o.witness != nil {
		state[rundir.WitnessItem] = checkpoint.Optional(checkpoint.FromRankZero(checkpoint.JSON(o.witness)))
	}
	if o.finished != nil {
		state[rundir.FinishedItem] = checkpoint.Optional(checkpoint.FromRankZero(checkpoint.JSON(o.finished)))
	}
	if o.unchangedSince != nil {
		state[rundir.UnchangedItem] = checkpoint.Optional(checkpoint.FromRankZero(checkpoint.JSON(o.unchangedSince)))
	}
	return state
}

// ownItems returns those of this boundary.
func (l *launch) ownItems(output *rundir.Output) *ownItems {
	own := &ownItems{
		data: l.position, metrics: l.run.logbook.snapshot(), history: l.history.Unstored(), output: output,
		witness: l.data.Control().LastDigest(),
	}
	if own.witness != nil && len(own.witness.Contents) == 0 {
		own.witness = &l.witness
	}
	if ahead := l.finished.From(l.position.Position); len(ahead) > 0 {
		own.finished = &ahead
	}
	if !l.unchanged.disproved && len(l.run.tracked) > 0 {
		own.unchangedSince = &l.unchanged.since
	}
	return own
}

// Save asks for a checkpoint at the next step boundary. If only some of several
// ranks call it, that is the first boundary that none has passed.
func (r *Run) Save() { r.saveWanted.Store(true) }

// Pin is like Save, and that checkpoint is never pruned. On several ranks, only
// rank 0's call pins.
func (r *Run) Pin() {
	r.pinWanted.Store(true)
	r.Save()
}

// Fence waits until an [Overlapped] save has copied the tracked tensors. In that
// mode each step must call it before it changes them; if it does not, the save is
// dropped and the loop ends with an error. In other modes it does nothing.
func (r *Run) Fence(ctx context.Context) error {
	if r.launch == nil || !r.launch.saves.unfenced {
		return nil
	}
	ctx, done := r.launch.signals.shield(ctx)
	defer done()
	defer r.launch.saving()()
	s := &r.launch.saves
	err := s.pending.Fence(ctx)
	s.unfenced = err != nil
	return err
}

func (l *launch) checkFenced() error {
	if s := &l.saves; s.unfenced {
		return fmt.Errorf("cairn: step %d did not call Run.Fence, so the overlapped save of step %d cannot be trusted", l.run.Step()+1, s.pendingSave.step)
	}
	return nil
}

func (l *launch) dueByCount(step int64) bool {
	every := l.run.opts.SaveEvery
	return every > 0 && step%every == 0 && step > l.peers.furthest
}

// dueByClock is for rank 0 to say.
func (l *launch) dueByClock() bool {
	s := &l.saves
	switch {
	case l.run.opts.Rank != 0:
		return false
	case s.outage.since.IsZero():
		return s.cadence.due()
	}
	return s.pending == nil && time.Now().After(s.outage.retryAt)
}

// saveIfDue reports a save that has failed in the background, and makes the
// regular one if that is owed.
func (l *launch) saveIfDue(ctx context.Context) error {
	s, r := &l.saves, l.run
	granted := l.granted
	if granted == ranks.Report || granted == ranks.Rehearse {
		l.granted = ranks.Nothing
	} else if !s.due {
		return l.noteMissedSave(ctx)
	}
	ctx, done := l.signals.shield(ctx)
	defer done()
	defer l.saving()()
	start := time.Now()
	if err := l.collect(ctx); err != nil || !s.due && granted == ranks.Report {
		return guard.HideEOF(err)
	}
	err := l.save(ctx, r.Step(), r.opts.SaveMode, !s.due)
	if s.due && !errors.Is(err, storage.ErrUnavailable) {
		s.cadence.saved(time.Since(start))
	}
	if !s.due {
		s.cadence.last = s.cadence.last.Add(time.Since(start)) // A rehearsal is no work at risk.
	}
	err = l.judgeSave(ctx, err)
	s.due = s.due && err != nil
	return guard.HideEOF(err)
}

// notice takes in the outcome of the save in the background, if it has one.
func (l *launch) notice(ctx context.Context) {
	s := &l.saves
	if s.pending == nil || !isClosed(s.pending.Done()) {
		return
	}
	s.failure = l.saveEnded(ctx, s.pendingSave, s.pending.Wait(ctx))
	s.pending, s.unfenced = nil, false
}

// collect waits for the save in the background, and reports its failure.
func (l *launch) collect(ctx context.Context) error {
	s := &l.saves
	if s.pending != nil {
		err := s.pending.Wait(ctx)
		if l.notice(ctx); s.pending != nil {
			return err
		}
	}
	err := s.failure
	s.failure = nil
	return l.judgeSave(ctx, err)
}

// saveNow returns once a step is committed.
func (l *launch) saveNow(ctx context.Context, step int64) error {
	if err := l.collect(ctx); err != nil || l.saves.newest == step {
		return err
	}
	return l.persist(ctx, func() error { return l.save(ctx, step, Sync, false) })
}

func (l *launch) save(ctx context.Context, step int64, mode SaveMode, rehearsal bool) error {
	r, s := l.run, &l.saves
	s.cadence.first = time.Time{}
	req := saveRequest{step: step, rehearsal: rehearsal}
	own, err := l.prepareSave(ctx, req)
	if err != nil {
		return l.saveEnded(ctx, req, err)
	}
	var opts []checkpoint.SaveOption
	if rehearsal {
		opts = append(opts, checkpoint.Rehearsal())
	} else if score, ok := l.scoreOf(ctx, step, own.metrics); ok {
		opts = append(opts, checkpoint.Scored(score))
	}
	if req.pin = !rehearsal && r.pinWanted.Swap(false); req.pin {
		opts = append(opts, checkpoint.Pinned())
	}
	if mode == Sync {
		return l.saveEnded(ctx, req, r.store.Save(ctx, step, own.with(r.tracked), opts...))
	}

	overlapped := mode == Overlapped && len(r.tracked) > 0
	if overlapped {
		opts = append(opts, checkpoint.Overlapped())
	}
	if s.pending, err = l.saveAsync(ctx, step, own.with(r.tracked), opts); err != nil {
		return l.saveEnded(ctx, req, err)
	}
	s.pendingSave, s.unfenced = req, overlapped
	return nil
}

func (l *launch) prepareSave(ctx context.Context, req saveRequest) (*ownItems, error) {
	if err := l.announceSave(ctx, req.step, req.rehearsal); err != nil {
		return nil, err
	}
	output, err := l.meetForSave(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.checkChanged(ctx, req); err != nil {
		return nil, err
	}
	own := l.ownItems(output)
	own.data.Files, err = l.filesToSave(ctx, req)
	return own, err
}

// saveAsync begins a save that outlives ctx. Only the wait for its copy, which a
// stuck device can hold up, ends with that.
func (l *launch) saveAsync(ctx context.Context, step int64, state checkpoint.State, opts []checkpoint.SaveOption) (*checkpoint.Pending, error) {
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	l.saves.detach()
	stop := context.AfterFunc(l.signals.hopeless, cancel)
	l.saves.detach = func() { stop() }
	return l.run.store.SaveAsync(background, step, state, opts...)
}

// saveEnded takes in the outcome of a save, and returns its error as the user is to see it.
func (l *launch) saveEnded(ctx context.Context, req saveRequest, err error) error {
	switch {
	case err != nil && req.pin:
		l.run.pinWanted.Store(true)
	case errors.Is(err, storage.ErrUnavailable) && req.rehearsal:
		l.run.opts.Logger.WarnContext(ctx, "a rehearsal of the first save has failed, and will be tried again", "error", err)
		l.saves.cadence.first = time.Now().Add(guard.Reminder)
		return nil
	case err == nil && !req.rehearsal:
		l.saves.newest = req.step
		l.endOutage(ctx)
		if opts := l.run.opts; opts.Rank == 0 {
			opts.Logger.InfoContext(ctx, "saved", "step", req.step)
		}
	}
	return l.adviseOn(err, req)
}

// isClosed does not wait.
func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
