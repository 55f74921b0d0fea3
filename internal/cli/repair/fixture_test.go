package repair

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// A job trains on consecutive numbers, unshuffled, so that a sample shows its position. Its
// model is the list of samples that it has seen. It saves every second step.
type job struct {
	t      *testing.T
	dir    string
	first  int // sample
	size   int // of an epoch
	batch  int
	resume cairn.ResumeMode
}

// newJob returns a job in which step n has the samples 2n-2 and 2n-1.
func newJob(t *testing.T) *job {
	t.Parallel()
	return &job{t: t, dir: filepath.Join(t.TempDir(), "run"), size: 100, batch: 2}
}

var errCrash = errors.New("crashed on purpose")

// attempt trains up to a step, and returns the model. With crash, it fails in the next step
// instead of ending, and so does not save.
func (j *job) attempt(until int64, crash bool) (seen []int, err error) {
	ctx, opts := j.t.Context(), cairn.Options{SaveEvery: 2, Keep: checkpoint.KeepAll, Resume: j.resume, Logger: testutil.Quiet}
	if !crash {
		opts.MaxSteps = until
	}
	run, err := cairn.Open(ctx, j.dir, opts)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	if j.resume != cairn.FromCursor {
		run.Track("seen", checkpoint.JSON(&seen))
	}
	data, err := loader.New(loader.FromSlice(numbers(j.first, j.first+j.size)).Repeat(loader.Forever), loader.Options{Batch: j.batch})
	if err != nil {
		return nil, err
	}
	defer data.Close()
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return nil, err
		}
		if b.Step > until {
			return seen, errCrash
		}
		seen = append(seen, b.Data...)
	}
	return seen, nil
}

// trainTo returns the model. Under FromCursor, that holds only this attempt's samples.
func (j *job) trainTo(step int64) []int {
	j.t.Helper()
	seen, err := j.attempt(step, false)
	testutil.Must(j.t, err)
	return seen
}

func (j *job) crashAfter(step int64) {
	j.t.Helper()
	_, err := j.attempt(step, true)
	testutil.WantIs(j.t, err, errCrash)
}

// repair calls f with the run locked, as a command does.
func (j *job) repair(f func(*Run)) {
	j.t.Helper()
	run, err := Open(j.t.Context(), j.dir, testutil.Unheard)
	testutil.Must(j.t, err)
	f(run)
	testutil.Must(j.t, run.Close())
}

func (j *job) rollBack(step int64) (result Rollback, err error) {
	j.repair(func(r *Run) { result, err = r.RollBack(j.t.Context(), step) })
	return result, err
}

func (j *job) undo() (result Rollback, err error) {
	j.repair(func(r *Run) { result, err = r.UndoRollback(j.t.Context()) })
	return result, err
}

func (j *job) skip(first, last int64) (result Skipped, err error) {
	j.repair(func(r *Run) { result, err = r.Skip(j.t.Context(), Span{First: first, Last: last}) })
	return result, err
}

func (j *job) skipSample(s iterstate.Sample) (err error) {
	j.repair(func(r *Run) { err = r.SkipSamples(j.t.Context(), []iterstate.Sample{s}) })
	return err
}

func (j *job) cancelSkips() (cancelled []string, err error) {
	j.repair(func(r *Run) { cancelled, err = r.CancelSkips(j.t.Context()) })
	return cancelled, err
}

func (j *job) accept(fromStart bool) (result Acceptance, err error) {
	j.repair(func(r *Run) { result, err = r.Accept(j.t.Context(), fromStart, false) })
	return result, err
}

func (j *job) cancelAccept() (err error) {
	j.repair(func(r *Run) { err = r.CancelAccept(j.t.Context()) })
	return err
}

// numbers returns those from first up to end, which is not included.
func numbers(first, end int) (all []int) {
	for n := first; n < end; n++ {
		all = append(all, n)
	}
	return all
}
