// Package repair gives a run that is not live its orders for the launches to come.
// Each is durable when its function returns, and none starts anything.
package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

// A Run is one that is held for repair: no job can start on its folder.
type Run struct {
	*inspect.Run
	store  storage.Backend
	locks  []io.Closer
	cursor bool // it resumes FromCursor
	survey *catalog.Survey
	orders rundir.Repairs
}

// Open refuses a run that is live.
func Open(ctx context.Context, path string) (_ *Run, err error) {
	run, err := inspect.OpenRun(ctx, path)
	if err != nil {
		return nil, err
	}
	if err := run.CheckOwner(ctx); err != nil {
		return nil, err
	}
	r := &Run{Run: run, store: run.Store()}
	if err := r.hold(ctx, path); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Run) hold(ctx context.Context, path string) (err error) {
	if !strings.Contains(path, "://") {
		others, _ := fs.Glob(os.DirFS(path), "job.*.lock")
		for _, name := range append([]string{rundir.SupervisorLock, rundir.JobLock(0)}, others...) {
			lock, err := rundir.Acquire(ctx, path, name)
			if err != nil {
				return fmt.Errorf("a live run cannot be repaired: %w", err)
			}
			r.locks = append(r.locks, lock)
		}
	}
	if r.survey, err = catalog.Scan(ctx, r.store); err != nil {
		return err
	}
	if err := r.checkQuiet(ctx); err != nil {
		return err
	}
	id, err := rundir.Read[rundir.Identity](ctx, r.store, rundir.IdentityName)
	if err != nil {
		return err
	}
	r.cursor = id != nil && id.Resume == cairn.FromCursor.String()
	r.orders, err = rundir.ReadRepairs(ctx, r.store)
	return err
}

// quietAfter is three times the interval at which a job stores its progress.
const quietAfter = 30 * time.Second

// checkQuiet looks for a job that no lock shows: one whose rank 0 has its folder
// on another machine.
func (r *Run) checkQuiet(ctx context.Context) error {
	if r.locks != nil && slices.Contains(rundir.JournalRanks(r.String()), 0) {
		return nil
	}
	attempt := r.survey.LastAttempt
	end, _ := rundir.Read[rundir.End](ctx, r.store, rundir.EndName(attempt))
	progress, _ := rundir.Read[rundir.Progress](ctx, r.store, rundir.ProgressName(attempt))
	if end == nil && progress != nil && time.Since(progress.Time) < quietAfter {
		return fmt.Errorf("a live run cannot be repaired: %s was at step %d only %v ago: stop its job, and wait for %v",
			r, progress.Step, time.Since(progress.Time).Round(time.Second), quietAfter)
	}
	return nil
}

// Close lets jobs start again.
func (r *Run) Close() (err error) {
	for _, lock := range r.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

func (r *Run) writeOrders(ctx context.Context) error {
	return rundir.Write(ctx, r.store, rundir.RepairsName, r.orders)
}

// counts reports whether a launch could go on from a cursor.
func (r *Run) counts(m journal.Mark) bool {
	return r.orders.Counts(m.StepID(), iterstate.StepID(r.survey.Head()))
}

// widestWorld returns how many ranks may have a cursor that counts. The last launch
// may have had fewer, and died before it took a step.
func (r *Run) widestWorld() int {
	world := r.survey.Newest.World
	for _, rank := range rundir.JournalRanks(r.String()) {
		if mark, err := journal.ReadCursor(rundir.JournalDir(r.String(), rank)); err == nil && r.counts(mark) {
			world = max(world, rank+1)
		}
	}
	return world
}

// dropCursors has a run under FromCursor go on from a checkpoint, once the orders
// are written.
func (r *Run) dropCursors() { r.orders.CursorsFrom, r.orders.Ahead = r.survey.LastAttempt+1, nil }
