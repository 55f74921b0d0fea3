package engine

// How a run resumes
//
// In the plain case there are three steps: load the newest checkpoint into the tracked
// state, move the loader to the place that is stored beside the weights, and train on.
// A first attempt is the same, with nothing to load. Four things complicate that.
//
// There may be several ranks. They all make the same calls in the same order, and rank 0
// alone reads and writes the run's records. A rank that fails between two meetings takes
// its error to the next meeting, so that the others end at once and do not time out.
//
// The last attempt may be alive, on a machine that was given up for dead. Store.Begin
// records the new attempt, and from then on the old one can commit nothing.
//
// The data may have changed, or someone may have repaired the run with cairn skip or
// cairn accept. The restorer compares the files, the pipeline and one batch with what the
// checkpoint has of them, and applies the repairs.
//
// A run without tracked state may resume from its cursor, which is past the checkpoint.
// Ranks then stand at different steps: see resume_cursor.go.
//
// These hold throughout:
//
//   - Only a store in which nothing was ever saved leads to step 0. If checkpoints are
//     missing or damaged and no good one is left, the resume fails.
//   - An attempt with the wrong state or data is refused before Store.Begin, so it does
//     not supersede a job that is alive.
//   - The output is cut back only after Store.Begin, and on all ranks before any takes a step.
//   - A kill at any point leaves a run from which the same resume can be made again.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// A startingPoint is where a rank goes on. Its loader has been moved there.
type startingPoint struct {
	// StepID is the last step that is done.
	iterstate.StepID
	// newest is the step of the newest checkpoint, or -1.
	newest int64
	// furthest is the highest step at which any rank goes on from its cursor.
	furthest int64
	// output is the record of all ranks' files, on rank 0.
	output rundir.Output
	// mustSave asks for a checkpoint before the first step. With replacesCursors, the
	// cursors of earlier attempts stop counting once that is saved.
	mustSave, replacesCursors bool

	// The log gets this message, with the number of steps that are done again.
	message  string
	level    slog.Level
	repeated int64
}

// resume brings the attempt to its starting point.
func (a *Attempt) resume(ctx context.Context) error {
	r := &resumer{env: a.env, output: a.output, input: a.input, peers: a.peers, journal: a.journal}
	if err := r.join(ctx); err != nil {
		return err
	}
	if err := r.load(ctx); err != nil {
		return err
	}
	var err error
	if a.number, err = a.store.Begin(ctx); err != nil {
		return err
	}
	find := r.fromCheckpoint
	if a.FromCursor {
		find = r.fromCursor
	}
	start, err := find(ctx, a.number)
	if err != nil {
		return err
	}
	if err := a.output.open(ctx, a.peers.group, a.number, start.output); err != nil {
		return err
	}

	a.step.Store(start.Step)
	a.health.Update(func(r *health.Report) { r.Attempt, r.Step, r.Refusal = a.number, start.Step, "" })
	a.input.position = a.input.State()
	a.peers.agreedAt = start.Step
	a.summaries.restore(start.Step, r.saved.metrics, start.Step-r.base.Step)
	a.saver.resumeAt(start, *r.saved.unchangedSince)
	if a.Leads() {
		if err := r.recordConfig(ctx, a.number, start.Step); err != nil {
			return fmt.Errorf("cairn: recording the configuration: %w", err)
		}
		past := a.readPast(ctx, a.number)
		cursor, _ := a.journal.last()
		a.saver.cadence.learn(past, cursor)
		a.history.start(ctx, a.number, r.saved.history, r.base.Step, r.sameBatchesIn(past))
	}
	a.logStart(ctx, start)
	a.stopped = r.isStopped(ctx, start)

	if start.mustSave {
		if err := a.saver.saveNow(ctx, a.boundary()); err != nil {
			return err
		}
	}
	if start.replacesCursors {
		if err := r.dropCursors(ctx, a.number, start.Step, nil); err != nil {
			return err
		}
	}
	return a.startBackground(ctx)
}

const starting = "starting the run"

func (a *Attempt) logStart(ctx context.Context, start startingPoint) {
	log := a.Log.With("step", start.Step, "attempt", a.number)
	if start.message != starting {
		log = log.With("repeated_steps", start.repeated)
	}
	log.Log(ctx, start.level, start.message)
}

// startBackground starts what runs beside the steps.
func (a *Attempt) startBackground(ctx context.Context) (err error) {
	if a.GC.Every != 0 {
		if a.gc, err = gc.Start(a.GC); err != nil {
			return err
		}
	}
	if a.Leads() {
		cursor, _ := a.journal.last()
		a.status.start(ctx, a.number, a.saver.newest, a.input.position, cursor)
		if a.Sink != nil {
			a.sink = startSink(a.Sink, a.folder.backend, a.history.upTo(a.Step()), a.Log)
		}
	}
	a.folder.backend.FailFast(a.Saves.StoreTimeout)
	a.peers.startVoting()
	if !a.Saves.Background || a.outcome() != "" {
		return nil
	}
	return a.store.Prepare(ctx, a.tracked)
}

// A resumer finds an attempt's starting point.
type resumer struct {
	*env
	output  *outputFile
	input   *input
	peers   *coordinator
	journal *runJournal

	// load sets the rest.
	data  *restorer
	saved ownItems
	base  iterstate.StepID // of the checkpoint; zero if none was loaded
	local bool             // it came from the local tier
	// fresh is set if nothing was ever saved, and damage if all that was saved is damaged.
	fresh  bool
	damage error
	stop   *rundir.Stop
	// leader is rank 0's folder.
	leader rundir.Folder
	config rundir.Config // on rank 0
}

// join meets the other ranks, and attaches the loader.
func (r *resumer) join(ctx context.Context) error {
	if err := r.peers.join(ctx); err != nil {
		return err
	}
	failure := r.input.control.Attach(loader.Job{Rank: r.DataPlace.Rank, World: r.DataPlace.World, UnevenEnds: r.FromCursor, Recorder: r.journal})
	r.peers.outOfStep = !r.alone() && (r.FromCursor || r.input.State().Uneven)
	if failure == nil && r.peers.outOfStep && r.Agree != nil {
		failure = errors.New("cairn: Options.Agree needs all ranks at every step, which FromCursor and uneven ends do not give")
	}
	own, failure := setup{Commits: r.input.control.Commits()}, guard.Refuse(failure)
	if r.output.File != nil {
		own.Output, failure = r.output.Name, cmp.Or(failure, r.output.checkFormerRanks(ctx))
	}
	_, err := ranks.Decide(ctx, r.peers.group, "start", own, failure, func(all []setup, err error) (struct{}, error) {
		return struct{}{}, cmp.Or(err, compareSetups(all))
	})
	return err
}

// A setup is what a rank brings to the attempt's first meeting.
type setup struct {
	Output  string   `json:"output"`
	Commits []string `json:"commits,omitempty"`
}

func compareSetups(all []setup) error {
	var commits []string // A rank that reads a local copy has none.
	for _, s := range all {
		switch {
		case s.Output != all[0].Output:
			return fmt.Errorf("cairn: some ranks have the output %q, but others %q", all[0].Output, s.Output)
		case commits == nil:
			commits = s.Commits
		case s.Commits != nil && !slices.Equal(s.Commits, commits):
			return fmt.Errorf("cairn: some ranks read %v, but others %v: if a branch has moved as they started, start them again, or name a commit", commits, s.Commits)
		}
	}
	return nil
}

// load restores the newest good checkpoint, if there is one, and reads the run's records.
func (r *resumer) load(ctx context.Context) error {
	r.saved = emptyItems()
	state := r.saved.with(r.env)
	if !r.Leads() {
		// These grow with the world size. Rank 0 hands out their parts.
		delete(state, rundir.OutputItem)
		delete(state, rundir.DataItem)
	}
	info, failure := r.store.Load(ctx, state)
	switch {
	case failure == nil:
		r.base, r.local = iterstate.StepID{Step: info.Step, Attempt: info.Attempt}, info.Local
		failure = guard.Refuse(r.output.checkName(*r.saved.output))
	case errors.Is(failure, checkpoint.ErrNotFound):
		r.fresh, failure = true, nil
	case errors.Is(failure, checkpoint.ErrDamaged) && r.FromCursor && r.output.File == nil:
		// The cursor may make up for damaged checkpoints, but it knows only its own rank's output.
		r.saved, r.damage, failure = emptyItems(), failure, nil
	}
	records, err := ranks.Share(ctx, r.peers.group, "identify", failure, func() (records, error) {
		found, err := r.readRecords(ctx)
		if err != nil {
			err = fmt.Errorf("cairn: %w", err)
		}
		return found, err
	})
	if err != nil {
		return err
	}
	r.stop, r.leader, r.data = records.Stop, records.Folder, newRestorer(r.input, r.peers, records.Repairs, r.base)
	if !r.loaded() {
		return nil
	}
	place, err := r.ownPlace(ctx, records.Place)
	if err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	if err := r.data.findChanges(ctx, &place, *r.saved.digest); err != nil {
		return err
	}
	if failure = r.data.restore(place, r.base.Attempt); failure != nil {
		failure = fmt.Errorf("cairn: resuming from step %d: %w", r.base.Step, failure)
	}
	return ranks.Agree(ctx, r.peers.group, "restore the loader", failure)
}

func (r *resumer) loaded() bool { return !r.fresh && r.damage == nil }

// atCheckpoint returns the starting point at the checkpoint, or at step 0.
func (r *resumer) atCheckpoint() startingPoint {
	start := startingPoint{StepID: r.base, newest: -1, output: *r.saved.output, message: "resumed"}
	if r.loaded() {
		start.newest = r.base.Step
	}
	if r.local {
		start.message = "resumed from the local tier"
	}
	return start
}

// fromCheckpoint goes on from the checkpoint, and repeats the steps that were done since.
func (r *resumer) fromCheckpoint(ctx context.Context, attempt int) (startingPoint, error) {
	start := r.atCheckpoint()
	reached, err := r.openJournal(ctx, attempt)
	if err != nil {
		return start, err
	}
	start.repeated = max(reached-start.Step, 0)
	if r.fresh && start.repeated == 0 {
		start.message = starting
	} else if r.fresh {
		start.message = "starting over: no checkpoint had been saved yet"
	}
	return start, r.data.applySkips(ctx)
}

// openJournal returns the last step that earlier attempts did, or unknownStep.
func (r *resumer) openJournal(ctx context.Context, attempt int) (reached int64, err error) {
	if !r.Leads() {
		// The rank may have a folder of its own.
		if err := r.folder.writeIdentity(ctx, r.store, r.leader); err != nil {
			return 0, err
		}
	}
	opts := r.Journal
	opts.Attempt, opts.CompareFrom, opts.CompareContentsFrom = attempt, r.data.acceptedUpTo()+1, r.base.Attempt
	if !r.input.control.Deterministic() {
		opts.CompareFrom = attempt
	}
	if r.fresh {
		opts.CompareContentsFrom = attempt // No checkpoint is left that earlier contents went into.
	}
	return r.journal.open(ctx, opts)
}

// records are those of the run that all ranks need.
type records struct {
	Stop    *rundir.Stop   `json:"stop"`
	Repairs rundir.Repairs `json:"repairs"`
	Folder  rundir.Folder  `json:"folder"` // rank 0's
	// Place is from [resumer.commonPlace].
	Place []byte `json:"place"`
}

// readRecords is rank 0's part of load.
func (r *resumer) readRecords(ctx context.Context) (found records, err error) {
	if err := r.checkFresh(ctx); err != nil {
		return found, err
	}
	if err := r.compareConfig(ctx); err != nil {
		return found, err
	}
	if found.Stop, err = r.readStop(ctx); err != nil {
		return found, err
	}
	if found.Place, err = r.commonPlace(); err != nil {
		return found, err
	}
	found.Folder = r.folder.location()
	if err := r.folder.writeIdentity(ctx, r.store, found.Folder); err != nil {
		return found, err
	}
	found.Repairs, err = readRepairs(ctx, r.input, r.base)
	found.Repairs.Ahead = found.Repairs.AheadOf(r.base) // It grows with the world size.
	return found, err
}

// checkFresh refuses to start over if the store has been emptied under the run. A journal
// gives that away, since it is created only after an attempt has been recorded.
func (r *resumer) checkFresh(ctx context.Context) error {
	if !r.fresh {
		return nil
	}
	attempts, err := r.store.Attempts(ctx)
	if err == nil && len(attempts) == 0 && r.journal.exists() {
		err = fmt.Errorf("%s: %w: the run has a journal, but its attempts and checkpoints are gone; put them back, or use a new folder",
			r.folder.backend, checkpoint.ErrDamaged)
	}
	return err
}

// readStop returns the record of a Run.Stop. It returns nil for one that a rollback has
// abandoned: its attempt came to the checkpoint's step from another checkpoint.
func (r *resumer) readStop(ctx context.Context) (*rundir.Stop, error) {
	stop, err := rundir.Read[rundir.Stop](ctx, r.folder.backend, rundir.StopName)
	if stop == nil || stop.Step != r.base.Step || stop.Attempt <= r.base.Attempt {
		return stop, err
	}
	switch stopper, err := r.store.Attempt(ctx, stop.Attempt); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, checkpoint.ErrDamaged):
		return stop, nil
	case err != nil || stopper.Base != r.base:
		return nil, err
	}
	return stop, nil
}

// isStopped reports whether the run was stopped at its starting point, and has been given
// no further steps since.
func (r *resumer) isStopped(ctx context.Context, start startingPoint) bool {
	switch stop := r.stop; {
	case stop == nil || stop.Step != start.Step || stop.Attempt < start.Attempt:
		return false
	case !r.alone() && start.newest != start.Step:
		return false // Only a checkpoint shows that all ranks got here.
	case r.MaxSteps > stop.MaxSteps || r.MaxSteps == 0 && stop.MaxSteps != 0:
		return false
	}
	r.Log.InfoContext(ctx, "the run was stopped here; to go on, raise MaxSteps or remove "+rundir.StopName, "step", start.Step)
	return true
}

// sameBatchesIn returns the recent attempts that had, after the checkpoint, the batches
// that this attempt is about to have. It is nil if no step is repeated.
func (r *resumer) sameBatchesIn(past []pastAttempt) map[int]bool {
	if r.FromCursor {
		return nil
	}
	same := make(map[int]bool)
	for _, p := range past {
		if p.number == r.base.Attempt || p.number > r.base.Attempt && p.Base == r.base {
			same[p.number] = !r.data.repairedAfter(p.number) && p.World == r.World &&
				p.progress != nil && cmp.Or(p.progress.Batching, r.saved.data.Batching) == r.data.initial.Batching
		}
	}
	return same
}
