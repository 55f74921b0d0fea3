package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
)

// onRanks launches the job on goroutines, each as adjust leaves it.
func (j job) onRanks(ctx context.Context, world int, adjust func(rank int, j *job)) []result {
	results := make([]result, world)
	var ranks sync.WaitGroup
	for rank := range results {
		j := j
		j.opts.Rank, j.opts.World = rank, world
		// The model of the fixture learns from the rank's own samples.
		j.perRank, j.load.Batch = true, 2*world
		adjust(rank, &j)
		ranks.Go(func() { results[rank] = j.launch(ctx) })
	}
	ranks.Wait()
	return results
}

func TestARunWithoutACadenceLosesLittle(t *testing.T) {
	timed(t, cairn.Options{MaxSteps: 2000, Keep: checkpoint.KeepAll}, taking(time.Second), func(t *testing.T, j job) {
		pace := j.hook
		j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
			if b.Step == 1999 {
				return errBreak
			}
			return pace(run, b)
		}
		j.want(t, 1, 1999, errBreak)
		saved := j.saved(t)
		testutil.Equal(t, saved[0] < 10, true)
		interval := int64(math.Sqrt(2 * (4*3600 + 2000))) // for a save of one second
		testutil.Equal(t, 1999-saved[len(saved)-1] <= interval+1, true)
	})
}

func TestAFirstStepThatIsLongIsSavedAtOnce(t *testing.T) {
	timed(t, cairn.Options{MaxSteps: 3}, taking(0), func(t *testing.T, j job) {
		j.hook = func(*cairn.Run, loader.Batch[[]int64]) error { time.Sleep(11 * time.Second); return nil }
		for _, res := range j.onRanks(t.Context(), 2, func(int, *job) {}) {
			testutil.Must(t, res.err)
		}
		testutil.Equal(t, j.saved(t)[0], 1)
	})
}

func TestNeverSavesOnlyAtTheEnd(t *testing.T) {
	timed(t, cairn.Options{SaveEvery: cairn.Never, MaxSteps: 500}, taking(0), func(t *testing.T, j job) {
		j.want(t, 1, 500, nil)
		testutil.Equal(t, j.saved(t), []int64{500})
	})
}

func TestRanksThatDriftApartFailWithinSeconds(t *testing.T) {
	items := map[string]func(*[]float32) checkpoint.Item{
		"x/w": func(w *[]float32) checkpoint.Item { return checkpoint.Tensors{"w": checkpoint.TensorVar(w)} },
		"x": func(w *[]float32) checkpoint.Item {
			return checkpoint.Funcs(func(to io.Writer) error { _, err := fmt.Fprint(to, *w); return err }, func(io.Reader) error { return nil })
		},
	}
	for name, item := range items {
		for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Async} {
			timed(t, cairn.Options{SaveEvery: 5000, MaxSteps: 6000, SaveMode: mode}, taking(0), func(t *testing.T, j job) {
				start := time.Now()
				for _, res := range j.onRanks(t.Context(), 2, func(rank int, j *job) {
					w := make([]float32, 1)
					j.setUp = func(run *cairn.Run) { run.Track("x", item(&w)) }
					j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
						w[0] += float32(int64(rank) * (b.Step - 1)) // as at a first learning rate of zero
						time.Sleep(time.Second)
						return nil
					}
				}) {
					testutil.WantError(t, res.err, "rehearsing the first save", fmt.Sprintf("%q differs", name))
				}
				testutil.Equal(t, time.Since(start) < 10*time.Second, true)
				testutil.Equal(t, j.saved(t), nil)
			})
		}
	}
}

// withWeights returns a job that tracks only some weights, which each step passes through update.
func withWeights(disk *simdisk.Disk, opts cairn.Options, tensor func(*[]float64) checkpoint.Tensor, update func(step int64, w []float64) []float64) (job, *[]float64) {
	j, w := newJob(disk, opts), new([]float64)
	j.untracked = true
	j.setUp = func(run *cairn.Run) {
		*w = make([]float64, 2)
		run.Track("model", checkpoint.Tensors{"w": tensor(w)})
	}
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error { *w = update(b.Step, *w); return nil }
	return j, w
}

func view(w *[]float64) checkpoint.Tensor     { return checkpoint.TensorOf(*w) }
func variable(w *[]float64) checkpoint.Tensor { return checkpoint.TensorVar(w) }

func reassign(_ int64, w []float64) []float64 { return []float64{w[0] + 1, w[1]} }

func nanFrom(first int64) func(int64, []float64) []float64 {
	return func(step int64, w []float64) []float64 {
		if w[0]++; step >= first {
			w[1] = math.NaN()
		}
		return w
	}
}

func TestNaNEndsTheRunAndSparesTheGoodCheckpoints(t *testing.T) {
	for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Async, cairn.Overlapped} {
		disk, opts := simdisk.New(), cairn.Options{SaveEvery: 10, MaxSteps: 100, SaveMode: mode}
		j, _ := withWeights(disk, opts, view, nanFrom(55))
		res := j.launch(t.Context())
		testutil.WantIs(t, res.err, checkpoint.ErrNaN)
		testutil.WantError(t, res.err, `"model/w"`, "last good checkpoint is step 50", "cairn skip /runs/a --steps 51-60", "cairn rollback /runs/a")
		testutil.Equal(t, j.saved(t), []int64{30, 40, 50})
		wantOutcome(t, j, 1, rundir.Failed, int64(len(res.steps)))

		// Whoever goes on regardless still cannot push them out, or succeed.
		j.opts.OnSaveError = func(error) error { return nil }
		j.want(t, 51, 100, checkpoint.ErrNaN)
		testutil.Equal(t, j.saved(t), []int64{30, 40, 50})

		mended, w := withWeights(disk, opts, view, nanFrom(1000))
		mended.want(t, 51, 100, nil)
		testutil.Equal(t, *w, []float64{100, 0})
	}
}

func TestNaNBeforeTheFirstSaveIsNoticedToo(t *testing.T) {
	j, _ := withWeights(simdisk.New(), cairn.Options{MaxSteps: 3}, view, nanFrom(1))
	testutil.WantError(t, j.want(t, 1, 3, checkpoint.ErrNaN).err, "no step has been saved yet")
}

func TestNaNAndInfinitiesOnPurposeStillWork(t *testing.T) {
	opts := cairn.Options{SaveEvery: 10, MaxSteps: 40}
	marked, _ := withWeights(simdisk.New(), opts, func(w *[]float64) checkpoint.Tensor { return view(w).AllowNaN() }, nanFrom(15))
	marked.want(t, 1, 40, nil)

	infinite, _ := withWeights(simdisk.New(), opts, view, func(step int64, w []float64) []float64 {
		w[0], w[1] = math.Inf(-1), float64(step)
		return w
	})
	infinite.want(t, 1, 40, nil)

	// It starts as NaN, is filled, and is emptied again after a resume.
	refilled, _ := withWeights(simdisk.New(), opts, func(w *[]float64) checkpoint.Tensor {
		(*w)[1] = math.NaN()
		return view(w)
	}, func(step int64, w []float64) []float64 { w[1] = 0; return nanFrom(25)(step, w) })
	refilled.opts.MaxSteps = 20
	refilled.want(t, 1, 20, nil)
	refilled.opts.MaxSteps = 40
	refilled.want(t, 21, 40, nil)
}

func TestAVariableIsFollowedAndAStaleViewFailsTheFirstSave(t *testing.T) {
	opts := cairn.Options{SaveEvery: 10, MaxSteps: 25}
	j, w := withWeights(simdisk.New(), opts, variable, reassign)
	j.want(t, 1, 25, nil)
	j.opts.MaxSteps = 30
	j.want(t, 26, 30, nil)
	testutil.Equal(t, *w, []float64{30, 0})

	j, _ = withWeights(simdisk.New(), opts, view, reassign)
	res := j.launch(t.Context())
	testutil.WantError(t, res.err, "saving step 10", "w = update(w)", `"model/w"`, "TensorVar")
	_, typed := errors.AsType[*checkpoint.UnchangedError](res.err)
	testutil.Equal(t, typed, true)
	testutil.Equal(t, j.saved(t), nil)
}

func TestWarmUpsAndFrozenStateStillWork(t *testing.T) {
	after := func(idle int64) func(int64, []float64) []float64 {
		return func(step int64, w []float64) []float64 { w[0] += float64(max(step-idle, 0)); return w }
	}
	frozen := func(w *[]float64) checkpoint.Tensor { return view(w).Frozen() }
	for _, c := range []struct {
		every, idle int64
		tensor      func(*[]float64) checkpoint.Tensor
	}{{1, 3, view}, {10, 200, variable}, {200, 150, view}, {10, 1000, frozen}} {
		j, _ := withWeights(simdisk.New(), cairn.Options{SaveEvery: c.every, MaxSteps: 210}, c.tensor, after(c.idle))
		j.want(t, 1, 210, nil)
	}
	// The clock's first save falls within the warm-up.
	timed(t, cairn.Options{}, taking(0), func(t *testing.T, timed job) {
		j, _ := withWeights(timed.disk, cairn.Options{MaxSteps: 60, Signals: timed.opts.Signals, Keep: checkpoint.KeepAll}, view, func(step int64, w []float64) []float64 {
			time.Sleep(time.Second)
			return after(50)(step, w)
		})
		j.want(t, 1, 60, nil)
		testutil.Equal(t, j.saved(t)[0], 4)
	})
	// A variable that is never updated is no warm-up in the end.
	j, _ := withWeights(simdisk.New(), cairn.Options{SaveEvery: 600}, variable, after(5000))
	testutil.WantError(t, j.launch(t.Context()).err, "saving step 1200", "other variables", "checkpoints after step 0 hold the same values")
}

func TestUnchangedTensorsAreJudgedOverAllLaunches(t *testing.T) {
	// A rate that has decayed to zero must not fail a resume, as it would not an unbroken run.
	j, _ := withWeights(simdisk.New(), cairn.Options{SaveEvery: 10, MaxSteps: 90}, view, func(step int64, w []float64) []float64 {
		w[0] += float64(max(80-step, 0))
		return w
	})
	j.want(t, 1, 90, nil)
	j.opts.MaxSteps = 120
	j.want(t, 91, 120, nil)

	// Nor may a stale view pass because each launch is short.
	j, _ = withWeights(simdisk.New(), cairn.Options{MaxSteps: 3}, view, reassign)
	j.want(t, 1, 3, nil)
	j.opts.MaxSteps = 5
	testutil.WantError(t, j.launch(t.Context()).err, "after 5 steps", "w = update(w)", "checkpoints after step 0")
}

func TestScoresCompeteOnlyWithinOneMetric(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 1, Keep: 1, KeepBest: 1, BestBy: "loss", MaxSteps: 3})
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		run.Log("loss", []float64{5, 3, 4, 1, 1, 1, 1}[b.Step-1])
		run.Log("acc", []float64{0, 0, 0, 0.5, 0.9, 0.7, 0.6}[b.Step-1])
		return nil
	}
	j.want(t, 1, 3, nil)
	j.opts.BestBy, j.opts.HigherIsBetter, j.opts.MaxSteps = "acc", true, 7
	j.want(t, 4, 7, nil)
	testutil.Equal(t, j.saved(t), []int64{2, 5, 7})
}
