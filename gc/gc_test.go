package gc_test

import (
	"fmt"
	"log"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/testutil"
)

func read(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func percent() int64   { return read("/gc/gogc:percent") }
func limit() int64     { return read("/gc/gomemlimit:bytes") }
func forced() int64    { return read("/gc/cycles/forced:gc-cycles") }
func automatic() int64 { return read("/gc/cycles/automatic:gc-cycles") }

var sink []byte

func litter(mebibytes int) {
	for range mebibytes {
		sink = make([]byte, 1<<20)
	}
}

// settings gives the runtime known settings for one test.
func settings(t *testing.T, percent int, limit int64) {
	oldPercent, oldLimit := debug.SetGCPercent(percent), debug.SetMemoryLimit(limit)
	t.Cleanup(func() { debug.SetGCPercent(oldPercent); debug.SetMemoryLimit(oldLimit) })
}

func start(t testing.TB, opts gc.Options) *gc.Schedule {
	s, err := gc.Start(opts)
	testutil.Must(t, err)
	t.Cleanup(s.Stop)
	return s
}

func TestCollectsOnlyOnSchedule(t *testing.T) {
	settings(t, 50, math.MaxInt64)
	var step int64
	var released []int64
	before := forced()
	s := start(t, gc.Options{Every: 3, Release: func() { released = append(released, step) }})
	unplanned := automatic()
	for step = 5; step < 11; step++ {
		litter(20)
		s.Step(step)
	}
	testutil.Equal(t, automatic(), unplanned)
	_, err := gc.Start(gc.Options{Every: 1})
	testutil.WantError(t, err, "already has a schedule")

	s.Stop()
	s.Stop()
	s.Step(12)
	testutil.Equal(t, released, []int64{0, 6, 9, 11})
	testutil.Equal(t, []int64{forced() - before, percent(), limit()}, []int64{4, 50, math.MaxInt64})

	_, err = gc.Start(gc.Options{})
	testutil.WantError(t, err, "Every (0)")
}

func TestEval(t *testing.T) {
	for _, c := range []struct {
		before  int
		keepOff bool
		during  int64
	}{{50, false, 50}, {-1, false, 100}, {50, true, -1}} {
		settings(t, c.before, math.MaxInt64)
		s := start(t, gc.Options{Every: 1, KeepOffInEval: c.keepOff})
		before := forced()
		func() {
			defer func() { testutil.Equal(t, recover() != nil, true) }()
			_ = s.Eval(func() error {
				testutil.Equal(t, percent(), c.during)
				panic("boom")
			})
		}()
		testutil.Equal(t, []int64{percent(), forced() - before}, []int64{-1, 2})
		s.Stop()
		testutil.Equal(t, percent(), int64(c.before))
	}
}

func TestTheLimitIsASafetyNet(t *testing.T) {
	limitUnder := func(existing, asked int64) int64 {
		settings(t, 100, existing)
		defer start(t, gc.Options{Every: 1, MemoryLimit: asked}).Stop()
		return limit()
	}
	testutil.Equal(t, []int64{limitUnder(1<<30, 0), limitUnder(1<<30, 1<<29)}, []int64{1 << 30, 1 << 29})
	t.Setenv("LOCAL_WORLD_SIZE", "1")
	alone := limitUnder(math.MaxInt64, 0)
	t.Setenv("LOCAL_WORLD_SIZE", "4")
	testutil.Equal(t, alone < 1<<50 && limitUnder(math.MaxInt64, 0) == alone/4, true)
	t.Setenv("LOCAL_WORLD_SIZE", "")
	t.Setenv("SLURM_STEP_TASKS_PER_NODE", "3,8(x12),1")
	testutil.Equal(t, limitUnder(math.MaxInt64, 0), alone/8)

	start(t, gc.Options{Every: 1000, MemoryLimit: 64 << 20})
	before := automatic()
	litter(500)
	testutil.Equal(t, automatic() > before, true)
}

func Example() {
	schedule, err := gc.Start(gc.Options{Every: 2, Release: func() { fmt.Println("collected") }})
	if err != nil {
		log.Fatal(err)
	}
	defer schedule.Stop()
	for step := int64(1); step <= 3; step++ {
		fmt.Println("step", step)
		schedule.Step(step)
	}
	// Output:
	// collected
	// step 1
	// step 2
	// collected
	// step 3
	// collected
}

// BenchmarkSteps times steps that each leave 4 MiB of garbage beside a live heap
// of a million objects, with automatic collection and with one every 50 steps.
//
// A step of a job takes as long as its slowest rank, so it also adds up the
// slowest of 16 copies of the timings: shifted against each other for automatic
// collection, where ranks drift apart, and by whole intervals for the schedule.
func BenchmarkSteps(b *testing.B) {
	const steps, every, ranks = 800, 50, 16
	live := make([]*[4]*int, 1<<20)
	for i := range live {
		live[i] = new([4]*int)
	}
	run := func(s *gc.Schedule, shift int) (total, p90, slowest float64) {
		times := make([]float64, steps)
		for step := range times {
			began := time.Now()
			for i := range 1 << 16 {
				sink = make([]byte, 64)
				sink[0] = byte(i)
			}
			s.Step(int64(step + 1))
			times[step] = time.Since(began).Seconds()
			total += times[step]
		}
		for step := range times {
			var worst float64
			for rank := range ranks {
				worst = max(worst, times[(step+rank*shift)%steps])
			}
			slowest += worst
		}
		slices.Sort(times)
		return total, times[steps*9/10] / times[steps/2], slowest
	}
	for b.Loop() {
		total, spread, slowest := run(nil, every-1)
		s := start(b, gc.Options{Every: every})
		scheduledTotal, scheduledSpread, scheduledSlowest := run(s, every)
		s.Stop()
		b.ReportMetric(spread, "p90/p50-automatic")
		b.ReportMetric(scheduledSpread, "p90/p50-scheduled")
		b.ReportMetric(scheduledTotal/total, "time-scheduled/automatic")
		b.ReportMetric(scheduledSlowest/slowest, "slowest-of-16-scheduled/automatic")
	}
	runtime.KeepAlive(live)
}
