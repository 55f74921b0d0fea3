package e2e_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/repair"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/loader"
)

func onRealDisk(t *testing.T, opts cairn.Options) job {
	j := newJob(nil, opts)
	j.dir = filepath.Join(t.TempDir(), "run")
	return j
}

func (j job) mapped(f func(int64) int64) job {
	j.src = loader.Map(j.src, func(_ loader.Sample, id int64) (int64, error) { return f(id), nil })
	return j
}

func times(n int64) func(int64) int64 { return func(id int64) int64 { return n * id } }

func (j job) acceptChange(t *testing.T, fromStart bool) {
	t.Helper()
	run, err := repair.Open(t.Context(), j.dir, testutil.Unheard)
	testutil.Must(t, err)
	_, err = run.Accept(t.Context(), fromStart, false)
	testutil.Must(t, errors.Join(err, run.Close()))
}

func TestAChangedFunctionIsRefusedUntilItIsAccepted(t *testing.T) {
	testutil.Slow(t)
	preempt := func(*cairn.Run) error { return raise(syscall.SIGTERM) }
	for _, mode := range modes {
		for _, stream := range []bool{false, true} {
			for _, killed := range []bool{false, true} {
				j := onRealDisk(t, cairn.Options{Resume: mode, SaveEvery: 10, MaxSteps: 70})
				j.load = loader.Options{Batch: 4}
				if stream {
					j.src = j.src.Filter(func(id int64) bool { return id%7 != 0 })
				}
				next := int64(59)
				if killed {
					j.mapped(times(1)).breakingAt(58).want(t, 1, 58, errBreak)
					next = map[cairn.ResumeMode]int64{cairn.FromCheckpoint: 51, cairn.FromCursor: 58}[mode]
				} else {
					j.mapped(times(1)).at(58, preempt).want(t, 1, 58, cairn.ErrPreempted)
				}

				j.load.Batch = 6
				changed := j.mapped(times(3))
				changed.wantRefusal(t, "a function of the pipeline has changed", "cairn accept "+j.dir, "Nondeterministic")
				changed.acceptChange(t, false)
				changed.breakingAt(next+1).want(t, next, next+1, errBreak)
				testutil.Must(t, changed.launch(t.Context()).err)
				j.opts.MaxSteps = 71
				j.mapped(times(5)).wantRefusal(t, "has changed")
				j.mapped(times(3)).want(t, 71, 71, nil)
			}
		}
	}
}

func TestACursorIsCheckedBeforeItsFirstCheckpoint(t *testing.T) {
	j := onRealDisk(t, cairn.Options{Resume: cairn.FromCursor, MaxSteps: 10})
	j.src, j.load = loader.From(numbers(100)), loader.Options{Batch: 4}
	// The job ends while it loads a batch, so none is repeated.
	first := j
	first.src = loader.Map(j.src, func(_ loader.Sample, id int64) (int64, error) {
		if id == 20 {
			return 0, errBreak
		}
		return id, nil
	})
	first.want(t, 1, 5, errBreak)
	changed := j.mapped(times(3))
	changed.wantRefusal(t, "has changed")
	changed.acceptChange(t, false)
	changed.breakingAt(8).want(t, 6, 8, errBreak)
	j.mapped(times(5)).wantRefusal(t, "has changed")
	changed.want(t, 8, 10, nil)
}

func TestAChangeInFewSamplesShowsInTheRepeatedSteps(t *testing.T) {
	j := onRealDisk(t, cairn.Options{SaveEvery: 10, MaxSteps: 20})
	j.src, j.load = loader.From(numbers(100)), loader.Options{Batch: 4}
	j.mapped(times(1)).breakingAt(18).want(t, 1, 18, errBreak)
	changed := j.mapped(func(id int64) int64 { return min(id, 50) })
	testutil.WantError(t, changed.want(t, 11, 12, journal.ErrDiverged).err, "sample 51 at position 51 had another content", "cairn accept")
	changed.acceptChange(t, false)
	changed.want(t, 11, 20, nil)
}

func TestAChangedFilterIsRefusedAndCanStartTheDataAnew(t *testing.T) {
	j := onRealDisk(t, cairn.Options{MaxSteps: 5})
	j.load = loader.Options{Batch: 2, Lanes: 1}
	keeping := func(n int64) loader.Source[int64] {
		return loader.From(numbers(100)).Filter(func(id int64) bool { return id%n == 0 })
	}
	j.src = keeping(2)
	j.want(t, 1, 5, nil)
	j.src, j.opts.MaxSteps = keeping(3), 6
	j.wantRefusal(t, "has changed")
	j.acceptChange(t, true)
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
		testutil.Equal(t, b.Data, []int64{0, 3})
		return nil
	}
	j.want(t, 6, 6, nil)
}

func TestAChangedCollationIsRefused(t *testing.T) {
	dir := t.TempDir()
	train := func(scale float32, steps int64) error {
		run, err := cairn.Open(t.Context(), dir, cairn.Options{MaxSteps: steps, Logger: testutil.Quiet})
		testutil.Must(t, err)
		defer run.Close()
		run.Track("x", checkpoint.JSON(new(int)))
		data, err := loader.NewCollated(loader.FromSlice([]float32{1, 2, 3}).Repeat(loader.Forever), loader.Options{Batch: 2},
			func(_ map[string][]float32, s []float32) (map[string][]float32, error) {
				return map[string][]float32{"x": {scale * s[0], scale * s[1]}}, nil
			})
		testutil.Must(t, err)
		defer data.Close()
		for _, err := range cairn.Batches(t.Context(), run, data) {
			if err != nil {
				return err
			}
		}
		return nil
	}
	testutil.Must(t, train(1, 3))
	testutil.WantError(t, train(2, 6), "collated into another batch")
	testutil.Must(t, train(1, 6))
}

func TestAFunctionMayChangeWhileNothingIsSaved(t *testing.T) {
	j := onRealDisk(t, cairn.Options{SaveEvery: 10, MaxSteps: 12})
	j.mapped(times(1)).breakingAt(9).want(t, 1, 9, errBreak)
	j.mapped(times(3)).want(t, 1, 12, nil)
}

func TestAPipelineCanSayThatItIsRandom(t *testing.T) {
	j := onRealDisk(t, cairn.Options{SaveEvery: 10, MaxSteps: 30}).mapped(func(int64) int64 { return rand.Int64() })
	j.breakingAt(18).want(t, 1, 18, errBreak)
	j.wantRefusal(t, "not repeatable", "Nondeterministic")
	j.load.Nondeterministic = true
	j.want(t, 11, 30, nil)
}

func TestAChangedFunctionIsRefusedInAnotherWorld(t *testing.T) {
	m := newTeam(t, cairn.Options{MaxSteps: 3})
	src := m.src
	scaled := func(n int64) loader.Source[int64] {
		return loader.Map(src, func(_ loader.Sample, id int64) (int64, error) { return n * id, nil })
	}
	m.src = scaled(1)
	m.want(3, nil)
	m.src, m.opts.MaxSteps = scaled(3), 6
	for _, s := range m.launch(2) {
		testutil.WantError(t, s.err, "has changed")
	}
	m.src = scaled(1)
	m.want(2, nil)
}

func statusText(t *testing.T, dir string) (text string) {
	t.Helper()
	run, err := inspect.OpenRun(t.Context(), dir)
	testutil.Must(t, err)
	status, err := run.Status(t.Context())
	testutil.Must(t, err)
	return fmt.Sprint(status.Facts())
}

func TestRepeatedStepsShowUntrackedState(t *testing.T) {
	for _, tracked := range []bool{false, true} {
		j, log := onRealDisk(t, cairn.Options{SaveEvery: 50, MaxSteps: 120}), new(testutil.Buffer)
		j.opts.Logger = slog.New(slog.NewTextHandler(log, nil))
		var momentum float64
		j.setUp = func(run *cairn.Run) {
			if momentum = 0; tracked {
				run.Track("momentum", checkpoint.JSON(&momentum))
			}
		}
		killed := filepath.Join(t.TempDir(), "run")
		j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
			momentum = momentum/2 + 1/float64(b.Step)
			run.Log("lr", 0.1)
			if b.Step > 52 {
				run.Log("loss", momentum)
			}
			if b.Step == 99 && j.dir != killed {
				return errors.Join(errBreak, os.CopyFS(killed, os.DirFS(j.dir))) // as a kill leaves it
			}
			return nil
		}
		j.want(t, 1, 99, errBreak)
		j.dir = killed
		j.want(t, 51, 120, nil)
		if tracked {
			testutil.WantText(t, log.String(), "the same values as the first time\" from_step=51 to=98")
			testutil.WantText(t, statusText(t, j.dir), "steps 51 to 98 logged the same values")
		} else {
			testutil.WantText(t, log.String(), "a repeated step differs", "metric=loss from_step=53")
			testutil.WantText(t, statusText(t, j.dir), "other values than the first time: loss differs from step 53")
		}
	}
}

func TestStepsWithOtherBatchesAreNotCompared(t *testing.T) {
	j, log := onRealDisk(t, cairn.Options{SaveEvery: 10, MaxSteps: 20}).logged()
	logging := func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if run.Log("first", float64(b.Data[0])); b.Step == 18 && len(b.Data) == 4 {
			return errBreak
		}
		return nil
	}
	j.hook = logging
	j.want(t, 1, 18, errBreak)
	j.load.Batch = 6
	j.want(t, 11, 20, nil)
	testutil.Equal(t, log.String(), "")
}
