package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/storage"
)

// A boundary is the moment after a step, as far as a save depends on it.
type boundary struct {
	step   int64
	agreed ranks.Request
	// complete is set if the run is finished or stopped there.
	complete bool
	// beforeTraining is set if the attempt has not asked for a batch yet.
	beforeTraining bool
}

// at returns the boundary under another rank's step. A rank whose data has ended stays
// where it is, and takes part in the saves of later steps.
func (b boundary) at(step int64) boundary {
	b.step = step
	return b
}

// A saver decides when to save, gathers what a checkpoint holds, and deals with saves that
// fail. checkpoint/save.go explains how a save is written and committed.
//
// All ranks must begin the same saves, and report the same failures, at the same step. So
// a saver first asks the ranks, by its request, and then plans what they have agreed.
type saver struct {
	*env
	output    *outputFile
	input     *input
	history   *history
	status    *status
	peers     *coordinator
	journal   *runJournal
	summaries *summaries
	pinAsked  *atomic.Bool

	cadence   cadence
	outage    outage
	scorer    scorer
	unchanged unchangedCheck

	newest int64 // the step of the last checkpoint, or -1
	// furthest is the highest step at which a rank has resumed. The regular saves up to
	// there would lack that rank.
	furthest int64
	// These are what is planned for this boundary. A save stays due until it has been made.
	saveDue, rehearsalDue, reportDue bool

	background *backgroundSave // nil if none is under way
	// failure is that of the last save in the background, until the ranks report it
	// together. A rank that left its loop alone would strand the others in a collective.
	failure error
}

// A save is what has to be known of one when it ends.
type save struct {
	step           int64
	pin, rehearsal bool
}

func (s *saver) resumeAt(start startingPoint, unchangedSince int64) {
	s.newest, s.furthest = start.newest, start.furthest
	s.cadence = newCadence(s.Saves, s.hasTier())
	s.scorer = scorer{env: s.env, summaries: s.summaries}
	s.unchanged = unchangedCheck{env: s.env, resumedAt: start.Step, since: min(unchangedSince, start.Step)}
}

// request returns what the saver asks of all ranks after a step.
func (s *saver) request() ranks.Request {
	switch backend := s.folder.backend; {
	case s.failure != nil:
		return ranks.Report
	case s.cadence.firstIsDue() && (backend.Fault().Err == nil || s.hasTier() && s.alone()):
		if s.Saves.Auto {
			return ranks.Save
		}
		return ranks.Rehearse
	case s.dueByClock() && (!s.peers.votes() || backend.Down() == nil):
		return ranks.SaveSoon
	}
	return ranks.Nothing
}

// dueByClock is for rank 0 to say, since no two clocks agree.
func (s *saver) dueByClock() bool {
	switch {
	case !s.Leads():
		return false
	case s.outage.since.IsZero():
		return s.cadence.due()
	}
	return s.background == nil && time.Now().After(s.outage.retryAt)
}

func (s *saver) dueByCount(step int64) bool {
	return s.Saves.Every > 0 && step%s.Saves.Every == 0 && step > s.furthest
}

// plan is called once at each boundary, when the ranks have agreed.
func (s *saver) plan(b boundary, forced bool) {
	s.saveDue = forced || b.agreed == ranks.Save || b.agreed == ranks.SaveSoon || s.dueByCount(b.step)
	s.rehearsalDue, s.reportDue = b.agreed == ranks.Rehearse, b.agreed == ranks.Report
}

// saveIfDue does what is planned. It returns nil if the run is to go on.
func (s *saver) saveIfDue(ctx context.Context, b boundary) error {
	if !s.saveDue && !s.rehearsalDue && !s.reportDue {
		return s.noteMissedSave(ctx)
	}
	rehearsal := s.rehearsalDue && !s.saveDue
	s.rehearsalDue, s.reportDue = false, false

	ctx, done := s.signals.shield(ctx)
	defer done()
	defer s.blockTrainer()()
	began := time.Now()
	if err := s.collect(ctx); err != nil || !s.saveDue && !rehearsal {
		return err
	}
	err := s.save(ctx, b, rehearsal, s.Saves.Background)
	if rehearsal {
		s.cadence.rehearsed(time.Since(began))
	} else if !errors.Is(err, storage.ErrUnavailable) {
		s.cadence.saved(time.Since(began))
	}
	err = s.tolerate(ctx, err)
	s.saveDue = s.saveDue && err != nil
	return err
}

// saveNow returns once the boundary's step is committed.
func (s *saver) saveNow(ctx context.Context, b boundary) error {
	if err := s.collect(ctx); err != nil || s.newest == b.step {
		return err
	}
	return s.retry(ctx, func() error { return s.save(ctx, b, false, false) })
}

// saveWithPeers takes part in a regular save of ranks that are still making steps.
func (s *saver) saveWithPeers(ctx context.Context, b boundary, rehearsal bool) error {
	err := s.save(ctx, b, rehearsal, false)
	s.cadence.last = time.Now()
	return s.tolerate(ctx, err)
}

// save makes one try. In the background, it returns once that has begun.
func (s *saver) save(ctx context.Context, b boundary, rehearsal, background bool) error {
	s.cadence.first = time.Time{}
	this := save{step: b.step, rehearsal: rehearsal}
	own, err := s.gather(ctx, b, rehearsal)
	if err != nil {
		return s.saveEnded(ctx, this, err)
	}
	var opts []checkpoint.SaveOption
	if rehearsal {
		opts = append(opts, checkpoint.Rehearsal())
	} else {
		opts = append(opts, s.scorer.option(ctx, b.step, s.newest, own.metrics))
		this.pin = s.pinAsked.Swap(false)
	}
	if this.pin {
		opts = append(opts, checkpoint.Pinned())
	}
	state := own.with(s.env)
	maps.Copy(state, s.attached)
	if background {
		return s.saveInBackground(ctx, this, state, opts)
	}
	return s.saveEnded(ctx, this, s.store.Save(ctx, b.step, state, opts...))
}

// gather makes the checks before a save, and returns the run's own items.
func (s *saver) gather(ctx context.Context, b boundary, rehearsal bool) (own *ownItems, err error) {
	if err := s.peers.announceSave(ctx, b.step, rehearsal); err != nil {
		return nil, err
	}
	own = &ownItems{data: s.input.positionToSave()}
	// Ranks that are out of step wait here, for as long as any of them makes steps.
	if s.output.File != nil || s.peers.outOfStep {
		if own.output, err = s.output.syncAllRanks(ctx, s.peers.group); err != nil {
			return nil, err
		}
	}
	if err := s.unchanged.check(ctx, b, s.dueByCount(b.step), rehearsal, s.newest); err != nil {
		return nil, err
	}
	own.metrics, own.history = s.summaries.snapshot(), s.history.writer.Unstored()
	own.digest, own.unchangedSince = s.input.digestToSave(), s.unchanged.toSave()
	if ahead := s.input.done.From(own.data.Position); len(ahead) > 0 {
		own.done = &ahead
	}
	if err := s.input.control.Unchanged(ctx); err != nil {
		return nil, fmt.Errorf("cairn: not saving step %d: %w", b.step, err)
	}
	own.data.Files = nil
	if s.Leads() && !rehearsal {
		own.data.Files = s.input.filesToSave(ctx, b)
	}
	return own, nil
}

// saveEnded takes in the outcome of a save, and returns its error as the user is to see it.
func (s *saver) saveEnded(ctx context.Context, this save, err error) error {
	switch {
	case err != nil && this.pin:
		s.pinAsked.Store(true)
	case errors.Is(err, storage.ErrUnavailable) && this.rehearsal:
		s.Log.WarnContext(ctx, "a rehearsal of the first save has failed, and will be tried again", "error", err)
		s.cadence.first = time.Now().Add(guard.Reminder)
		return nil
	case err == nil && !this.rehearsal:
		s.newest = this.step
		s.endOutage(ctx)
		if s.hasTier() {
			s.status.storeSoon()
		}
		if s.Leads() {
			s.Log.InfoContext(ctx, "saved", "step", this.step)
		}
	}
	switch dir := s.folder.dir; {
	case errors.Is(err, checkpoint.ErrNaN) && s.newest >= 0:
		return fmt.Errorf("%w; otherwise mend the trainer and start it again, which goes on from step %d; `cairn skip %s --steps %d-%d` first leaves out the batches since, and `cairn rollback %[3]s --step N` goes further back",
			err, s.newest, dir, s.newest+1, this.step)
	case errors.Is(err, checkpoint.ErrNaN):
		return fmt.Errorf("%w; otherwise mend the trainer and start it again, or first leave out batches with `cairn skip %s --steps A-B`", err, dir)
	case err != nil && this.rehearsal:
		return fmt.Errorf("cairn: rehearsing the first save: %w", err)
	}
	return err
}

// blockTrainer notes that the trainer waits for a save, until the function is called.
// A supervisor then does not take the silence for a hang.
func (s *saver) blockTrainer() (unblock func()) {
	began, step := time.Now(), s.Step()
	before := s.health.Enter(health.Saving)
	s.journal.heartbeat(true)
	stop := guard.Remind(func(waited time.Duration) {
		s.Log.Info("waiting for a save", "step", step, "store", s.folder.backend, "waited", waited)
	})
	return func() {
		stop()
		s.status.update(func(p *rundir.Progress) { p.Saving += time.Since(began).Seconds() })
		s.health.Enter(before)
		s.journal.heartbeat(false)
	}
}
