package inspect

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

var everything = Choice{Step: AnyStep, Rank: AnyRank}

func openRun(t testing.TB, dir string) *Run {
	t.Helper()
	run, err := OpenRun(t.Context(), dir)
	testutil.Must(t, err)
	return run
}

func statusOf(t testing.TB, dir string) *Status {
	t.Helper()
	s, err := openRun(t, dir).Status(t.Context())
	testutil.Must(t, err)
	return s
}

// A forged run has records of chosen times, in seconds from its beginning.
type forged struct {
	t     testing.TB
	dir   string
	store storage.Backend
	zero  time.Time
}

// forge makes a run that began so many seconds ago.
func forge(t testing.TB, age int, resume string) *forged {
	f := &forged{t: t, dir: t.TempDir(), zero: time.Now().Add(-time.Duration(age) * time.Second).UTC()}
	var err error
	f.store, err = storage.Dir(f.dir)
	testutil.Must(t, err)
	put(f, rundir.IdentityName, rundir.Identity{ID: "id", Resume: resume})
	return f
}

func (f *forged) at(second int) time.Time { return f.zero.Add(time.Duration(second) * time.Second) }

func put[T rundir.Record](f *forged, name string, record T) {
	testutil.Must(f.t, rundir.Write(f.t.Context(), f.store, name, record))
}

func (f *forged) attempt(n, started int, inherits ...catalog.ID) {
	testutil.Must(f.t, catalog.Attempt{Number: n, Started: f.at(started), World: 1, Inherits: inherits}.Claim(f.t.Context(), f.store))
}

func (f *forged) rollback(n, at int, from, to catalog.ID) {
	record := catalog.Attempt{Number: n, Started: f.at(at), World: 1, Inherits: []catalog.ID{to}, Rollback: []catalog.ID{from}}
	testutil.Must(f.t, record.Claim(f.t.Context(), f.store))
}

// train records that an attempt did its steps between two times.
func (f *forged) train(n int, from, to int64, began, until int) rundir.Progress {
	p := rundir.Progress{Began: f.at(began), From: from, Step: to, Batches: to, StepTime: f.at(until), Time: f.at(until)}
	put(f, rundir.ProgressName(n), p)
	return p
}

func (f *forged) end(n int, outcome rundir.Outcome, step int64, at int) {
	put(f, rundir.EndName(n), rundir.End{Outcome: outcome, Step: step, Time: f.at(at)})
}

func (f *forged) save(step int64, attempt, at int) catalog.ID {
	m := catalog.Manifest{StepID: iterstate.StepID{Step: step, Attempt: attempt}, World: 1, Created: f.at(at)}
	testutil.Must(f.t, m.Commit(f.t.Context(), f.store))
	return m.ID()
}

func (f *forged) lock(name string) *rundir.Lock {
	lock, err := rundir.Acquire(f.t.Context(), f.dir, name, testutil.Unheard)
	testutil.Must(f.t, err)
	f.t.Cleanup(func() { _ = lock.Close() })
	return lock
}

func (f *forged) want(state State, reason string) *Status {
	f.t.Helper()
	s := statusOf(f.t, f.dir)
	testutil.Equal(f.t, s.State, state)
	testutil.WantText(f.t, s.Reason, reason)
	return s
}

// count returns the numbers below n.
func count(n int) loader.Source[int] {
	rows := make([]int, n)
	for i := range rows {
		rows[i] = i
	}
	return loader.FromSlice(rows)
}
