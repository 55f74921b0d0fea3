// Gomlx trains a small GoMLX network to tell two spirals apart. Kill it at any
// time and run it again: it ends with the same weights.
//
//	go run . -dir /tmp/spirals
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"

	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/loader"
)

func main() {
	dir := flag.String("dir", "runs/spirals", "the run's folder")
	steps := flag.Int64("steps", 5000, "the step to train up to")
	flag.Parse()

	switch err := fit(context.Background(), *dir, *steps, os.Stdout); {
	case errors.Is(err, cairn.ErrPreempted):
		os.Exit(cairn.ExitPreempted)
	case err != nil:
		log.Fatal(err)
	}
}

func fit(ctx context.Context, dir string, steps int64, out io.Writer) error {
	training, validation := loader.FromSlice(spirals(2000)).Split(0.1, 1)
	data, err := loader.NewCollated(training.Shuffle(1).Repeat(loader.Forever), loader.Options{Batch: 32, Prefetch: 2}, collate)
	if err != nil {
		return err
	}
	defer data.Close()
	heldOut, err := loader.NewCollated(validation, loader.Options{Batch: 100}, collate)
	if err != nil {
		return err
	}
	defer heldOut.Close()

	run, err := cairn.Open(ctx, dir, cairn.Options{MaxSteps: steps, SaveEvery: 500, SaveMode: cairn.Async})
	if err != nil {
		return err
	}
	defer run.Close()

	store := model.NewStore()
	store.SetParam(model.ParamInitialSeed, int64(1))
	adam := optimizer.Adam().LearningRate(0.01).Done()
	trainer := train.NewTrainer(gobackend.GetBackend(), store, network, loss.BinaryCrossentropyLogits, adam, nil, nil)

	err = gomlx.Train(ctx, run, trainer, data, gomlx.Options{Hooks: func(loop *train.Loop) {
		loop.OnStep("log", 0, func(_ *train.Loop, metrics []*tensors.Tensor) error {
			run.Log("loss", float64(tensors.ToScalar[float32](metrics[0])))
			return nil
		})
	}})
	if err != nil {
		return err
	}

	metrics, err := trainer.Eval(gomlx.NewDataset(ctx, "validation", heldOut))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, "validation loss", metrics[0].Value())
	return err
}

func network(scope *model.Scope, x *graph.Node) *graph.Node {
	for i := range 2 {
		x = graph.Tanh(layers.NewDense(scope.In("hidden_%d", i), x, 32).WithBias(true).Done())
		x = layers.DropoutStatic(scope, x, 0.05)
	}
	return layers.NewDense(scope.In("logit"), x, 1).WithBias(true).Done()
}

type point struct{ X, Y, Arm float32 }

func spirals(n int) []point {
	points := make([]point, n)
	for i := range points {
		radius, arm := 0.3+2*float64(i)/float64(n), float64(i%2)
		y, x := math.Sincos(3*radius + math.Pi*arm)
		points[i] = point{float32(radius * x), float32(radius * y), float32(arm)}
	}
	return points
}

func collate(_ gomlx.Batch, points []point) (gomlx.Batch, error) {
	var places, arms []float32
	for _, p := range points {
		places, arms = append(places, p.X, p.Y), append(arms, p.Arm)
	}
	return gomlx.Batch{
		Inputs: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(places, len(points), 2)},
		Labels: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(arms, len(points), 1)},
	}, nil
}
