package gomlx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/graph/nanlogger"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestTrainsAsGoMLXAloneDoes(t *testing.T) {
	j := newJob(t.TempDir(), 10)
	j.accumulate = 2
	data := must(j.data())
	defer data.Close()
	alone := result{trainer: j.newTrainer()}
	must(train.NewLoop(alone.trainer).RunSteps(gomlx.NewDataset(t.Context(), "sines", data), 20))
	testutil.Equal(t, j.wantExact(t, 6).variables(), alone.variables())
}

func TestSaveModes(t *testing.T) {
	for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Async, cairn.Overlapped} {
		t.Run(fmt.Sprint(mode), func(t *testing.T) {
			j := newJob(t.TempDir(), 12)
			j.model, j.opts.SaveMode, j.opts.SaveEvery = network(16, "hidden", "second"), mode, 1
			j.wantExact(t, 3, 7, 10)
		})
	}
}

func TestFinishedRunTrainsNothing(t *testing.T) {
	for name, j := range map[string]job{
		"MaxSteps": newJob(t.TempDir(), 6),
		"Stop":     newJob(t.TempDir(), 100).at(6, func(run *cairn.Run, _ *train.Loop) error { run.Stop(); return nil }),
		"data":     func() job { j := newJob(t.TempDir(), 0); j.data = epochsOf(22, 2); return j }(),
	} {
		t.Run(name, func(t *testing.T) {
			first := j.finish(t)
			testutil.Equal(t, first.trained, []int{0, 1, 2, 3, 4, 5})
			j.hooks = func(*cairn.Run, *train.Loop) { t.Error("a finished run has set up its hooks") }
			again := j.finish(t)
			testutil.Equal(t, again.run.Step(), 6)
			testutil.Equal(t, again.variables(), first.variables())
			testutil.Equal(t, must(evaluate(t, again.trainer)), must(evaluate(t, first.trainer)))
		})
	}
}

func TestRunCanBeExtended(t *testing.T) {
	j := newJob(t.TempDir(), 5)
	j.finish(t)
	j.opts.MaxSteps = 8
	testutil.Equal(t, j.wantExact(t).trained, []int{5, 6, 7})
}

func TestHooksRunWithinTheStep(t *testing.T) {
	j := newJob(t.TempDir(), 10)
	j.opts.SaveEvery = 0
	var seen []int64
	j.hooks = func(run *cairn.Run, loop *train.Loop) {
		train.EveryNSteps(loop, 3, "halve", math.MaxInt, func(*train.Loop, []*tensors.Tensor) error {
			seen = append(seen, run.Step()+1)
			rate := variable(loop.Trainer, "/optimizers/learning_rate")
			return rate.SetValue(tensors.FromScalar(tensors.ToScalar[float32](rate.MustValue()) / 2))
		})
	}
	j = j.at(4, func(run *cairn.Run, _ *train.Loop) error { run.Save(); return nil })
	testutil.Equal(t, j.wantExact(t, 6).trained[0], 4)
	testutil.Equal(t, seen, []int64{3, 6, 9, 3, 6, 9})
}

func TestLearningRateChangesOnlyInHooks(t *testing.T) {
	rate := func(trainer *train.Trainer) *model.Variable {
		return optimizer.LearningRateVar(trainer.Store().RootScope(), dtypes.Float32, 0)
	}
	j := newJob(t.TempDir(), 1)
	j.finish(t)
	j.opts.MaxSteps, j.optimizer = 2, optimizer.Adam().LearningRate(0.5).Done()
	testutil.Equal(t, tensors.ToScalar[float32](rate(j.finish(t).trainer).MustValue()), 0.01)

	j.opts.MaxSteps = 3
	j.hooks = func(_ *cairn.Run, loop *train.Loop) {
		testutil.Must(t, rate(loop.Trainer).SetValue(tensors.FromScalar[float32](0.25)))
	}
	testutil.Equal(t, tensors.ToScalar[float32](rate(j.finish(t).trainer).MustValue()), 0.25)
}

func TestLoopEndsOnlyWithTheRun(t *testing.T) {
	j := newJob(t.TempDir(), 6)
	var events []string
	j.hooks = func(run *cairn.Run, loop *train.Loop) {
		loop.OnStart("start", 0, func(*train.Loop, train.Dataset) error {
			events = append(events, fmt.Sprint("start ", loop.Trainer.GlobalStep()))
			return nil
		})
		loop.OnEnd("end", 0, func(_ *train.Loop, metrics []*tensors.Tensor) error {
			events = append(events, fmt.Sprint("end ", run.Step(), metrics[0].Ok()))
			return nil
		})
	}
	res := j.at(1, preempt).launch(t.Context())
	testutil.WantIs(t, res.err, cairn.ErrPreempted)
	j.wantExact(t)
	testutil.Equal(t, events[:3], []string{"start 0", fmt.Sprint("start ", res.run.Step()), "end 6 true"})
}

// preempt sends the process a signal, and leaves it time to arrive.
func preempt(*cairn.Run, *train.Loop) error {
	defer time.Sleep(200 * time.Millisecond)
	return syscall.Kill(os.Getpid(), syscall.SIGUSR1)
}

// A stalled data set preempts its process, and waits to be given up.
type stalled bool

func (stalled) Len() int64 { return 16 }

func (s stalled) Get(ctx context.Context, i int64) (float32, error) {
	if s {
		_ = preempt(nil, nil)
		<-ctx.Done()
	}
	return float32(i) / 16, ctx.Err()
}

func TestPreemptedBeforeTheFirstStep(t *testing.T) {
	j, stall := newJob(t.TempDir(), 2), stalled(true)
	j.data = func() (*loader.Loader[gomlx.Batch], error) {
		return loader.NewCollated(loader.From(stall), loader.Options{Batch: 8}, sines)
	}
	testutil.WantError(t, j.launch(t.Context()).err, "preempted and saved at step 0")
	stall = false
	testutil.Equal(t, j.finish(t).variables(), j.unbroken(t).variables())
}

// spoiled returns the data of a job with a NaN label in one batch.
func spoiled(step int) func() (*loader.Loader[gomlx.Batch], error) {
	return func() (*loader.Loader[gomlx.Batch], error) {
		src, n := loader.FromSlice(points(100)).Shuffle(1).Repeat(loader.Forever), 0
		return loader.NewCollated(src, loader.Options{Batch: 8}, func(b gomlx.Batch, xs []float32) (gomlx.Batch, error) {
			if n++; n == step {
				xs[0] = float32(math.NaN())
			}
			return sines(b, xs)
		})
	}
}

func TestNaNIsNotSaved(t *testing.T) {
	t.Run("loss", func(t *testing.T) {
		j := newJob(t.TempDir(), 10)
		bad := j
		bad.data = spoiled(8)
		testutil.WantError(t, bad.launch(t.Context()).err, "gomlx: step 8: batch loss is NaN")
		testutil.Equal(t, j.wantExact(t).trained[0], 4)
	})
	t.Run("weights", func(t *testing.T) {
		j := newJob(t.TempDir(), 10)
		bad := j.at(8, func(_ *cairn.Run, loop *train.Loop) error {
			return tensors.MutableFlatData(variable(loop.Trainer, weightsName).MustValue(), func(w []float32) { w[3] = float32(math.NaN()) })
		})
		err := bad.launch(t.Context()).err
		testutil.WantIs(t, err, checkpoint.ErrNaN)
		testutil.WantError(t, err, weightsName, "last good checkpoint is step 4")
		meant := newJob(t.TempDir(), 8)
		meant.hooks, meant.train.AllowNaN = bad.hooks, func(name string) bool { return name == weightsName }
		testutil.Must(t, meant.launch(t.Context()).err)
		testutil.Equal(t, j.wantExact(t).trained[0], 4)
	})
}

func TestAccumulation(t *testing.T) {
	j := newJob(t.TempDir(), 6)
	j.accumulate, j.opts.SaveEvery = 3, 0
	j.hooks = func(run *cairn.Run, loop *train.Loop) {
		train.EveryNSteps(loop, 7, "save", 0, func(*train.Loop, []*tensors.Tensor) error { run.Save(); return nil })
	}
	// The seventh batch is the first of step 3.
	res := j.wantExact(t, 5)
	testutil.Equal(t, res.trained[0], 9)
	testutil.Equal(t, res.trainer.GlobalStep(), 6)

	j.accumulate, j.opts.MaxSteps = 0, 7
	testutil.Equal(t, j.finish(t).trained, []int{18})
}

func TestDataEndsWithinAnAccumulation(t *testing.T) {
	j := newJob(t.TempDir(), 0)
	j.accumulate, j.data, j.opts.SaveEvery = 3, epochsOf(64, 1), 1
	res := j.wantExact(t, 2)
	testutil.Equal(t, []int64{res.run.Step(), res.trainer.GlobalStep()}, []int64{3, 2})
	testutil.Equal(t, len(j.finish(t).trained), 0)

	j.data = epochsOf(64, 2)
	testutil.Equal(t, j.finish(t).trainer.GlobalStep(), 4)

	j.dir, j.data = t.TempDir(), epochsOf(16, 1)
	testutil.WantError(t, j.launch(t.Context()).err, "the data ends after 2 batches, but an update takes 3")
}

// annealed is a model whose learning rate falls from 0.1 to 0 over the run.
func annealed(scope *model.Scope, spec any, inputs []*graph.Node) []*graph.Node {
	cosineschedule.New(scope, inputs[0].Graph(), dtypes.Float32).NumCycles(1).LearningRate(0.1).Done()
	return network(8, "hidden")(scope, spec, inputs)
}

// wantAnnealed checks the rate of the last of that many batches.
func (res result) wantAnnealed(t *testing.T, batches float64) {
	t.Helper()
	rate := variable(res.trainer, "/optimizers/learning_rate")
	got, want := tensors.ToScalar[float32](rate.MustValue()), 0.1*(1+math.Cos(math.Pi*(batches-1)/batches))/2
	if math.Abs(float64(got)-want) > 1e-6 {
		t.Errorf("the last learning rate is %g, want %g", got, want)
	}
}

func TestScheduleKnowsTheLastStep(t *testing.T) {
	j := newJob(t.TempDir(), 0)
	j.model = annealed
	testutil.WantError(t, j.launch(t.Context()).err, "step 1", "set cairn.Options.MaxSteps")

	j.opts.MaxSteps, j.accumulate = 10, 2
	j = j.at(9, func(_ *cairn.Run, loop *train.Loop) error { testutil.Equal(t, loop.EndStep, 20); return nil })
	j.wantExact(t, 7).wantAnnealed(t, 20)
}

func TestScheduleEndsWithTheRunWhenAccumulationChanges(t *testing.T) {
	j := newJob(t.TempDir(), 8)
	j.model, j.accumulate = annealed, 2
	testutil.WantIs(t, j.at(5, crash).launch(t.Context()).err, errCrash)
	j.accumulate = 1
	j.finish(t).wantAnnealed(t, 4*2+4*1)
}

func trainOnce(trainer *train.Trainer) error {
	b := must(sines(gomlx.Batch{}, points(8)))
	_, err := trainer.TrainStep(b)
	return err
}

func TestHookThatTrainsKeepsItsPhase(t *testing.T) {
	j := newJob(t.TempDir(), 10)
	j.hooks = func(_ *cairn.Run, loop *train.Loop) {
		train.EveryNSteps(loop, 3, "rehearse", 0, func(*train.Loop, []*tensors.Tensor) error { return trainOnce(loop.Trainer) })
	}
	testutil.Equal(t, j.wantExact(t, 6).trained[0], 4)
}

func TestHooksMayAttachALogger(t *testing.T) {
	j, nans := newJob(t.TempDir(), 6), nanlogger.New()
	j.model = func(scope *model.Scope, spec any, inputs []*graph.Node) []*graph.Node {
		nans.Trace(inputs[0])
		return network(8, "hidden")(scope, spec, inputs)
	}
	j.hooks = func(_ *cairn.Run, loop *train.Loop) { nans.AttachToTrainer(loop.Trainer) }
	j.wantExact(t, 6)
}

func TestBatchWithoutSamplesIsPassedOver(t *testing.T) {
	j := newJob(t.TempDir(), 0)
	j.data = func() (*loader.Loader[gomlx.Batch], error) {
		src := loader.Map(loader.FromSlice(points(8)), func(_ loader.Sample, x float32) (float32, error) {
			if x == 0.25 {
				return 0, errors.New("unreadable")
			}
			return x, nil
		})
		return loader.NewCollated(src, loader.Options{MaxBad: 1}, sines)
	}
	res := j.wantExact(t, 6)
	testutil.Equal(t, []int64{res.run.Step(), res.trainer.GlobalStep()}, []int64{7, 7})
}

func TestLentTensorsAreNotFreed(t *testing.T) {
	j, buffer := newJob(t.TempDir(), 3), must(sines(gomlx.Batch{}, points(8)))
	plain := j.data
	j.data = func() (*loader.Loader[gomlx.Batch], error) {
		return loader.Lend(must(plain()), func(context.Context, loader.Batch[gomlx.Batch]) (loader.Loan[gomlx.Batch], error) {
			return loader.Loan[gomlx.Batch]{Data: buffer}, nil
		})
	}
	j.finish(t)
	testutil.Equal(t, tensors.MustCopyFlatData[float32](buffer.Inputs[0]), points(8))
}

func TestEvaluationCannotTakeTheRunsLoader(t *testing.T) {
	j, data := newJob(t.TempDir(), 10), must(epochsOf(100, 1)())
	j.data = epochsOf(100, 1)
	bad := j.at(8, func(_ *cairn.Run, loop *train.Loop) error {
		_, err := loop.Trainer.Eval(gomlx.NewDataset(t.Context(), "training", data))
		return err
	})
	bad.data = func() (*loader.Loader[gomlx.Batch], error) { return data, nil }
	testutil.WantError(t, bad.launch(t.Context()).err, "step 8", "a loader of its own")
	testutil.Equal(t, j.wantExact(t).trained[0], 4)
}

func TestFaultsAreErrors(t *testing.T) {
	hook := func(f func(*train.Loop) error) func(*job) {
		return func(j *job) { *j = j.at(2, func(_ *cairn.Run, loop *train.Loop) error { return f(loop) }) }
	}
	for want, change := range map[string]func(*job){
		"step 2: panic: boom": hook(func(*train.Loop) error { panic("boom") }),
		"out of range":        hook(func(l *train.Loop) error { return fmt.Errorf("%v", l.TrainStepDurations[9]) }),
		"step 2: train.Loop":  hook(func(*train.Loop) error { return io.EOF }),
		"changed the accumul": hook(func(l *train.Loop) error { return l.Trainer.AccumulateGradients(2) }),
		"a hook has trained": func(j *job) {
			j.accumulate = 2
			hook(func(l *train.Loop) error { return trainOnce(l.Trainer) })(j)
		},
		"has trained before": func(j *job) {
			j.before = func(_ *cairn.Run, trainer *train.Trainer) { testutil.Must(t, trainOnce(trainer)) }
		},
		"already visited":    func(j *job) { j.model = network(8, "twice", "twice") },
		"has 2 ranks":        func(j *job) { j.opts.World = 2 },
		"use FromCheckpoint": func(j *job) { j.opts.Resume = cairn.FromCursor },
		`"gomlx" is tracked twice`: func(j *job) {
			j.before = func(run *cairn.Run, _ *train.Trainer) { run.Track("gomlx", checkpoint.JSON(new(int))) }
		},
		"has a nil tensor": func(j *job) {
			j.data = batchesOf(loader.FromSlice([]gomlx.Batch{{Inputs: []*tensors.Tensor{nil}}}))
		},
	} {
		t.Run(want, func(t *testing.T) {
			j := newJob(t.TempDir(), 3)
			change(&j)
			testutil.WantError(t, j.launch(t.Context()).err, want)
		})
	}
	testutil.WantError(t, gomlx.Train(t.Context(), nil, nil, nil, gomlx.Options{}), "is nil")
}

func TestCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	j := newJob(t.TempDir(), 10)
	testutil.WantIs(t, j.at(6, func(*cairn.Run, *train.Loop) error { cancel(); return nil }).launch(ctx).err, context.Canceled)
	testutil.Equal(t, j.wantExact(t).trained[0], 4)
}
