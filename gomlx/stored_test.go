package gomlx_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/storedruns"
	"github.com/cairn/cairn/loader"
)

// The run ends within an epoch of a wrapped data set, whose digest is in its state.
func TestStoredRunsGoOn(t *testing.T) {
	storedruns.Stored(t, map[string]storedruns.Case{"line": {
		Store:    func(t *testing.T, dir string) { fitLine(t, dir, 13) },
		Continue: func(t *testing.T, dir string) string { return fitLine(t, dir, 18) },
	}})
}

// firstNames gives GoMLX's own variables the names under which the first release told them.
var firstNames = strings.NewReplacer("/AdamOptimizer/step", "/AdamOptimizer/global_step", "#rngState_philox", "#rngState")

// fitLine tells the restored variables exactly. Of the losses that follow it gives only
// a few digits, since processors round differently.
func fitLine(t *testing.T, dir string, steps int64) string {
	var xs, ys [][]float32
	for i := range 20 {
		xs, ys = append(xs, []float32{float32(i) / 8}), append(ys, []float32{float32(i)/4 + 1})
	}
	points, err := dataset.InMemoryFromData(backend(), "points", []any{xs}, []any{ys})
	testutil.Must(t, err)
	points.BatchSize(2, true)
	src := gomlx.FromDataset("points", func(int64) (train.Dataset, error) { return points, nil })
	data, err := loader.NewBatched(src.Repeat(loader.Forever), loader.Options{})
	testutil.Must(t, err)
	defer data.Close()
	var warnings testutil.Buffer
	run, err := cairn.Open(t.Context(), filepath.Join(dir, "run"), cairn.Options{MaxSteps: steps, Logger: warnings.Warnings()})
	testutil.Must(t, err)
	defer run.Close()

	line := func(scope *model.Scope, _ any, inputs []*graph.Node) []*graph.Node {
		return []*graph.Node{layers.NewDense(scope, inputs[0], 1).WithBias(true).Done()}
	}
	store := model.NewStore()
	trainer := train.NewTrainer(backend(), store, line, loss.MeanSquaredError, optimizer.Adam().LearningRate(0.1).Done(), nil, nil)
	var story strings.Builder
	testutil.Must(t, gomlx.Train(t.Context(), run, trainer, data, gomlx.Options{Hooks: func(loop *train.Loop) {
		for v := range store.IterVariables() {
			fmt.Fprintln(&story, firstNames.Replace(v.Path()), v.Trainable, v.MustValue().Value())
		}
		loop.OnStep("tell", 0, func(loop *train.Loop, metrics []*tensors.Tensor) error {
			fmt.Fprintf(&story, "loop step %d: loss %.4f, average %.4f\n", loop.LoopStep, metrics[0].Value(), metrics[1].Value())
			return nil
		})
	}}))
	testutil.Must(t, run.Close())
	testutil.Equal(t, warnings.String(), "")
	return story.String()
}
