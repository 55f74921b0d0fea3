package e2e_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

func TestMetricsComeBackWithTheirCheckpoint(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 2})
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		run.Log("loss", float64(b.Step))
		run.Log("best", math.Inf(1))
		if b.Step == 3 {
			run.Log("late", 1)
			return errBreak
		}
		return nil
	}
	j.want(t, 1, 3, errBreak)
	j.at(3, func(run *cairn.Run) error {
		loss, _ := run.Metric("loss")
		best, _ := run.Metric("best")
		_, late := run.Metric("late")
		testutil.Equal(t, []float64{loss.Value, best.Value}, []float64{2, math.Inf(1)})
		testutil.Equal(t, late, false)
		return errBreak
	}).want(t, 3, 3, errBreak)
}

func TestAStepEntersTheAveragesOnceWithItsWeights(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{MaxSteps: 4, SaveEvery: 2, Smoothing: 0.5})
	var got metrics.Summary
	crashAt := int64(4)
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		run.LogWeighted("loss", []float64{1, math.NaN(), 4, 7}[b.Step-1], 3)
		run.LogWeighted("loss", math.NaN(), 0)
		run.Log("loss", 5)
		if got, _ = run.Metric("loss"); b.Step == crashAt {
			return errBreak
		}
		return nil
	}
	j.want(t, 1, 4, errBreak)
	crashAt = 0
	j.want(t, 3, 4, nil)
	testutil.Equal(t, got, metrics.Summary{
		Point:    metrics.Point{Step: 4, Value: 6.5},
		Mean:     metrics.Average{Total: 8 + 17 + 26, Weight: 12, LeftOut: 1},
		Smoothed: metrics.Average{Beta: 0.5, Total: 8/4 + 17/2.0 + 26, Weight: 1 + 2 + 4, LeftOut: 1},
	})
	newJob(simdisk.New(), cairn.Options{Smoothing: 1.5}).wantRefusal(t, "Smoothing is 1.5")
}

// marking returns the job with each step logging a mark, up to a step that it breaks in.
// That one reads the history, as text such as "1a 2a 3b".
func (j job) marking(mark rune, until int64, history *string) job {
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if run.Log("mark", float64(mark)); b.Step < until {
			return nil
		}
		points, err := run.History(context.Background(), "mark")
		if err != nil {
			return err
		}
		*history = ""
		for _, p := range points {
			*history += fmt.Sprintf(" %d%c", p.Step, rune(p.Value))
		}
		return errBreak
	}
	return j
}

func TestRepeatedAndRolledBackStepsAreInTheHistoryOnce(t *testing.T) {
	for _, killed := range []bool{false, true} {
		j := newJob(nil, cairn.Options{SaveEvery: 2, Keep: checkpoint.KeepAll})
		j.dir = t.TempDir()
		launch := func(mark rune, first, until int64, want string) {
			t.Helper()
			var got string
			j.marking(mark, until, &got).want(t, first, until, errBreak)
			testutil.Equal(t, got, want)
			if killed { // before any segment was written
				testutil.Must(t, os.RemoveAll(filepath.Join(j.dir, "metrics")))
			}
		}
		launch('a', 1, 4, " 1a 2a 3a")
		launch('b', 3, 8, " 1a 2a 3b 4b 5b 6b 7b")
		launch('c', 7, 7, " 1a 2a 3b 4b 5b 6b")

		dir, err := storage.Dir(j.dir)
		testutil.Must(t, err)
		store, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
		testutil.Must(t, err)
		testutil.Must(t, store.Rollback(t.Context(), 4))
		testutil.Must(t, store.Close())
		launch('d', 5, 6, " 1a 2a 3b 4b 5d")
	}
}

func TestTheHistoryFollowsTheCursor(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{Resume: cairn.FromCursor, SaveEvery: 2})
	var got string
	j.marking('a', 4, &got).want(t, 1, 4, errBreak)
	j.marking('b', 6, &got).want(t, 4, 6, errBreak)
	j.marking('c', 7, &got).want(t, 6, 7, errBreak)
	testutil.Equal(t, got, " 1a 2a 3a 4b 5b 6c")
}

func TestARollbackCutsTheHistoryOfACursor(t *testing.T) {
	j := newJob(nil, cairn.Options{Resume: cairn.FromCursor, SaveEvery: 2})
	j.dir = t.TempDir()
	var got string
	j.marking('a', 6, &got).want(t, 1, 6, errBreak)
	testutil.Must(t, team{t: t, dir: j.dir}.rollBack(2))
	j.breakingAt(4).want(t, 3, 4, errBreak) // which logs nothing
	j.marking('b', 5, &got).want(t, 4, 5, errBreak)
	testutil.Equal(t, got, " 1a 2a 4b")
}

func TestAveragesThatLackStepsAreWarnedOf(t *testing.T) {
	j, log := newJob(simdisk.New(), cairn.Options{Resume: cairn.FromCursor, SaveEvery: 2}).logged()
	var history string
	j.breakingAt(2).want(t, 1, 2, errBreak)
	j.breakingAt(3).want(t, 2, 3, errBreak)             // has no metrics
	j.marking('a', 6, &history).want(t, 3, 6, errBreak) // resumes at a checkpoint
	testutil.Equal(t, log.String(), "")
	j.marking('b', 9, &history).want(t, 6, 9, errBreak)
	testutil.WantText(t, log.String(), "averages lack", "steps=1")
	testutil.Equal(t, strings.Count(log.String(), "\n"), 1)
}
