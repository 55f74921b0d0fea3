package gomlx_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// withTail returns 21 samples in batches of 8.
func withTail(tail loader.Tail) func() (*loader.Loader[gomlx.Batch], error) {
	return func() (*loader.Loader[gomlx.Batch], error) {
		return loader.NewCollated(loader.FromSlice(points(21)), loader.Options{Batch: 8, Tail: tail}, sines)
	}
}

func TestPadsAreNeitherTrainedOnNorScored(t *testing.T) {
	kept, padded := newJob(t.TempDir(), 0), newJob(t.TempDir(), 0)
	kept.data, padded.data, padded.opts.SaveEvery = withTail(loader.KeepTail), withTail(loader.PadTail), 1
	res := padded.wantExact(t, 3)
	testutil.Equal(t, res.variables(), kept.finish(t).variables())

	score := func(j job) any {
		data := must(j.data())
		defer data.Close()
		return must(res.trainer.Eval(gomlx.NewDataset(t.Context(), "validation", data)))[0].Value()
	}
	testutil.Equal(t, score(padded), score(kept))
}

func TestMaskKeepsTheShape(t *testing.T) {
	var compiled int
	cut := newJob(t.TempDir(), 0)
	cut.data = withTail(loader.PadTail)
	cut.model = func(scope *model.Scope, _ any, inputs []*graph.Node) []*graph.Node {
		compiled++
		return []*graph.Node{layers.NewDense(scope, inputs[0], 1).WithBias(true).Done()}
	}
	masked := cut
	masked.train.Mask = func(b gomlx.Batch, pads int) (gomlx.Batch, error) {
		mask := slices.Concat(slices.Repeat([]bool{true}, 8-pads), make([]bool, pads))
		b.Labels = append(b.Labels, tensors.FromValue(mask))
		return b, nil
	}
	// The moment holds the last batch's gradient.
	moment := func(res result) float64 {
		return float64(tensors.MustCopyFlatData[float32](variable(res.trainer, "/AdamOptimizer/dense/weights_1st_moment").MustValue())[0])
	}
	got := moment(masked.unbroken(t))
	testutil.Equal(t, compiled, 1)
	if want := moment(cut.unbroken(t)); math.Abs(got-want) > 1e-6 {
		t.Errorf("the moment is %g with a mask, and %g without the pads", got, want)
	}

	masked.train.Mask = func(gomlx.Batch, int) (gomlx.Batch, error) { return gomlx.Batch{}, errors.New("no mask") }
	testutil.WantError(t, masked.launch(t.Context()).err, "batch 1: no mask")
}

func TestPadsAreCutOnlyFromRows(t *testing.T) {
	drainWith := func(extra any) error {
		data := must(loader.NewCollated(loader.FromSlice(points(3)), loader.Options{Batch: 2, Tail: loader.PadTail},
			func(b gomlx.Batch, xs []float32) (gomlx.Batch, error) {
				b, err := sines(b, xs)
				b.Inputs = append(b.Inputs, tensors.MustFromAnyValue(extra))
				return b, err
			}))
		defer data.Close()
		_, err := drain(gomlx.NewDataset(t.Context(), "padded", data))
		return err
	}
	testutil.Must(t, drainWith(0.5))
	testutil.WantError(t, drainWith([]int32{1, 2, 3}), "batch 2", "cannot cut 1 pads", "(Int32)[3]", "KeepTail")
}

// raggedLengths is more than the 32 graphs that GoMLX allows an executor.
const raggedLengths = 37

// ragged returns batches of sequences whose length changes with every batch. A sample
// is sometimes unreadable, and a pad takes its place.
func ragged() (*loader.Loader[gomlx.Batch], error) {
	const batch = 4
	indexes := make([]int, batch*raggedLengths)
	for i := range indexes {
		indexes[i] = i
	}
	sequences := loader.Map(loader.FromSlice(indexes).Repeat(loader.Forever), func(_ loader.Sample, i int) ([]float32, error) {
		if i%29 == 5 {
			return nil, errors.New("unreadable")
		}
		return points(50 + i)[:1+i/batch], nil
	})
	return loader.NewCollated(sequences, loader.Options{Batch: batch, Tail: loader.PadTail, MaxBad: 1000, Prefetch: 2},
		func(_ gomlx.Batch, rows [][]float32) (gomlx.Batch, error) {
			var last [][]float32
			for _, row := range rows {
				last = append(last, row[len(row)-1:])
			}
			return gomlx.Batch{Inputs: []*tensors.Tensor{tensors.FromValue(rows)}, Labels: []*tensors.Tensor{tensors.FromValue(last)}}, nil
		})
}

// pooled is a model for sequences of any length.
func pooled(scope *model.Scope, spec any, inputs []*graph.Node) []*graph.Node {
	return network(8, "hidden")(scope, spec, []*graph.Node{graph.ReduceAndKeep(inputs[0], graph.ReduceMean, 1)})
}

func TestAnyNumberOfShapes(t *testing.T) {
	j := newJob(t.TempDir(), raggedLengths+3)
	j.data = ragged
	var compiled int
	j.model = func(scope *model.Scope, spec any, inputs []*graph.Node) []*graph.Node {
		compiled++
		return pooled(scope, spec, inputs)
	}
	j.opts.SaveEvery = 20
	testutil.Equal(t, j.wantExact(t, 22).trained[0], 20)
	testutil.Equal(t, compiled, 22+20+raggedLengths)

	j.hooks = func(_ *cairn.Run, loop *train.Loop) {
		loop.Trainer.OnExecCreation(func(exec *model.Exec, _ train.GraphType) { exec.SetMaxCache(2) })
	}
	j.dir = t.TempDir()
	testutil.WantError(t, j.launch(t.Context()).err, "step 3", "cache size")
}
