package gomlx_test

import (
	"strings"
	"testing"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers/batchnorm"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// declare returns a function that gives a trainer a variable before Train.
func declare(name string, value *tensors.Tensor) func(*cairn.Run, *train.Trainer) {
	return func(_ *cairn.Run, trainer *train.Trainer) {
		trainer.Context().VariableWithValue(name, must(value.LocalClone())).SetTrainable(false)
	}
}

func TestChangedModelIsRefused(t *testing.T) {
	j := newJob(t.TempDir(), 4)
	j.model, j.before = network(8, "hidden", "second"), declare("table", tensors.FromValue([]int32{1, 2}))
	j.finish(t)
	j.opts.MaxSteps, j.opts.SaveEvery = 8, 1

	for name, c := range map[string]struct {
		change func(*job)
		want   []string
	}{
		"layer added":   {func(j *job) { j.model = network(8, "hidden", "second", "third") }, []string{"step 5", "new variables", "/third/dense/weights"}},
		"layer removed": {func(j *job) { j.model = network(8, "hidden") }, []string{"no longer uses", "/second/dense/weights"}},
		"layer renamed": {func(j *job) { j.model = network(8, "hidden", "other") }, []string{"/other/dense/biases", "/second/dense/biases"}},
		"layer resized": {func(j *job) { j.model = network(9, "hidden", "second") }, []string{"/hidden/dense", "(Float32)[1 8]", "(Float32)[1 9]"}},
		"optimizer": {
			func(j *job) { j.optimizer = optimizers.StochasticGradientDescent() },
			[]string{"no longer uses", "/AdamOptimizer/", "and 1 more"},
		},
		"declared anew": {
			func(j *job) { j.before = declare("extra", tensors.FromScalar(1.0)) },
			[]string{"resuming from step 4", `new variables ["/extra"]`},
		},
		"declared otherwise": {
			func(j *job) { j.before = declare("table", tensors.FromValue([]int64{1, 2})) },
			[]string{`"/table" is (Int32)[2] in the checkpoint, but (Int64)[2] in the model`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			changed := j
			c.change(&changed)
			testutil.WantError(t, changed.launch(t.Context()).err, c.want...)
		})
	}
	testutil.Equal(t, j.wantExact(t).trained[0], 4)
}

func TestFinishedRunInitializesNothing(t *testing.T) {
	j := newJob(t.TempDir(), 2)
	j.finish(t)
	j.model = network(8, "renamed")
	_, err := evaluate(t, j.finish(t).trainer)
	testutil.WantError(t, err, "/renamed/dense", "does not exist")
}

func TestFrozenVariablesStayFrozen(t *testing.T) {
	j := newJob(t.TempDir(), 12).at(4, func(_ *cairn.Run, loop *train.Loop) error {
		variable(loop.Trainer, weightsName).SetTrainable(false)
		loop.Trainer.SetContext(loop.Trainer.Context().Checked(false)).ResetComputationGraphs()
		return nil
	})
	// The verdict is the same whether or not a resume comes in between.
	for range 2 {
		err := j.launch(t.Context()).err
		testutil.WantIs(t, err, gomlx.ErrModelChanged)
		testutil.WantError(t, err, "step 5", "weights_1st_moment", "Options.Varies")
	}
	j.train.Varies = func(name string) bool { return strings.Contains(name, weightsName) }
	testutil.Equal(t, variable(j.wantExact(t, 10).trainer, weightsName).Trainable, false)
}

func TestModelThatGrows(t *testing.T) {
	j := newJob(t.TempDir(), 12)
	j.model = func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		if optimizers.GetGlobalStep(ctx) < 6 {
			return network(8, "hidden")(ctx, spec, inputs)
		}
		return network(8, "hidden", "late")(ctx, spec, inputs)
	}
	j = j.at(6, func(_ *cairn.Run, loop *train.Loop) error {
		loop.Trainer.SetContext(loop.Trainer.Context().Checked(false)).ResetComputationGraphs()
		return nil
	})
	testutil.WantError(t, j.launch(t.Context()).err, "step 7", "new variables", "/late/dense/weights")
	j.train.Varies = func(name string) bool { return strings.Contains(name, "/late/") }
	j.wantExact(t, 7, 10)
}

func TestBatchNormAndEvaluation(t *testing.T) {
	j := newJob(t.TempDir(), 10)
	j.model = func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		x := batchnorm.New(ctx, inputs[0], -1).UseBackendInference(false).Done()
		return network(8, "hidden")(ctx, spec, []*graph.Node{x})
	}
	var losses []float32
	j.hooks = func(_ *cairn.Run, loop *train.Loop) {
		train.EveryNSteps(loop, 3, "evaluate", 0, func(*train.Loop, []*tensors.Tensor) error {
			loss, err := evaluate(t, loop.Trainer)
			losses = append(losses, loss)
			return err
		})
	}
	j.wantExact(t, 5)
	testutil.Equal(t, losses[:3], losses[3:])
}

func TestEveryElementType(t *testing.T) {
	types := []dtypes.DType{
		dtypes.Bool, dtypes.Uint8, dtypes.Uint16, dtypes.Uint32, dtypes.Uint64, dtypes.Int8, dtypes.Int16, dtypes.Int32, dtypes.Int64,
		dtypes.Float16, dtypes.BFloat16, dtypes.Float32, dtypes.Float64, dtypes.Complex64,
	}
	j := newJob(t.TempDir(), 6).at(1, func(_ *cairn.Run, loop *train.Loop) error {
		for _, dtype := range types {
			scope := loop.Trainer.Context().In(dtype.String())
			for name, dims := range map[string][]int{"scalar": {}, "single": {1}, "matrix": {2, 3}} {
				v := scope.Checked(false).VariableWithValue(name, tensors.FromShape(shapes.Make(dtype, dims...)))
				testutil.Must(t, v.MustValue().MutableBytes(func(data []byte) { data[0], data[len(data)-1] = 1, 1 }))
			}
			scope.Checked(false).VariableWithValue("empty", tensors.FromShape(shapes.Make(dtype, 0, 2)))
		}
		return nil
	})
	testutil.Equal(t, j.finish(t).variables(), j.finish(t).variables())

	j.dir, j.before = t.TempDir(), declare("wide", tensors.FromScalar(complex128(1)))
	testutil.WantError(t, j.launch(t.Context()).err, "step 1", `"/wide" cannot be saved`, "Complex128")
}

func TestVariablesArePlainTensors(t *testing.T) {
	j := newJob(t.TempDir(), 3)
	want := tensors.MustCopyFlatData[float32](variable(j.finish(t).trainer, weightsName).MustValue())

	store, err := checkpoint.Open(t.Context(), must(storage.Dir(j.dir)), checkpoint.Options{})
	testutil.Must(t, err)
	defer store.Close()
	got := make([]float32, 8)
	_, err = store.Load(t.Context(), checkpoint.State{"gomlx": checkpoint.Tensors{weightsName: checkpoint.TensorOf(got, 1, 8)}}, checkpoint.Partial())
	testutil.Must(t, err)
	testutil.Equal(t, got, want)
}
