package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
)

type scorer = func(loader.Batch[[]int64], *metrics.Averager) error

func evaluateOn(run *cairn.Run, src loader.Source[int64], opts loader.Options, score scorer) (map[string]float64, error) {
	data, err := loader.New(src, opts)
	if err != nil {
		return nil, err
	}
	defer data.Close()
	return cairn.Evaluate(context.Background(), run, "val", data, score)
}

// distanceFrom scores each sample by how far it is from a target.
func distanceFrom(target int64) scorer {
	return func(b loader.Batch[[]int64], scores *metrics.Averager) error {
		for _, n := range b.Data[:len(b.Data)-b.Pads] {
			scores.Add("loss", math.Abs(float64(n-target)), 1)
		}
		return nil
	}
}

func TestEvaluationScoresEverySampleOnceInAnyWorld(t *testing.T) {
	testutil.Slow(t)
	all := loader.From(numbers(29))
	for name, src := range map[string]loader.Source[int64]{"indexed": all, "stream": all.Filter(func(int64) bool { return true })} {
		for _, world := range []int{1, 3, 4} {
			for _, tail := range []loader.Tail{loader.DefaultTail, loader.PadTail} {
				m := newTeam(t, cairn.Options{MaxSteps: 2})
				loaders := make([]*loader.Loader[[]int64], world)
				for rank := range loaders {
					data, err := loader.New(src, loader.Options{Batch: 12, Prefetch: 2, Tail: tail})
					testutil.Must(t, err)
					t.Cleanup(func() { _ = data.Close() })
					loaders[rank] = data
				}
				m.step = func(run *cairn.Run, _ loader.Batch[[]int64]) error {
					got, err := cairn.Evaluate(t.Context(), run, "val", loaders[run.Rank()], distanceFrom(0))
					if logged, _ := run.Metric("val/loss"); err == nil && (got["loss"] != 14 || logged.Value != 14) {
						err = fmt.Errorf("%s in a world of %d: got %v, logged %v", name, world, got, logged)
					}
					return err
				}
				m.want(world, nil)
			}
		}
	}
}

func TestTheBestEvaluatedStepIsSavedAndKept(t *testing.T) {
	for _, world := range []int{1, 2} {
		m := newTeam(t, cairn.Options{MaxSteps: 13, Keep: 1, KeepBest: 1, BestBy: "val/loss"})
		m.step = func(run *cairn.Run, b loader.Batch[[]int64]) (err error) {
			if b.Step%3 == 0 {
				_, err = evaluateOn(run, loader.From(numbers(13)), loader.Options{}, func(v loader.Batch[[]int64], scores *metrics.Averager) error {
					if b.Step == 9 && len(v.Data) > 0 && v.Data[0] == 1 {
						scores.Add("loss", math.NaN(), 1) // The rest would be the best of all.
					}
					if b.Step == 9 {
						scores.Add("loss", 0, 1000)
					}
					return distanceFrom(b.Step)(v, scores)
				})
			}
			return err
		}
		m.want(world, nil)
		testutil.Equal(t, m.saved(), []int64{6, 13})
		testutil.Equal(t, m.log.String(), "")
	}
}

func TestOneRanksFailedEvaluationIsAnErrorOnAll(t *testing.T) {
	m := newTeam(t, cairn.Options{MaxSteps: 2})
	m.step = func(run *cairn.Run, _ loader.Batch[[]int64]) error {
		_, err := evaluateOn(run, loader.From(numbers(8)), loader.Options{}, func(b loader.Batch[[]int64], _ *metrics.Averager) error {
			if b.Data[0] == 5 {
				return io.EOF
			}
			return nil
		})
		return err
	}
	for _, s := range m.launch(2) {
		testutil.WantError(t, s.err, `evaluating "val"`, "rank 1: batch 3")
		testutil.Equal(t, errors.Is(s.err, io.EOF), false)
	}
}

func TestAnEvaluationThatWouldMisleadIsRefused(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{})
	j.setUp = func(run *cairn.Run) {
		_, err := evaluateOn(run, loader.From(numbers(4)), loader.Options{}, distanceFrom(0))
		testutil.WantError(t, err, "call Start before")
	}
	var training *loader.Loader[[]int64]
	j.loaded = func(l *loader.Loader[[]int64]) { training = l }
	j.at(1, func(run *cairn.Run) error {
		_, err := cairn.Evaluate(t.Context(), run, "val", training, distanceFrom(0))
		testutil.WantError(t, err, "other than the run's")
		_, err = evaluateOn(run, j.src, loader.Options{}, distanceFrom(0))
		testutil.WantError(t, err, "never ends")
		_, err = evaluateOn(run, loader.From(numbers(4)), loader.Options{Tail: loader.DropTail}, distanceFrom(0))
		testutil.WantError(t, err, "DropTail")
		_, err = evaluateOn(run, loader.From(numbers(0)), loader.Options{}, distanceFrom(0))
		testutil.WantError(t, err, "no batch")
		return errBreak
	}).want(t, 1, 1, errBreak)
}

func TestAnEvaluationOutsideAStepIsOnlyReturned(t *testing.T) {
	j, log := newJob(simdisk.New(), cairn.Options{MaxSteps: 2, KeepBest: 1, BestBy: "val/loss"}).logged()
	run, _, loop, _ := start(t, j)
	for range 2 {
		_, err := loop.Next(t.Context())
		testutil.Must(t, err)
		testutil.Must(t, loop.Done(t.Context()))
		got, err := evaluateOn(run, loader.From(numbers(3)), loader.Options{}, distanceFrom(0))
		testutil.Must(t, err)
		testutil.Equal(t, got, map[string]float64{"loss": 1})
	}
	_, logged := run.Metric("val/loss")
	testutil.Equal(t, logged, false)
	testutil.WantText(t, log.String(), "evaluate within a step")
}

func TestAnEvaluationBeatsAndLetsTheCollectorRun(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(70))
	percent := func() int {
		p := debug.SetGCPercent(-1)
		debug.SetGCPercent(p)
		return p
	}
	j, log := newJob(nil, cairn.Options{GC: gc.Options{Every: 100}}).logged()
	j.dir = t.TempDir()
	for range 2 { // The second launch finds a beat, but no step.
		j.at(1, func(run *cairn.Run) error {
			var beat time.Time
			_, err := evaluateOn(run, loader.From(numbers(3)), loader.Options{}, func(b loader.Batch[[]int64], _ *metrics.Averager) error {
				testutil.Equal(t, percent(), 70)
				mark, err := journal.ReadCursor(rundir.JournalDir(j.dir, 0))
				testutil.Equal(t, mark.Beat.After(beat), b.Step > 1)
				testutil.Equal(t, mark.Step, 0)
				beat = mark.Beat
				return err
			})
			testutil.Must(t, err)
			testutil.Equal(t, percent(), -1)
			return errBreak
		}).want(t, 1, 1, errBreak)
	}
	testutil.Equal(t, log.String(), "")
}

func TestReadOnlyRestoresEachFlagAfterAPanic(t *testing.T) {
	flags := []bool{true, false, true}
	swap := func(i int, trainable bool) (was bool) {
		was, flags[i] = flags[i], trainable
		return was
	}
	defer func() {
		testutil.Equal(t, fmt.Sprintf("%v, then %v", recover(), flags), "[false false false], then [true false true]")
	}()
	_ = cairn.ReadOnly([]int{0, 1, 2, 0}, swap, func() error {
		testutil.WantIs(t, cairn.ReadOnly([]int{2}, swap, func() error { return errBreak }), errBreak)
		panic(fmt.Sprint(flags))
	})
}

func TestAScoreFromBetweenStepsIsNotTheNextCheckpoints(t *testing.T) {
	j, log := newJob(nil, cairn.Options{MaxSteps: 4, SaveEvery: 1, Keep: 1, KeepBest: 1, BestBy: "loss"}).logged()
	j.dir = t.TempDir()
	run, _, loop, _ := start(t, j)
	for step := 1; step <= 4; step++ {
		_, err := loop.Next(t.Context())
		testutil.Must(t, err)
		if step == 3 {
			run.Log("loss", 5)
		}
		testutil.Must(t, loop.Done(t.Context()))
		if step == 1 {
			run.Log("loss", 0) // of the weights of step 1
		}
	}
	testutil.Equal(t, team{t: t, dir: j.dir}.saved(), []int64{3, 4})
	testutil.WantText(t, log.String(), "before its Done", "step=1")
}

func TestABestByThatIsNeverLoggedIsWarnedOf(t *testing.T) {
	j, log := newJob(simdisk.New(), cairn.Options{MaxSteps: 2, KeepBest: 1, BestBy: "val/los"}).logged()
	j.at(1, func(run *cairn.Run) error {
		_, err := evaluateOn(run, loader.From(numbers(3)), loader.Options{}, distanceFrom(0))
		return err
	}).want(t, 1, 2, nil)
	testutil.WantText(t, log.String(), "never logged", "val/los ", "[val/loss]")
}
