package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// records are a run's small JSON files. A damaged record is left out with a warning, so
// that the others can still be shown.
type records struct {
	identity *rundir.Identity
	repairs  *rundir.Repairs
	stop     *rundir.Stop
	attempts []*attemptRecords // oldest first
	starts   []*rundir.Start   // oldest first

	mu       sync.Mutex
	warnings []string
}

// attemptRecords are the records of one attempt. The pointers may be nil.
type attemptRecords struct {
	catalog.Attempt
	progress *rundir.Progress
	end      *rundir.End
	start    *rundir.Start
	config   *rundir.Config
}

func (a *attemptRecords) isRollback() bool { return len(a.Rollback) > 0 }

// rolledBackFrom returns the newest checkpoint before a rollback, or else the zero ID.
func (a *attemptRecords) rolledBackFrom() catalog.ID {
	if !a.isRollback() {
		return catalog.ID{}
	}
	return a.Rollback[len(a.Rollback)-1]
}

// complete reports whether the attempt left no step to do.
func (a *attemptRecords) complete() bool { return a.end != nil && a.end.Outcome.Complete() }

// commandFailed reports whether a supervisor saw the command end without success.
func (a *attemptRecords) commandFailed() bool {
	return a.start != nil && a.start.Cause != "" && !a.start.Succeeded()
}

// preempted reports whether the attempt got a signal and saved.
func (a *attemptRecords) preempted() bool {
	if a.end != nil {
		return a.end.Outcome == rundir.Preempted
	}
	return a.start != nil && a.start.Preempted()
}

// endedCleanly reports whether the attempt recorded that it ended between two steps, and saved.
func (a *attemptRecords) endedCleanly() bool { return a.complete() || a.end != nil && a.preempted() }

// newestAttempt returns nil if the run has no attempt.
func (recs *records) newestAttempt() *attemptRecords { return last(recs.attempts) }

// cursorsDropped reports whether a repair makes the next attempt resume from the
// checkpoint, although the run resumes from its cursors.
func (recs *records) cursorsDropped() bool {
	return recs.repairs != nil && !slices.ContainsFunc(recs.attempts, func(a *attemptRecords) bool {
		return a.Number >= recs.repairs.CursorsFrom && a.Trains()
	})
}

// A depth is how many of the newest attempts and starts to read.
type depth int

const (
	newestOnly  depth = 1
	everyRecord depth = math.MaxInt
)

func (d depth) of(numbers []int) []int { return numbers[max(len(numbers)-int(d), 0):] }

// readRecords returns what it could read even with an error.
func (r *Run) readRecords(ctx context.Context, d depth) (*records, error) {
	recs := new(records)
	err := cmp.Or(
		recs.readAttempts(ctx, r.store, d),
		recs.readStarts(ctx, r.Home(), d),
		load(ctx, recs, r.store, rundir.IdentityName, &recs.identity),
		load(ctx, recs, r.store, rundir.RepairsName, &recs.repairs),
		load(ctx, recs, r.store, rundir.StopName, &recs.stop),
	)
	slices.Sort(recs.warnings)
	return recs, err
}

func (recs *records) readAttempts(ctx context.Context, store storage.Backend, d depth) error {
	numbers, err := catalog.Attempts(ctx, store)
	if err != nil {
		return err
	}
	attempts, err := readEach(ctx, d.of(numbers), func(ctx context.Context, n int) (*attemptRecords, error) {
		record, err := catalog.ReadAttempt(ctx, store, n)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s/%s: %w: the file is missing", store, catalog.AttemptPath(n), catalog.ErrDamaged)
		}
		if err != nil {
			return nil, recs.tolerate(err)
		}
		a := &attemptRecords{Attempt: record}
		// The end is read first, so that the progress is never older than the end.
		return a, cmp.Or(
			load(ctx, recs, store, rundir.EndName(n), &a.end),
			load(ctx, recs, store, rundir.ProgressName(n), &a.progress),
			load(ctx, recs, store, rundir.ConfigName(n), &a.config),
		)
	})
	recs.attempts = withoutNil(attempts)
	return err
}

func (recs *records) readStarts(ctx context.Context, home storage.Backend, d depth) error {
	numbers, err := rundir.Starts(ctx, home)
	if err != nil {
		return err
	}
	starts, err := readEach(ctx, d.of(numbers), func(ctx context.Context, n int) (*rundir.Start, error) {
		start, err := rundir.Read[rundir.Start](ctx, home, rundir.StartName(n))
		return start, recs.tolerate(err)
	})
	recs.starts = withoutNil(starts)
	return err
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

// pairStarts gives each attempt its start. The newest start may not name its attempt
// yet. While its supervisor lives, its attempt is the first that began after it.
func (recs *records) pairStarts(supervised bool) {
	for _, start := range recs.starts {
		at := slices.IndexFunc(recs.attempts, func(a *attemptRecords) bool {
			if start.Attempt != 0 || !start.Ended.IsZero() {
				return a.Number == start.Attempt
			}
			return supervised && start == last(recs.starts) && a.Trains() && !a.Started.Before(start.Started)
		})
		if at >= 0 {
			recs.attempts[at].start = start
		}
	}
}

func withoutNil[T any](s []*T) []*T { return slices.DeleteFunc(s, func(p *T) bool { return p == nil }) }

// last returns the zero value for an empty slice.
func last[T any](s []T) (element T) {
	if len(s) > 0 {
		element = s[len(s)-1]
	}
	return element
}
