package e2e_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/meter"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

const (
	tierDir    = "/ram"
	uploadTime = 25 * time.Second
)

// withSlowStore gives a job a tier, and a store that takes 25 of its steps for a checkpoint.
func withSlowStore(t *testing.T, opts cairn.Options, test func(*testing.T, outageJob)) {
	opts.LocalTier = tierDir
	duringOutage(t, opts, 0, 0, nil, func(t *testing.T, o outageJob) {
		o.opts.Storage = flaky{o.store, func(ctx context.Context, name string) error {
			if strings.HasSuffix(name, "/a.r0-0.safetensors") {
				select {
				case <-ctx.Done():
				case <-time.After(uploadTime):
				}
			}
			return ctx.Err()
		}}
		test(t, o)
	})
}

// crashAt panics in a step.
func (o outageJob) crashAt(t *testing.T, step int64) {
	t.Helper()
	defer func() { testutil.Equal(t, recover() != nil, true) }()
	o.at(step, func(*cairn.Run) error { panic("crash") }).pacedLike(o).launch(t.Context())
}

func (j job) pacedLike(o outageJob) job {
	special := j.hook
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		return errors.Join(o.hook(run, b), special(run, b))
	}
	return j
}

func filesBelow(disk *simdisk.Disk, dir string) (names []string) {
	for name := range disk.Files() {
		if strings.HasPrefix(name, dir) {
			names = append(names, name)
		}
	}
	return names
}

func TestATierKeepsASlowStoreFromHoldingUpTheSteps(t *testing.T) {
	for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Overlapped} {
		withSlowStore(t, cairn.Options{MaxSteps: 70, SaveEvery: 10, SaveMode: mode, Keep: 10}, func(t *testing.T, o outageJob) {
			testutil.Equal(t, o.want(t, 1, 70, nil).weights, o.reference(t, 70))
			// Each promotion takes the newest, and the end waits for the last.
			saved := savedSteps(t, o.store)
			testutil.Equal(t, [2]int64{saved[0], saved[len(saved)-1]}, [2]int64{10, 70})
			testutil.Equal(t, len(saved), 4)
			testutil.Equal(t, time.Since(o.start).Round(5*time.Second), 10*time.Second+4*uploadTime)
			testutil.Equal(t, filesBelow(o.disk, tierDir), nil)
		})
	}
}

func TestACrashCostsTheStepsSinceTheTierAndALostMachineThoseSinceTheStore(t *testing.T) {
	for lost, first := range map[bool]int64{false: 51, true: 11} {
		withSlowStore(t, cairn.Options{MaxSteps: 60, SaveEvery: 10, KeepEvery: 20}, func(t *testing.T, o outageJob) {
			o.crashAt(t, 53)
			testutil.Equal(t, savedSteps(t, o.store), []int64{10})
			if lost {
				testutil.Must(t, errors.Join(o.disk.RemoveAll(tierDir), o.disk.RemoveAll(o.dir)))
			}
			testutil.Equal(t, o.want(t, first, 60, nil).weights, o.reference(t, 60))
			testutil.Equal(t, strings.Contains(o.log.String(), "resumed from the local tier"), !lost)
			testutil.Equal(t, savedSteps(t, o.store), []int64{20, 40, 60})
		})
	}
}

func TestAProgramThatLeavesItsLoopPromotesAsItCloses(t *testing.T) {
	withSlowStore(t, cairn.Options{SaveEvery: 10}, func(t *testing.T, o outageJob) {
		o.breakingAt(23).pacedLike(o).want(t, 1, 23, errBreak)
		testutil.Equal(t, savedSteps(t, o.store), []int64{10, 20})
	})
}

func TestALoneRankSavesIntoItsTierWhileTheStoreIsDown(t *testing.T) {
	opts := cairn.Options{MaxSteps: 200, SaveEvery: 10, LocalTier: tierDir, StoreTimeout: time.Minute}
	duringOutage(t, opts, 15*time.Second, 100*time.Second, refusing, func(t *testing.T, o outageJob) {
		testutil.WantError(t, o.launch(t.Context()).err, "no checkpoint could be promoted for 1m", errRefused.Error())
		time.Sleep(time.Minute)
		testutil.Equal(t, o.want(t, 71, 200, nil).weights, o.reference(t, 200))
	})
}

func TestAPreemptionIsSavedEvenIfItCannotBePromoted(t *testing.T) {
	for _, refused := range []bool{false, true} {
		j, log := newJob(simdisk.New(), cairn.Options{MaxSteps: 5, SaveEvery: cairn.Never, LocalTier: tierDir}).logged()
		store := storage.FromAfero(j.disk, "/bucket")
		j.opts.Storage = flaky{store, func(_ context.Context, name string) error {
			if refused && strings.HasSuffix(name, ".safetensors") {
				return errRefused
			}
			return nil
		}}
		j.at(3, func(*cairn.Run) error { return raise(syscall.SIGTERM) }).want(t, 1, 3, cairn.ErrPreempted)
		testutil.Equal(t, len(savedSteps(t, store)) == 0, refused)
		testutil.Equal(t, strings.Contains(log.String(), "could not be promoted"), refused)

		// A run is not finished before its last checkpoint is in the store.
		if refused {
			testutil.WantError(t, j.launch(t.Context()).err, errRefused.Error())
		}
		refused = false
		testutil.Must(t, j.launch(t.Context()).err)
		s, err := checkpoint.Open(t.Context(), store, checkpoint.Options{})
		testutil.Must(t, err)
		m := newModel()
		_, err = s.Load(t.Context(), m.state())
		testutil.Must(t, err)
		testutil.Equal(t, m.weights(), j.reference(t, 5))
	}
}

func TestRanksWaitForAPromotionWithoutAWarning(t *testing.T) {
	withSlowStore(t, cairn.Options{MaxSteps: 100, SaveEvery: 10, RankTimeout: 2 * uploadTime}, func(t *testing.T, o outageJob) {
		for _, res := range o.onRanks(t.Context(), 3, func(_ int, j *job) { j.perRank = true }) {
			testutil.Must(t, res.err)
		}
		testutil.Equal(t, slices.Max(savedSteps(t, o.store)), 100)
		testutil.Equal(t, strings.Contains(o.log.String(), "to promote"), false)
	})
}

func TestRanksPromoteAgainAfterAnOutageLongerThanTheirTimeout(t *testing.T) {
	// The outage begins while one rank uploads, and the other waits for it.
	opts := cairn.Options{MaxSteps: 900, SaveEvery: 10, RankTimeout: time.Minute, StoreTimeout: 10 * time.Minute}
	for _, slow := range []string{"/a.r0-0.safetensors", "/a.r1-0.safetensors"} {
		withSlowStore(t, opts, func(t *testing.T, o outageJob) {
			o.opts.Storage = flaky{o.store, func(_ context.Context, name string) error {
				if strings.HasSuffix(name, slow) {
					time.Sleep(5 * time.Second)
				}
				if now := time.Since(o.start); now > 12*time.Second && now < 5*time.Minute {
					return errRefused
				}
				return nil
			}}
			for _, res := range o.onRanks(t.Context(), 2, func(int, *job) {}) {
				testutil.Must(t, res.err)
			}
			testutil.Equal(t, savedSteps(t, o.store), []int64{880, 890, 900})
		})
	}
}

func TestALastCheckpointThatTheTierLosesIsSavedAgain(t *testing.T) {
	for _, world := range []int{1, 3} {
		withSlowStore(t, cairn.Options{MaxSteps: 20, SaveEvery: 10, Keep: 10}, func(t *testing.T, o outageJob) {
			// Step 20 then waits for the promotion of step 10.
			time.AfterFunc(30*time.Second, func() {
				for _, name := range filesBelow(o.disk, tierDir) {
					if strings.Contains(name, "step-000000020.a1/b.r0") {
						testutil.Edit(t, o.disk, name, testutil.FlipBit)
					}
				}
			})
			for _, res := range o.onRanks(t.Context(), world, func(_ int, j *job) { j.perRank = true }) {
				testutil.Must(t, res.err)
			}
			testutil.WantText(t, o.log.String(), "is damaged, and is not promoted")
			testutil.Equal(t, savedSteps(t, o.store), []int64{10, 20})
		})
	}
}

func TestARestartWaitsForNoMoreRequestsAfterManyAttempts(t *testing.T) {
	const latency = 30 * time.Millisecond
	withSlowStore(t, cairn.Options{SaveEvery: 10}, func(t *testing.T, o outageJob) {
		o.opts.Storage = (&meter.Meter{Latency: latency}).Wrap(o.store)
		o.crashAt(t, 13)
		for range 12 {
			began := time.Now()
			o.at(11, func(*cairn.Run) error {
				if requests := time.Since(began) / latency; requests > 27 {
					t.Errorf("the first step has waited for %d requests in a row", requests)
				}
				return errBreak
			}).want(t, 11, 11, errBreak)
		}
	})
}
