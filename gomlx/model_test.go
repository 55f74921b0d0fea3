package gomlx_test

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/norm"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// declare returns a function that gives a trainer a variable before Train.
func declare(name string, value *tensors.Tensor) func(*cairn.Run, *train.Trainer) {
	return func(_ *cairn.Run, trainer *train.Trainer) {
		trainer.Store().VariableWithValue(name, must(value.LocalClone())).SetTrainable(false)
	}
}

func TestChangedModelIsRefused(t *testing.T) {
	j := newJob(t.TempDir(), 4)
	j.model, j.before = network(8, "hidden", "second"), declare("table", tensors.FromValue([]int32{1, 2}))
	j.train.Varies = func(name string) bool { return name == "/table" }
	j.finish(t)
	j.opts.MaxSteps, j.opts.SaveEvery = 8, 1

	for name, c := range map[string]struct {
		change func(*job)
		want   []string
	}{
		"layer added":   {func(j *job) { j.model = network(8, "hidden", "second", "third") }, []string{"step 5", "new variables", "/third/dense/weights", "Options.Versions"}},
		"layer removed": {func(j *job) { j.model = network(8, "hidden") }, []string{"no longer uses", "/second/dense/weights"}},
		"layer renamed": {func(j *job) { j.model = network(8, "hidden", "other") }, []string{"/other/dense/biases", "/second/dense/biases"}},
		"layer resized": {func(j *job) { j.model = network(9, "hidden", "second") }, []string{"/hidden/dense", "(Float32)[1, 8]", "(Float32)[1, 9]", "Options.Versions"}},
		"optimizer": {
			func(j *job) { j.optimizer = optimizer.StochasticGradientDescent() },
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

func TestRaisedVersionRenewsAScope(t *testing.T) {
	for name, c := range map[string]struct {
		model  train.ModelFn
		scopes []string
		want   map[string][]int // the dimensions of variables, or nil for none
	}{
		"resized": {
			func(scope *model.Scope, _ any, inputs []*graph.Node) []*graph.Node {
				x := layers.DropoutStatic(scope, graph.Tanh(layers.NewDense(scope.In("hidden"), inputs[0], 8).WithBias(true).Done()), 0.25)
				return network(5, "second")(scope, nil, []*graph.Node{x})
			},
			[]string{"/second", "out"},
			map[string][]int{"/second/dense/weights": {8, 5}, "/AdamOptimizer/out/dense/weights_2nd_moment": {5, 1}},
		},
		"dropped": {network(8, "hidden"), []string{"/second"}, map[string][]int{"/second/dense/weights": nil, "/AdamOptimizer/second/dense/weights_1st_moment": nil}},
		"added":   {network(8, "hidden", "second", "third"), []string{"/third"}, map[string][]int{"/third/dense/weights": {8, 8}}},
	} {
		t.Run(name, func(t *testing.T) {
			// change trains the old model for four steps, and returns the job with the new one.
			change := func() (job, []string) {
				j := newJob(t.TempDir(), 4)
				j.model = network(8, "hidden", "second")
				old := j.finish(t).variables()
				j.model, j.opts.MaxSteps, j.train.Versions = c.model, 14, make(map[string]int)
				for _, scope := range c.scopes {
					j.train.Versions[scope] = 1
				}
				return j, old
			}
			hidden := func(variables []string) []string {
				return slices.DeleteFunc(variables, func(v string) bool { return !strings.Contains(v, "/hidden/") })
			}
			j, old := change()
			j.hooks = func(_ *cairn.Run, loop *train.Loop) {
				testutil.Equal(t, hidden(result{trainer: loop.Trainer}.variables()), hidden(old))
			}
			unbroken := j.finish(t)
			for name, dims := range c.want {
				var got []int
				if v := variable(unbroken.trainer, name); v != nil {
					got = v.Shape().Dimensions
				}
				testutil.Equal(t, got, dims)
			}

			// Later resumes renew nothing, also after an attempt without the option.
			j, _ = change()
			testutil.WantIs(t, j.at(6, crash).launch(t.Context()).err, errCrash)
			testutil.WantIs(t, j.at(9, crash).launch(t.Context()).err, errCrash)
			without := j.at(13, crash)
			without.train.Versions = nil
			testutil.WantIs(t, without.launch(t.Context()).err, errCrash)
			testutil.Equal(t, j.finish(t).variables(), unbroken.variables())
		})
	}
}

func TestNewRunRenewsNothing(t *testing.T) {
	j := newJob(t.TempDir(), 10)
	j.train.Versions = map[string]int{"/out": 3}
	j.wantExact(t, 6)
}

func TestPretrainedWeights(t *testing.T) {
	pretrained := tensors.FromValue([][]float32{{1, 2, 3, 4, 5, 6, 7, 8}})
	j := newJob(t.TempDir(), 10)
	j.before = declare("/hiden/dense/weights", pretrained)
	testutil.WantError(t, j.launch(t.Context()).err, "step 1", "does not use", "/hiden/dense/weights")

	j.before = declare(weightsName, pretrained)
	testutil.Equal(t, variable(j.wantExact(t, 6).trainer, weightsName).MustValue().Value(), pretrained.Value())

	// Once they are trained, the checkpoint's take their place.
	j.dir, j.before = t.TempDir(), func(_ *cairn.Run, trainer *train.Trainer) {
		trainer.Store().VariableWithValue(weightsName, pretrained.Value())
	}
	if last := tensors.MustCopyFlatData[float32](variable(j.wantExact(t, 6).trainer, weightsName).MustValue())[7]; last == 8 || last < 7.5 {
		t.Errorf("a weight that began at 8 is %g after 10 small steps", last)
	}
}

func TestFinishedRunInitializesNothing(t *testing.T) {
	j := newJob(t.TempDir(), 2)
	j.finish(t)
	j.model = network(8, "renamed")
	_, err := evaluate(t, j.finish(t).trainer)
	testutil.WantIs(t, err, gomlx.ErrModelChanged)
	testutil.WantError(t, err, "/renamed/dense")
}

func TestFrozenVariablesStayFrozen(t *testing.T) {
	j := newJob(t.TempDir(), 12).at(4, func(_ *cairn.Run, loop *train.Loop) error {
		variable(loop.Trainer, weightsName).SetTrainable(false)
		loop.Trainer.ResetComputationGraphs()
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
	j.model = func(scope *model.Scope, spec any, inputs []*graph.Node) []*graph.Node {
		if optimizer.GetGlobalStep(scope) < 6 {
			return network(8, "hidden")(scope, spec, inputs)
		}
		return network(8, "hidden", "late")(scope, spec, inputs)
	}
	j = j.at(6, func(_ *cairn.Run, loop *train.Loop) error {
		loop.Trainer.ResetComputationGraphs()
		return nil
	})
	testutil.WantError(t, j.launch(t.Context()).err, "step 7", "new variables", "/late/dense/weights")
	j.train.Varies = func(name string) bool { return strings.Contains(name, "/late/") }
	j.wantExact(t, 7, 10)
}

func TestBatchNormAndEvaluation(t *testing.T) {
	j := newJob(t.TempDir(), 10)
	j.model = func(scope *model.Scope, spec any, inputs []*graph.Node) []*graph.Node {
		x := norm.BatchNorm(scope, inputs[0], -1).UseBackendInference(false).Done()
		return network(8, "hidden")(scope, spec, []*graph.Node{x})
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
			scope := loop.Trainer.Store().Scope(dtype.String())
			for name, dims := range map[string][]int{"scalar": {}, "single": {1}, "matrix": {2, 3}} {
				v := scope.VariableWithValue(name, tensors.FromShape(shapes.Make(dtype, dims...)))
				testutil.Must(t, v.MustValue().MutableBytes(func(data []byte) { data[0], data[len(data)-1] = 1, 1 }))
			}
			scope.VariableWithValue("empty", tensors.FromShape(shapes.Make(dtype, 0, 2)))
		}
		return nil
	})
	testutil.Equal(t, j.finish(t).variables(), j.finish(t).variables())

	j.dir, j.before = t.TempDir(), declare("wide", tensors.FromScalar(complex128(1)))
	testutil.WantError(t, j.launch(t.Context()).err, "step 1", `"/wide" cannot be saved`, "Complex128")
}

func TestModelIsSavedApartAsPlainTensors(t *testing.T) {
	j := newJob(t.TempDir(), 3)
	j.optimizer = optimizer.Adam().Scope("mine").Done()
	want := tensors.MustCopyFlatData[float32](variable(j.finish(t).trainer, weightsName).MustValue())

	store, err := checkpoint.Open(t.Context(), must(storage.Dir(j.dir)), checkpoint.Options{})
	testutil.Must(t, err)
	defer store.Close()
	var saved map[string]checkpoint.RawTensor
	item := checkpoint.TensorFuncs(func() (checkpoint.Tensors, error) { return nil, nil }, func(all map[string]checkpoint.RawTensor) error { saved = all; return nil })
	must(store.Load(t.Context(), checkpoint.State{"gomlx": item}, checkpoint.Partial()))
	testutil.Equal(t, slices.Sorted(maps.Keys(saved)), []string{"/hidden/dense/biases", weightsName, "/out/dense/biases", "/out/dense/weights"})
	testutil.Equal(t, saved[weightsName].Data, must(binary.Append(nil, binary.LittleEndian, want)))
}
