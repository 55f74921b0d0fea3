package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn"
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
