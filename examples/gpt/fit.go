package main

import (
	"context"
	"fmt"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
)

// fit trains the model until the run ends, and evaluates it on the way.
func fit(ctx context.Context, run *cairn.Run, backend compute.Backend, c config, data, heldOut *loader.Loader[gomlx.Batch]) error {
	store := model.NewStore()
	store.SetParam(model.ParamInitialSeed, int64(1))
	annealed := func(scope *model.Scope, tokens, positions *graph.Node) *graph.Node {
		cosineschedule.New(scope, tokens.Graph(), dtypes.Float32).NumCycles(1).LearningRate(c.LearningRate).Done()
		return c.logits(scope, tokens, positions)
	}
	adamW := optimizer.Adam().WeightDecay(0.01).Done()
	trainer := train.NewTrainer(backend, store, annealed, loss.SparseCategoricalCrossEntropyLogits, adamW, nil, nil)
	if err := trainer.AccumulateGradients(c.Accumulate); err != nil {
		return err
	}
	score, err := scorer(backend, store, c.architecture)
	if err != nil {
		return err
	}

	afterBatch := func(_ *train.Loop, results []*tensors.Tensor) error {
		run.Log("loss", float64(tensors.ToScalar[float32](results[0])))
		step := run.Step() + 1
		if updated := trainer.GlobalStep() == step; !updated || step%c.EvalEvery != 0 && step != c.Steps {
			return nil
		}
		// The run saves this step, since val/loss says which checkpoint is best.
		val, err := cairn.Evaluate(ctx, run, "val", heldOut, score)
		if err != nil {
			return err
		}
		trained, _ := run.Metric("loss")
		fmt.Printf("step %d: loss %.3f, val/loss %.3f\n", step, trained.Value, val["loss"])
		return nil
	}
	return gomlx.Train(ctx, run, trainer, data, gomlx.Options{Hooks: func(loop *train.Loop) { loop.OnStep("log", 0, afterBatch) }})
}

// scorer returns a function that adds a batch's loss to an evaluation, weighted by its tokens.
func scorer(backend compute.Backend, store *model.Store, a architecture) (func(loader.Batch[gomlx.Batch], *metrics.Averager) error, error) {
	exec, err := model.NewExec2(backend, store, func(scope *model.Scope, tokens, positions, next, hasNext *graph.Node) (mean, count *graph.Node) {
		mean = loss.SparseCategoricalCrossEntropyLogits([]*graph.Node{next, hasNext}, []*graph.Node{a.logits(scope, tokens, positions)})
		return mean, graph.ReduceAllSum(graph.ConvertDType(hasNext, dtypes.Float32))
	})
	return func(b loader.Batch[gomlx.Batch], sums *metrics.Averager) error {
		mean, count, err := exec.Call(b.Data.Inputs[0], b.Data.Inputs[1], b.Data.Labels[0], b.Data.Labels[1])
		if err != nil {
			return err
		}
		sums.Add("loss", float64(tensors.ToScalar[float32](mean)), float64(tensors.ToScalar[float32](count)))
		return b.Data.Finalize()
	}, err
}
