package supervise

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

// storeTimeout bounds a look at the checkpoints, which may be remote.
const storeTimeout = 20 * time.Second

// cursors holds the mark of each rank that has a readable one.
type cursors map[int]journal.Mark

func readCursors(dir string) cursors {
	marks := make(cursors)
	for _, rank := range rundir.JournalRanks(dir) {
		if mark, err := journal.ReadCursor(rundir.JournalDir(dir, rank)); err == nil {
			marks[rank] = mark
		}
	}
	return marks
}

// A reach is how far a run has come.
type reach struct {
	consumed int64 // the sum of all ranks' steps, since they need not keep pace
	saved    int64
}

// extend raises r to cover other, and reports whether that was needed.
func (r *reach) extend(other reach) bool {
	was := *r
	*r = reach{max(r.consumed, other.consumed), max(r.saved, other.saved)}
	return *r != was
}

// progress is what a run's files say of it. What cannot be read counts as zero:
// the job itself reports such faults better.
type progress struct {
	reach
	cursors    cursors
	fromCursor bool
	base       int64      // the step that a launch would go on from
	attempt    int        // the newest
	ready      bool       // it has restored its state, and could train
	reported   int64      // the last step that it has stored in its progress
	end        rundir.End // of that attempt
	store      storage.Backend
}

func (s *supervisor) progress(ctx context.Context) progress {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	p := progress{cursors: readCursors(s.dir), store: s.local}
	if run, err := inspect.OpenRun(ctx, s.dir); err == nil {
		p.store = run.Store()
	}
	if survey, err := catalog.Scan(ctx, p.store); err == nil {
		p.saved, p.attempt = survey.Head().Step, survey.LastAttempt
	}
	id, _ := rundir.Read[rundir.Identity](ctx, s.local, rundir.IdentityName)
	p.fromCursor, p.base = id != nil && id.Resume == cairn.FromCursor.String(), p.saved
	for _, mark := range p.cursors {
		p.consumed, p.attempt = p.consumed+mark.Step, max(p.attempt, mark.Attempt)
		if p.fromCursor {
			p.base = max(p.base, mark.Step)
		}
	}
	if stored, _ := rundir.Read[rundir.Progress](ctx, p.store, rundir.ProgressName(p.attempt)); stored != nil {
		p.ready, p.reported = true, stored.Step
	}
	if end, _ := rundir.Read[rundir.End](ctx, p.store, rundir.EndName(p.attempt)); end != nil {
		p.end = *end
	}
	return p
}

// finished reports whether the recorded command has nothing left to do, and the
// last step if so. In doubt it says no, since a finished run trains nothing.
func (s *supervisor) finished(ctx context.Context) (step int64, finished bool) {
	// A command may have work after its last step, such as an export.
	last, _ := rundir.Read[rundir.Launch](ctx, s.local, rundir.LaunchName(s.lastLaunch(ctx)))
	if last == nil || !last.Succeeded() {
		return 0, false
	}
	p := s.progress(ctx)
	orders, err := rundir.Read[rundir.Repairs](ctx, p.store, rundir.RepairsName)
	if err != nil || orders != nil && orders.Accept != nil && orders.Accept.After >= p.attempt || p.saved < p.end.Step {
		return 0, false
	}
	if p.end.Outcome == rundir.Stopped {
		stop, _ := rundir.Read[rundir.Stop](ctx, p.store, rundir.StopName)
		return p.end.Step, stop != nil
	}
	return p.end.Step, p.end.Outcome == rundir.Finished
}

// lastLaunch returns the highest number that has a record or a log.
func (s *supervisor) lastLaunch(ctx context.Context) (last int) {
	entries, _ := s.local.List(ctx, rundir.LaunchesDir)
	for _, e := range entries {
		digits, _, _ := strings.Cut(e.Name, ".")
		if number, err := strconv.Atoi(digits); err == nil {
			last = max(last, number)
		}
	}
	return last
}
