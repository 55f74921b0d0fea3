package cairn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/event"
	"github.com/cairn/cairn/internal/foreign"
	"github.com/cairn/cairn/internal/history"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/metrics"
)

// saves is what a launch knows of its checkpoints.
type saves struct {
	newest  int64 // the step of the last one committed, or -1
	due     bool  // a regular save is owed
	cadence cadence

	// pending is the save in the background, if there is one.
	pending     *checkpoint.Pending
	pendingStep int64
	pendingPin  bool
	unfenced    bool
	// failure is that of the last such save, until the ranks report it together.
	// One that left its loop alone would strand the others in a collective.
	failure error
}

// ownItems are what a run adds to the tracked state.
type ownItems struct {
	data    iterstate.State
	metrics map[string]metrics.Summary
	history history.Entries // that are in no segment yet
	output  *rundir.Output  // nil for a save without one
}

func (o *ownItems) with(tracked checkpoint.State) checkpoint.State {
	state := maps.Clone(tracked)
	state[rundir.DataItem] = checkpoint.Iterator(&o.data)
	state[rundir.MetricsItem] = checkpoint.FromRankZero(checkpoint.JSON(&o.metrics))
	state[rundir.HistoryItem] = checkpoint.FromRankZero(checkpoint.Binary(&o.history))
	if o.output != nil {
		state[rundir.OutputItem] = checkpoint.Optional(checkpoint.FromRankZero(checkpoint.JSON(o.output)))
	}
	return state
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
		return fmt.Errorf("cairn: step %d did not call Run.Fence, so the overlapped save of step %d cannot be trusted", l.run.Step()+1, s.pendingStep)
	}
	return nil
}

// saveIfDue reports a save that has failed in the background, and makes the
// regular one if that is owed.
func (l *launch) saveIfDue(ctx context.Context) error {
	s, r := &l.saves, l.run
	if !s.due && l.granted != ranks.Report {
		return nil
	}
	if l.granted == ranks.Report {
		l.granted = ranks.Nothing
	}
	ctx, done := l.signals.shield(ctx)
	defer done()
	defer l.saving()()
	start := time.Now()
	if err := l.collect(ctx); err != nil || !s.due {
		return foreign.HideEOF(err)
	}
	err := l.save(ctx, r.Step(), r.opts.SaveMode)
	s.cadence.saved(time.Since(start))
	err = l.judgeSave(ctx, err)
	s.due = err != nil
	return foreign.HideEOF(err)
}

// judgeSave returns the error of a regular save, unless the run is to go on.
func (l *launch) judgeSave(ctx context.Context, err error) error {
	opts := l.run.opts
	if err == nil || ctx.Err() != nil {
		return err
	}
	if !errors.Is(err, checkpoint.ErrVetoed) {
		if opts.OnSaveError == nil {
			return err
		}
		if err := opts.OnSaveError(err); err != nil {
			return err
		}
	}
	opts.Logger.WarnContext(ctx, "going on without a checkpoint", "newest", l.saves.newest, "error", err)
	return nil
}

// notice takes in the outcome of the save in the background, if it has one.
func (l *launch) notice(ctx context.Context) {
	s := &l.saves
	if s.pending == nil || !event.Happened(s.pending.Done()) {
		return
	}
	s.failure = s.pending.Wait(ctx)
	if s.pending, s.unfenced = nil, false; s.failure == nil {
		l.committed(ctx, s.pendingStep)
	} else if s.pendingPin {
		l.run.pinWanted.Store(true)
	}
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
	return l.save(ctx, step, Sync)
}

func (l *launch) save(ctx context.Context, step int64, mode SaveMode) (err error) {
	r, s := l.run, &l.saves
	if err := l.announceSave(ctx, step); err != nil {
		return err
	}
	own := ownItems{data: l.position, metrics: r.logbook.snapshot(), history: l.history.Unstored()}
	if own.output, err = l.outputForSave(ctx); err != nil {
		return err
	}
	var opts []checkpoint.SaveOption
	if score, ok := l.scoreOf(ctx, step, own.metrics); ok {
		opts = append(opts, checkpoint.Scored(score))
	}
	pin := r.pinWanted.Swap(false)
	if pin {
		opts = append(opts, checkpoint.Pinned())
	}
	if mode == Overlapped && len(r.tracked) > 0 {
		opts, s.unfenced = append(opts, checkpoint.Overlapped()), true
	}

	if mode != Sync {
		s.pending, err = r.saveAsync(ctx, step, own.with(r.tracked), opts)
		s.pendingStep, s.pendingPin, s.unfenced = step, pin, s.unfenced && err == nil
	} else if err = r.store.Save(ctx, step, own.with(r.tracked), opts...); err == nil {
		l.committed(ctx, step)
	}
	if err != nil && pin {
		r.pinWanted.Store(true)
	}
	return err
}

// saveAsync begins a save that outlives ctx. Only the wait for its copy, which a
// stuck device can hold up, ends with that.
func (r *Run) saveAsync(ctx context.Context, step int64, state checkpoint.State, opts []checkpoint.SaveOption) (*checkpoint.Pending, error) {
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	return r.store.SaveAsync(background, step, state, opts...)
}

func (l *launch) committed(ctx context.Context, step int64) {
	l.saves.newest = step
	if opts := l.run.opts; opts.Rank == 0 {
		opts.Logger.InfoContext(ctx, "saved", "step", step)
	}
}
