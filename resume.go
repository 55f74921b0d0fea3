package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/loader"
)

// A point is a step from which a run can go on, and the attempt that did it.
type point struct {
	step    int64
	attempt int
}

func (p point) id() catalog.ID { return catalog.ID{Step: p.step, Attempt: p.attempt} }

// checkStart reports the mistakes that must stop a launch before it writes.
func (r *Run) checkStart() error {
	switch {
	case r.misuse != nil:
		return r.misuse
	case r.opts.Resume == FromCheckpoint && len(r.tracked) == 0:
		return errors.New("cairn: nothing is tracked, so a resume would skip data with fresh weights: call Track, or resume FromCursor")
	case r.opts.Resume == FromCursor && len(r.tracked) > 0:
		return errors.New("cairn: FromCursor cannot restore tracked state to the step that it resumes at: use FromCheckpoint")
	case len(r.tracked) > 0:
		return r.tracked.Check()
	}
	return nil
}

// found is what a launch has loaded.
type found struct {
	ownItems
	base point
	// fresh is set if nothing was ever saved. If all that was is damaged, loss is the error.
	fresh bool
	loss  error
	stop  *rundir.Stop
}

// nothingFound has room for each of the optional items.
func nothingFound() found {
	return found{ownItems: ownItems{output: new(rundir.Output), witness: new(iterstate.BatchDigest), finished: new(rundir.Done), unchangedSince: new(int64(math.MaxInt64))}}
}

// resume restores the tracked state and the loader, and records the attempt.
// Each rank makes the same calls, and brings its own failures to the next
// meeting, so that the others need not wait for it.
func (l *launch) resume(ctx context.Context) error {
	r := l.run
	if err := l.join(ctx); err != nil {
		return err
	}
	f, err := l.load(ctx)
	if err != nil {
		return err
	}
	if l.attempt, err = r.store.Begin(ctx); err != nil {
		return err
	}
	l.peers.group.DropStale(ctx)
	consumed, err := l.openLocal(ctx, f)

	base, plan := f.base, cursorPlan{}
	if r.opts.Resume == FromCursor {
		base, plan, err = l.followCursor(ctx, f, err)
		l.unaveraged = base.step - f.base.step
	}
	if err != nil {
		return err
	}
	if f.loss != nil {
		if !plan.Complete {
			return f.loss
		}
		l.saves.newest = plan.Furthest // A damaged checkpoint may have this step's place.
	}
	if err := l.obey(ctx); err != nil {
		return err
	}
	output, err := l.keepFinished(ctx, f, plan)
	if err != nil {
		return err
	}
	if err := l.openOutput(ctx, output); err != nil {
		return err
	}
	l.began, l.unchanged.since = base.step, min(*f.unchangedSince, base.step)
	r.step.Store(base.step)
	r.logbook.restore(base.step, f.metrics)
	if r.opts.Rank == 0 {
		l.startHistory(ctx, f)
	}
	l.position, l.grantedAt, l.peers.furthest = l.data.State(), base.step, plan.Furthest
	l.announce(ctx, f.fresh, consumed, plan)
	l.heed(ctx, f.stop, base)
	if r.opts.Resume == FromCursor {
		if err := l.anchorCursors(ctx, f.fresh, plan); err != nil {
			return err
		}
	}
	return l.startClocks(ctx)
}

// load restores the newest good checkpoint, if there is one, and reads the records.
func (l *launch) load(ctx context.Context) (f found, err error) {
	r := l.run
	f = nothingFound()
	info, failure := r.store.Load(ctx, f.with(r.tracked))
	loaded := failure == nil
	switch {
	case loaded:
		f.base, l.saves.newest = point{info.Step, info.Attempt}, info.Step
		failure = r.checkOutput(*f.output)
	case errors.Is(failure, checkpoint.ErrNotFound):
		f.fresh, failure = true, nil
	case errors.Is(failure, checkpoint.ErrDamaged) && r.opts.Resume == FromCursor && r.output == nil:
		// The cursor may make up for damaged checkpoints, but knows only its own rank's output.
		f = nothingFound()
		f.loss, failure = failure, nil
	}
	records, err := ranks.Share(ctx, l.peers.group, "identify", failure, func() (records, error) { return l.readRecords(ctx, f) })
	if err != nil {
		return f, err
	}
	if f.stop, l.orders = records.Stop, newOrders(records.Orders, l.data.State(), f.base); !loaded {
		return f, nil
	}
	if err := l.checkFiles(ctx, &f.data); err != nil {
		return f, err
	}
	if l.orders.change, err = l.findChange(ctx, *f.witness); err != nil {
		return f, err
	}
	if c := l.orders.change; c.Text != "" && c.SinceAccepted {
		l.orders.accepting = false
	}
	if l.orders.changeSince(f.data, 0) == nil {
		l.witness = *f.witness
	}
	if err = l.restoreData(f.data, info.Attempt); err != nil {
		err = fmt.Errorf("cairn: resuming from step %d: %w", info.Step, err)
	}
	return f, ranks.Agree(ctx, l.peers.group, "restore", err)
}

// join meets the other ranks and attaches the loader.
func (l *launch) join(ctx context.Context) (err error) {
	opts := l.run.opts
	cursor := opts.Resume == FromCursor
	if l.peers.group, err = ranks.Join(ctx, l.run.home.store, "run", opts.place()); err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	l.startPulse()
	err = l.data.Control().Attach(loader.Job{Rank: opts.Rank, World: opts.World, UnevenEnds: cursor, Recorder: &l.journal})
	l.peers.outOfStep = !l.alone() && (cursor || l.data.State().Uneven)
	if err == nil && l.peers.outOfStep && opts.Agree != nil {
		err = errors.New("cairn: Options.Agree needs all ranks at every step, which FromCursor and uneven ends do not give")
	}
	var name string
	if l.run.output != nil {
		name = l.run.output.Name
		err = cmp.Or(err, l.run.checkGoneRanks(ctx))
	}
	_, err = ranks.Decide(ctx, l.peers.group, "start", name, err, func(names []string, err error) (struct{}, error) {
		if names = slices.Compact(names); err == nil && len(names) > 1 {
			err = fmt.Errorf("cairn: some ranks have the output %q, but others %q", names[0], names[1])
		}
		return struct{}{}, err
	})
	return err
}

// records are those of the run that all ranks need.
type records struct {
	Stop   *rundir.Stop   `json:"stop"`
	Orders rundir.Repairs `json:"orders"`
}

// readRecords is rank 0's part of the start.
func (l *launch) readRecords(ctx context.Context, f found) (r records, err error) {
	if f.fresh {
		err = l.checkFresh(ctx)
	}
	if err == nil {
		r.Stop, err = l.readStop(ctx, f.base)
	}
	if err == nil {
		err = l.run.identify(ctx)
	}
	if err == nil {
		r.Orders, err = l.takeOrders(ctx, f.base)
	}
	if err != nil {
		return r, fmt.Errorf("cairn: %w", err)
	}
	return r, nil
}

// readStop leaves out a stop at the step of base that a rollback has abandoned. The
// attempt that made it came to that step by another way than this checkpoint.
func (l *launch) readStop(ctx context.Context, base point) (*rundir.Stop, error) {
	store := l.run.home.store
	stop, err := rundir.Read[rundir.Stop](ctx, store, rundir.StopName)
	if stop == nil || stop.Step != base.step || stop.Attempt <= base.attempt {
		return stop, err
	}
	switch record, err := catalog.ReadAttempt(ctx, store, stop.Attempt); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, checkpoint.ErrDamaged):
		return stop, nil
	case err != nil || record.Base() != catalog.ID{Step: base.step, Attempt: base.attempt}:
		return nil, err
	}
	return stop, nil
}

// openLocal prepares the rank's own folder and journal.
func (l *launch) openLocal(ctx context.Context, f found) (consumed int64, err error) {
	if l.run.opts.Rank != 0 {
		err = l.run.identify(ctx)
	}
	if err == nil {
		consumed, err = l.openJournal(f)
	}
	return consumed, err
}

// startClocks starts what runs beside the steps.
func (l *launch) startClocks(ctx context.Context) (err error) {
	r, now := l.run, time.Now()
	if r.opts.GC.Every != 0 {
		if l.gc, err = gc.Start(r.opts.GC); err != nil {
			return err
		}
	}
	l.saves.cadence = cadence{interval: r.opts.SaveInterval, auto: r.opts.SaveAuto, started: now, last: now}
	if mark, _ := l.journal.last(); r.opts.SaveAuto && r.opts.Rank == 0 {
		l.saves.cadence.learn(ctx, r.home.store, l.attempt, mark)
	}
	if r.opts.Rank == 0 {
		l.progress = startProgress(ctx, l)
	}
	r.home.store.FailFast(r.opts.StoreTimeout)
	if !l.alone() && r.opts.Agree == nil {
		l.peers.voter = ranks.StartVoter(l.peers.group, r.Step())
	}
	if r.opts.SaveMode == Sync || l.outcome() != "" {
		return nil
	}
	return r.store.Prepare(ctx, r.tracked)
}

// checkFresh refuses to start over if the store has been emptied under the run.
// A journal is created only after an attempt's record.
func (l *launch) checkFresh(ctx context.Context) error {
	h := l.run.home
	attempts, err := catalog.Attempts(ctx, h.store)
	if err == nil && len(attempts) == 0 && h.hasJournal() {
		err = fmt.Errorf("%s: %w: the run has a journal, but its attempts and checkpoints are gone; put them back, or use a new folder",
			h.store, checkpoint.ErrDamaged)
	}
	return err
}

const unknown = -1

// openJournal returns the last step that earlier launches did, or unknown.
func (l *launch) openJournal(f found) (consumed int64, err error) {
	r := l.run
	compareFrom, contentsFrom := l.orders.accepted()+1, f.base.attempt
	if !l.data.Control().Deterministic() {
		compareFrom = l.attempt
	}
	if f.fresh {
		contentsFrom = l.attempt // Nothing is left that other contents went into.
	}
	existed := r.home.hasJournal()
	damage, err := l.journal.openJournal(r.home, journal.Options{
		Attempt:             l.attempt,
		CompareFrom:         compareFrom,
		CompareContentsFrom: contentsFrom,
		SyncEveryStep:       r.opts.SyncEveryStep,
		MaxBytes:            r.opts.JournalBytes,
		Logger:              r.opts.Logger,
	})
	switch mark, _ := l.journal.last(); {
	case damage != nil:
		return damage.Step, err
	case !existed:
		return unknown, err
	default:
		return mark.Step, err
	}
}

// announce says where the launch goes on, and how much it repeats.
func (l *launch) announce(ctx context.Context, fresh bool, consumed int64, plan cursorPlan) {
	r := l.run
	log := r.opts.Logger.With("step", r.Step(), "attempt", l.attempt)
	repeated := max(consumed-r.Step(), 0)
	switch cursor := r.opts.Resume == FromCursor; {
	case len(l.finished) > 0 && !plan.Own && plan.Merged == nil:
		log.InfoContext(ctx, "resumed with another world or batch size: the samples that ranks had finished past this step are left out")
	case plan.Dropped:
		log.InfoContext(ctx, "resumed from a checkpoint rather than the cursor", "repeated_steps", repeated)
	case fresh && repeated == 0 && r.Step() == 0:
		log.InfoContext(ctx, "starting the run")
	case cursor && consumed == unknown:
		log.WarnContext(ctx, "the journal is lost: resuming from the last checkpoint, and repeating any steps done since")
	case cursor && repeated > 0:
		log.WarnContext(ctx, "the journal is damaged: resuming from the last checkpoint", "repeated_steps", repeated)
	case fresh && !cursor:
		log.InfoContext(ctx, "starting over: no checkpoint had been saved yet", "repeated_steps", repeated)
	default:
		log.InfoContext(ctx, "resumed", "repeated_steps", repeated)
	}
}

// heed keeps a run that was stopped at base from training on, unless its budget
// has grown.
func (l *launch) heed(ctx context.Context, stop *rundir.Stop, base point) {
	if stop == nil || stop.Step != base.step || stop.Attempt < base.attempt {
		return
	}
	if !l.alone() && l.saves.newest != base.step {
		return // Only a checkpoint shows that all ranks got here.
	}
	r := l.run
	if grown := r.opts.MaxSteps > stop.MaxSteps || r.opts.MaxSteps == 0 && stop.MaxSteps != 0; !grown {
		r.opts.Logger.InfoContext(ctx, "the run was stopped here; to go on, raise MaxSteps or remove "+rundir.StopName, "step", base.step)
		l.stopRecorded = true
	}
}
