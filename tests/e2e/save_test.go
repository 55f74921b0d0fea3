package e2e_test

import (
	"errors"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func (j job) saved(t *testing.T) []int64 { return savedSteps(t, storage.FromAfero(j.disk, j.dir)) }

// timed runs a test in which each step takes a second, and no real time. onSave
// is called when a checkpoint's first file is written.
func timed(t *testing.T, opts cairn.Options, onSave func(path string) error, test func(*testing.T, job)) {
	synctest.Test(t, func(t *testing.T) {
		opts.Signals = []os.Signal{}
		j := newJob(simdisk.New(), opts)
		j.hook = func(*cairn.Run, loader.Batch[[]int64]) error { time.Sleep(time.Second); return nil }
		j.disk.Intercept(func(op simdisk.Op) error {
			if op.Name == "write" && strings.Contains(op.Path, "/.a.r0") {
				return onSave(op.Path)
			}
			return nil
		})
		test(t, j)
	})
}

func taking(d time.Duration) func(string) error {
	return func(string) error { time.Sleep(d); return nil }
}

func TestBackgroundSavesDoNotHoldUpTheSteps(t *testing.T) {
	for mode, want := range map[cairn.SaveMode]float64{cairn.Sync: 50, cairn.Async: 35, cairn.Overlapped: 35} { // three saves and a rehearsal
		timed(t, cairn.Options{SaveMode: mode, SaveEvery: 10, MaxSteps: 30}, taking(5*time.Second), func(t *testing.T, j job) {
			start := time.Now()
			j.want(t, 1, 30, nil)
			testutil.Equal(t, time.Since(start).Seconds(), want)

			// The checkpoint holds its own step, though later ones ran while it was written.
			testutil.Must(t, j.disk.RemoveAll(saved(30, "")))
			testutil.Equal(t, j.want(t, 21, 30, nil).weights, j.reference(t, 30))
		})
	}
}

func TestALateFailureArrivesAtTheNextBoundary(t *testing.T) {
	fail := func(path string) error {
		if time.Sleep(2500 * time.Millisecond); strings.Contains(path, "010.a1") {
			return syscall.ENOSPC
		}
		return nil
	}
	opts := cairn.Options{SaveMode: cairn.Async, SaveEvery: 10, MaxSteps: 25}
	timed(t, opts, fail, func(t *testing.T, j job) { j.want(t, 1, 13, storage.ErrFull) })

	for _, opts.SaveMode = range []cairn.SaveMode{cairn.Sync, cairn.Async} {
		var heard []error
		opts.OnSaveError = func(err error) error { heard = append(heard, err); return nil }
		timed(t, opts, fail, func(t *testing.T, j job) {
			j.want(t, 1, 25, nil)
			testutil.Equal(t, j.saved(t), []int64{20, 25})
		})
		testutil.Equal(t, len(heard), 1)
		testutil.WantIs(t, heard[0], storage.ErrFull)
	}
}

func TestAStepThatForgetsTheFenceDropsTheSave(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveMode: cairn.Overlapped, SaveEvery: 1})
	run, _, loop, _ := start(t, j)
	var err error
	for step := 1; err == nil; step++ {
		_, err = loop.Next(t.Context())
		if testutil.Must(t, err); step < 3 {
			testutil.Must(t, run.Fence(t.Context()))
		}
		err = loop.Done(t.Context())
	}
	testutil.WantError(t, err, "step 3 did not call Run.Fence")
	testutil.WantError(t, run.Close(), "step 2")
	testutil.Equal(t, j.saved(t), []int64{1})
}

func TestSavingByTheClock(t *testing.T) {
	timed(t, cairn.Options{SaveInterval: 10 * time.Second, MaxSteps: 25, StoreTimeout: time.Hour}, taking(time.Minute), func(t *testing.T, j job) {
		j.want(t, 1, 25, nil)
		testutil.Equal(t, j.saved(t), []int64{10, 20, 25})
	})
}

func TestSaveAutoFollowsCostAndCrashes(t *testing.T) {
	for _, c := range []struct {
		cost    time.Duration
		crashes int
	}{{time.Second, 0}, {4 * time.Second, 0}, {4 * time.Second, 3}} {
		timed(t, cairn.Options{SaveAuto: true, MaxSteps: 450, Keep: checkpoint.KeepAll}, taking(c.cost), func(t *testing.T, j job) {
			for range c.crashes {
				j.breakingAt(1).want(t, 1, 1, errBreak)
			}
			j.want(t, 1, 450, nil)
			steps := j.saved(t)
			want := math.Sqrt(2 * c.cost.Seconds() * 4 * 3600 / float64(1+c.crashes))
			if got := float64(steps[1] - steps[0]); steps[0] != 4 || math.Abs(got/want-1) > 0.03 {
				t.Errorf("%+v: saved at %v, want after 4 and then %.0f more", c, steps, want)
			}
		})
	}
}

func TestRequestsPinsAndScores(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 10, MaxSteps: 60, Keep: 1, KeepBest: 1, BestBy: "val", SaveMode: cairn.Async})
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if score, ok := map[int64]float64{10: 3, 17: 2, 30: 4, 39: 1}[b.Step]; ok {
			run.Log("val", score) // That of step 39 is not the score of step 40.
		}
		if do, ok := map[int64]func(){5: run.Pin, 17: run.Save, 23: run.Save}[b.Step]; ok {
			do()
		}
		return nil
	}
	j.want(t, 1, 60, nil)
	testutil.Equal(t, j.saved(t), []int64{5, 17, 60})
}

func TestAPinOutlastsAFailedSave(t *testing.T) {
	for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Async} {
		checks := 0
		j := newJob(simdisk.New(), cairn.Options{SaveMode: mode, SaveEvery: 2, MaxSteps: 8, Keep: 1, Healthy: func() error {
			checks++
			return map[int]error{1: errors.New("NaN")}[checks]
		}})
		j.at(2, func(run *cairn.Run) error { run.Pin(); return nil }).want(t, 1, 8, nil)
		testutil.Equal(t, j.saved(t), []int64{4, 8})
	}
}

func TestUnhealthyStatePushesOutNoCheckpoint(t *testing.T) {
	for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Async} {
		var diverged error
		j, log := newJob(simdisk.New(), cairn.Options{SaveMode: mode, SaveEvery: 5, MaxSteps: 22, Keep: 1, Healthy: func() error { return diverged }}).logged()
		j.at(12, func(*cairn.Run) error { diverged = errors.New("NaN"); return nil }).want(t, 1, 22, checkpoint.ErrVetoed)
		testutil.Equal(t, j.saved(t), []int64{10})
		testutil.Equal(t, strings.Count(log.String(), "vetoed the save: NaN"), 2)
	}
}
