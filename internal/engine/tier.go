package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// openTier returns the run's folder within dir. It is named for the store, so that
// several runs can share dir, and a copy of a run does not find the original's checkpoints.
func (f *folder) openTier(dir string) (storage.Backend, error) {
	if storage.IsURL(dir) {
		return nil, errors.New("Options.LocalTier is a URL, but must be a folder on this machine")
	}
	store := f.backend.String()
	dir = filepath.Join(dir, fmt.Sprintf("%.64s-%016x", path.Base(store), xxh3.HashString(store)))
	if !f.onOS() {
		return storage.FromAfero(f.disk, dir), nil
	}
	// A RAM disk is open to all users, whoever may read the store. Other faults show at the first save.
	if os.MkdirAll(dir, 0o777) == nil {
		if err := os.Chmod(dir, 0o700); errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("the local tier's folder belongs to another user: %w", err)
		}
	}
	return storage.Dir(dir)
}

func (e *env) hasTier() bool { return e.Store.LocalTier != nil }

// unpromoted is for cairn status, which cannot see the tier.
func (e *env) unpromoted() (local []rundir.LocalCheckpoint) {
	for _, c := range e.store.Unpromoted() {
		local = append(local, rundir.LocalCheckpoint{StepID: iterstate.StepID{Step: c.Step, Attempt: c.Attempt}, Created: c.Created})
	}
	return local
}

// promoteLast brings the save that ends the attempt to the durable store.
//
// A preemption may be killed before that is done. It is saved all the same, for a restart on
// these machines, so it records its outcome first and does not fail for the store.
func (a *Attempt) promoteLast(ctx context.Context, last boundary) error {
	if !a.hasTier() {
		return nil
	}
	preempted := a.outcome() == rundir.Preempted
	if preempted && a.Leads() {
		_ = a.status.storeProgress(ctx)
		_ = rundir.Write(ctx, a.folder.backend, rundir.EndName(a.number), rundir.End{Outcome: rundir.Preempted, Step: a.Step(), Time: time.Now().UTC()})
	}
	err := a.saver.retry(ctx, func() error { return a.store.Promote(ctx) })
	switch {
	case errors.Is(err, checkpoint.ErrDamaged):
		if err := a.saver.retry(ctx, func() error { return a.saver.save(ctx, last, false, false) }); err != nil {
			return err
		}
	case err != nil && preempted:
		a.Log.WarnContext(ctx, "the last checkpoint could not be promoted, so it is lost with any of these machines", "error", err)
		return nil
	case err != nil:
		return err
	}
	a.saver.endOutage(ctx)
	if preempted {
		return nil
	}
	if err := a.store.EmptyTier(ctx); err != nil {
		a.Log.WarnContext(ctx, "cannot empty the local tier", "error", err)
	}
	return nil
}

// promoteOnClose is for a program that has left its loop, and may never be started again.
// One that has panicked will be, and the sooner the better.
func (a *Attempt) promoteOnClose() error {
	if !a.hasTier() || a.number == 0 || a.panicked || a.abandoned.Load() || a.folder.backend.Down() != nil {
		return nil
	}
	ctx, done := a.signals.shield(context.Background())
	defer done()
	defer a.saver.blockTrainer()()
	return a.store.Promote(ctx)
}
