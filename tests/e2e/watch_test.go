package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/repair"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// A funcSink is told of each call in words.
type funcSink func(ctx context.Context, call string) error

func (f funcSink) Resume(ctx context.Context, step int64) error {
	return f(ctx, fmt.Sprint("resume ", step))
}

func (f funcSink) Write(ctx context.Context, step int64, values map[string]float64) error {
	return f(ctx, fmt.Sprint(step, values))
}

func TestASinkGetsEachStepAndResumeEvenIfItFails(t *testing.T) {
	var calls []string
	j := onRealDisk(t, cairn.Options{SaveEvery: 2, MaxSteps: 4, Sink: funcSink(func(_ context.Context, call string) error {
		calls = append(calls, call)
		if len(calls)%2 == 0 {
			panic("a bug in the sink")
		}
		return errors.New("the dashboard is down")
	})})
	crashAt := int64(4)
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if b.Step == crashAt {
			crashAt = 0
			return errBreak
		}
		run.Log("x", float64(b.Step))
		run.Log("x", 0)
		return nil
	}
	testutil.WantIs(t, j.launch(t.Context()).err, errBreak)
	testutil.Must(t, j.launch(t.Context()).err)
	testutil.Equal(t, calls, []string{"resume 0", "1 map[x:0.5]", "2 map[x:1]", "3 map[x:1.5]", "resume 2", "3 map[x:1.5]", "4 map[x:2]"})
}

func TestASinkThatHangsHoldsUpNoStep(t *testing.T) {
	t.Parallel()
	var done atomic.Int64
	var doneByThen int64
	j := onRealDisk(t, cairn.Options{MaxSteps: 30, Sink: funcSink(func(ctx context.Context, _ string) error {
		<-ctx.Done()
		doneByThen = done.Load()
		return ctx.Err()
	})})
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		run.Log("x", 1)
		done.Store(b.Step)
		return nil
	}
	testutil.Must(t, j.launch(t.Context()).err)
	testutil.Equal(t, doneByThen, 30)
}

// The sink and a reader have seen the branch that an undo abandons, which parts from the other at step 2.
func TestAnUndoneRollbackWithdrawsTheOtherBranch(t *testing.T) {
	var calls []string
	j := onRealDisk(t, cairn.Options{SaveEvery: 2, Keep: checkpoint.KeepAll, Sink: funcSink(func(_ context.Context, call string) error {
		calls = append(calls, call)
		return nil
	})})
	train := func(value float64, steps int64) {
		calls, j.opts.MaxSteps = nil, steps
		j.hook = func(run *cairn.Run, _ loader.Batch[[]int64]) error {
			run.Log("x", value)
			return nil
		}
		testutil.Must(t, j.launch(t.Context()).err)
	}
	train(1, 4)
	testutil.Must(t, team{t: t, dir: j.dir}.rollBack(2))
	train(2, 3)
	run, err := inspect.OpenRun(t.Context(), j.dir)
	testutil.Must(t, err)
	stepThree := func() float64 {
		curves, err := run.Curves(t.Context())
		testutil.Must(t, err)
		return curves["x"].Columns[2].Mean
	}
	testutil.Equal(t, stepThree(), 2)
	testutil.Must(t, repairRun(team{t: t, dir: j.dir}, (*repair.Run).UndoRollback))
	testutil.Equal(t, stepThree(), 1)
	train(3, 5)
	testutil.Equal(t, calls, []string{"resume 2", "3 map[x:1]", "4 map[x:1]", "5 map[x:3]"})
}

func TestStatusHasAValueFromBetweenTheCheckpointAndTheCursor(t *testing.T) {
	j := onRealDisk(t, cairn.Options{Resume: cairn.FromCursor, SaveEvery: 4, MaxSteps: 10})
	crashAt := int64(7)
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if b.Step == crashAt {
			crashAt = 0
			return errBreak
		}
		if b.Step == 3 || b.Step == 6 {
			run.Log("val", float64(b.Step))
		}
		return nil
	}
	testutil.WantIs(t, j.launch(t.Context()).err, errBreak)
	testutil.Must(t, j.launch(t.Context()).err)
	testutil.Equal(t, overviewOf(t, j.dir).Metrics["val"], inspect.Value{Step: 6, Value: 6})
}
