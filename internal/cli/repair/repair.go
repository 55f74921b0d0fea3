// Package repair rolls a run back, skips steps or samples, and accepts changed data. A
// repair is stored for the next attempt, and starts nothing. It is durable when its
// function returns.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

// ErrLive is wrapped by the error about a run whose job or supervisor is running.
var ErrLive = errors.New("a live run cannot be repaired")

// A Run is locked for repair: no job can start in its folder until it is closed.
type Run struct {
	*inspect.Run
	store    storage.Backend
	locks    rundir.Locks
	byCursor bool // the run resumes FromCursor
	listing  *catalog.Listing
	repairs  rundir.Repairs
}

// Open refuses a run that is live. say is told of a wait for the locks of a dead machine.
func Open(ctx context.Context, path string, say func(string)) (*Run, error) {
	run, err := inspect.OpenRun(ctx, path)
	if err != nil {
		return nil, err
	}
	if err := run.CheckOwner(ctx); err != nil {
		return nil, err
	}
	r := &Run{Run: run, store: run.Store()}
	err = r.lock(ctx, say)
	if err == nil {
		err = r.read(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// lock takes every lock that a job or a supervisor could hold. A URL has none.
func (r *Run) lock(ctx context.Context, say func(string)) (err error) {
	dir := r.String()
	if storage.IsURL(dir) {
		return nil
	}
	names := append([]string{rundir.SupervisorLock, rundir.JobLock(0)}, rundir.JobLocks(dir)...)
	r.locks, err = rundir.AcquireAll(ctx, dir, slices.Compact(names), say)
	if _, inUse := errors.AsType[*rundir.InUseError](err); inUse {
		return fmt.Errorf("%w: %w", ErrLive, err)
	}
	return err
}

func (r *Run) read(ctx context.Context) (err error) {
	if r.listing, err = catalog.Scan(ctx, r.store); err != nil {
		return err
	}
	if err := r.checkNoRemoteJob(ctx); err != nil {
		return err
	}
	id, err := rundir.Read[rundir.Identity](ctx, r.store, rundir.IdentityName)
	if err != nil {
		return err
	}
	r.byCursor = id.FromCursor()
	r.repairs, err = rundir.ReadRepairs(ctx, r.store)
	return err
}

// remoteJobTimeout is three times the interval at which a job stores its progress.
const remoteJobTimeout = 30 * time.Second

// checkNoRemoteJob looks for a job that no lock shows, because its rank 0 has its
// folder on another machine.
func (r *Run) checkNoRemoteJob(ctx context.Context) error {
	if r.locks != nil && slices.Contains(rundir.JournalRanks(r.String()), 0) {
		return nil
	}
	attempt := r.listing.LastAttempt
	end, _ := rundir.Read[rundir.End](ctx, r.store, rundir.EndName(attempt))
	progress, _ := rundir.Read[rundir.Progress](ctx, r.store, rundir.ProgressName(attempt))
	// A preemption records its end first, and may then promote for minutes.
	if progress != nil && (end == nil || len(progress.Local) > 0) && time.Since(progress.Time) < remoteJobTimeout {
		return fmt.Errorf("%w: %s was at step %d only %v ago: stop its job, and wait for %v",
			ErrLive, r, progress.Step, time.Since(progress.Time).Round(time.Second), remoteJobTimeout)
	}
	return nil
}

// Close lets jobs start again.
func (r *Run) Close() error { return r.locks.Close() }

func (r *Run) writeRepairs(ctx context.Context) error {
	if err := r.locks.Err(); err != nil {
		return err
	}
	return rundir.Write(ctx, r.store, rundir.RepairsName, r.repairs)
}

// usable reports whether an attempt could resume from a cursor.
func (r *Run) usable(m journal.Mark) bool {
	return r.repairs.Counts(m.StepID(), r.listing.Head().StepID())
}

// largestWorld returns how many ranks may have a usable cursor. The last attempt
// may have had fewer, and died before it took a step.
func (r *Run) largestWorld() int {
	world := r.listing.Newest.World
	for rank, mark := range inspect.ReadCursors(r.String()) {
		if r.usable(mark) {
			world = max(world, rank+1)
		}
	}
	return world
}

// dropTier makes the next attempt resume from the store's newest checkpoint.
func (r *Run) dropTier(ctx context.Context) error {
	if err := r.locks.Err(); err != nil {
		return err
	}
	r.listing.Newest.Tier = ""
	return r.listing.Newest.Update(ctx, r.store)
}

// dropCursors makes a run under FromCursor resume from a checkpoint, once the repairs
// are written.
func (r *Run) dropCursors() { r.repairs.CursorsFrom, r.repairs.Ahead = r.listing.LastAttempt+1, nil }
