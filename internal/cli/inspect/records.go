package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// records are the small files that tell a run's story. One that is damaged is left
// out with a warning, so that the rest can still be told.
type records struct {
	identity *rundir.Identity
	orders   *rundir.Repairs
	attempts []*attemptRecords // oldest first
	launches []*rundir.Launch

	mu       sync.Mutex
	warnings []string
}

// attemptRecords are those of one attempt. All but its own may be nil.
type attemptRecords struct {
	catalog.Attempt
	progress *rundir.Progress
	end      *rundir.End
	launch   *rundir.Launch
}

func (a *attemptRecords) isRollback() bool { return len(a.Rollback) > 0 }

// left returns the checkpoint that a rollback went back from, or the zero ID.
func (a *attemptRecords) left() catalog.ID {
	if !a.isRollback() {
		return catalog.ID{}
	}
	return a.Rollback[len(a.Rollback)-1]
}

// complete reports whether the attempt left nothing to do.
func (a *attemptRecords) complete() bool { return a.end != nil && a.end.Outcome.Complete() }

// commandFailed reports whether a supervisor saw the command end without success.
func (a *attemptRecords) commandFailed() bool {
	return a.launch != nil && a.launch.Cause != "" && !a.launch.Succeeded()
}

// preempted reports whether the attempt got a signal and saved.
func (a *attemptRecords) preempted() bool {
	if a.end != nil {
		return a.end.Outcome == rundir.Preempted
	}
	return a.launch != nil && a.launch.Cause == rundir.Preemption && !a.launch.Unsaved
}

// settled reports whether the attempt ended between two steps, and saved.
func (a *attemptRecords) settled() bool {
	return a.complete() || a.end != nil && a.end.Outcome == rundir.Preempted
}

// byCursor is the resume mode of that name.
const byCursor = "FromCursor"

// byCursor reports whether the run resumes after its last step, not its last checkpoint.
func (recs *records) byCursor() bool {
	return recs.identity != nil && recs.identity.Resume == byCursor
}

// cursorsDropped reports whether an order has the next launch go on from the
// checkpoint all the same.
func (recs *records) cursorsDropped() bool {
	return recs.orders != nil && !slices.ContainsFunc(recs.attempts, func(a *attemptRecords) bool {
		return a.Number >= recs.orders.CursorsFrom && !a.isRollback()
	})
}

func (r *Run) readRecords(ctx context.Context) (*records, error) {
	recs, home := new(records), cmp.Or(r.local, r.store)
	numbers, err := catalog.Attempts(ctx, r.store)
	if err != nil {
		return nil, err
	}
	recs.attempts, err = readEach(ctx, numbers, func(ctx context.Context, n int) (*attemptRecords, error) {
		record, err := catalog.ReadAttempt(ctx, r.store, n)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s/%s: %w: the file is missing", r.store, catalog.AttemptPath(n), catalog.ErrDamaged)
		}
		if err != nil {
			return nil, recs.tolerate(err)
		}
		a := &attemptRecords{Attempt: record}
		// The end comes first, so that the progress is not older.
		return a, cmp.Or(load(ctx, recs, r.store, rundir.EndName(n), &a.end), load(ctx, recs, r.store, rundir.ProgressName(n), &a.progress))
	})
	if err != nil {
		return nil, err
	}
	names, err := launchNames(ctx, home)
	if err != nil {
		return nil, err
	}
	recs.launches, err = readEach(ctx, names, func(ctx context.Context, name string) (l *rundir.Launch, err error) {
		err = load(ctx, recs, home, name, &l)
		return l, err
	})
	err = cmp.Or(err, load(ctx, recs, r.store, rundir.IdentityName, &recs.identity), load(ctx, recs, r.store, rundir.RepairsName, &recs.orders))
	recs.attempts, recs.launches = withoutNil(recs.attempts), withoutNil(recs.launches)
	slices.Sort(recs.warnings)
	return recs, err
}

func load[T rundir.Record](ctx context.Context, recs *records, b storage.Backend, name string, into **T) (err error) {
	*into, err = rundir.Read[T](ctx, b, name)
	return recs.tolerate(err)
}

// tolerate turns damage into a warning.
func (recs *records) tolerate(err error) error {
	if !errors.Is(err, catalog.ErrDamaged) {
		return err
	}
	recs.mu.Lock()
	defer recs.mu.Unlock()
	recs.warnings = append(recs.warnings, err.Error())
	return nil
}

func withoutNil[T any](s []*T) []*T { return slices.DeleteFunc(s, func(p *T) bool { return p == nil }) }

// pairLaunches gives attempts their launches. The newest may not name its attempt
// yet. While its supervisor lives, that is the first to begin after it.
func (recs *records) pairLaunches(supervised bool) {
	for i, l := range recs.launches {
		at := slices.IndexFunc(recs.attempts, func(a *attemptRecords) bool {
			if l.Attempt != 0 || !l.Ended.IsZero() {
				return a.Number == l.Attempt
			}
			return supervised && i == len(recs.launches)-1 && !a.isRollback() && !a.Started.Before(l.Started)
		})
		if at >= 0 {
			recs.attempts[at].launch = l
		}
	}
}
