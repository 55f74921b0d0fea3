package gomlx_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/gomlx/compute/gobackend"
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
	"github.com/cairn/cairn/loader"
)

// The second launch has a larger budget, and goes on where the first ended.
func ExampleTrain() {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	line := func(scope *model.Scope, _ any, inputs []*graph.Node) []*graph.Node {
		return []*graph.Node{layers.NewDense(scope, inputs[0], 1).WithBias(true).Done()}
	}
	collate := func(_ gomlx.Batch, points [][2]float32) (gomlx.Batch, error) {
		var xs, ys [][]float32
		for _, p := range points {
			xs, ys = append(xs, p[:1]), append(ys, p[1:])
		}
		return gomlx.Batch{Inputs: []*tensors.Tensor{tensors.FromValue(xs)}, Labels: []*tensors.Tensor{tensors.FromValue(ys)}}, nil
	}
	launch := func(ctx context.Context, steps int64) error {
		points := loader.FromSlice([][2]float32{{0, 1}, {1, 3}, {2, 5}, {3, 7}})
		data, err := loader.NewCollated(points.Shuffle(1).Repeat(loader.Forever), loader.Options{Batch: 2}, collate)
		if err != nil {
			return err
		}
		defer data.Close()
		run, err := cairn.Open(ctx, dir, cairn.Options{MaxSteps: steps, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		defer run.Close()

		trainer := train.NewTrainer(gobackend.GetBackend(), model.NewStore(), line, loss.MeanSquaredError, optimizer.Adam().Done(), nil, nil)
		return gomlx.Train(ctx, run, trainer, data, gomlx.Options{Hooks: func(loop *train.Loop) {
			fmt.Println("starting at step", trainer.GlobalStep())
			train.EveryNSteps(loop, 10, "report", 0, func(*train.Loop, []*tensors.Tensor) error {
				fmt.Println("step", trainer.GlobalStep())
				return nil
			})
		}})
	}

	for _, steps := range []int64{15, 30} {
		if err := launch(context.Background(), steps); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// starting at step 0
	// step 10
	// starting at step 15
	// step 20
	// step 30
}

func ExampleFromDataset() {
	ctx := context.Background()
	numbers := []float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
	ds, err := dataset.InMemoryFromData(gobackend.GetBackend(), "numbers", []any{numbers}, nil)
	if err != nil {
		log.Fatal(err)
	}
	ds.BatchSize(2, true)
	src := gomlx.FromDataset("numbers", func(int64) (train.Dataset, error) { return ds, nil })
	data, err := loader.NewBatched(src, loader.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer data.Close()

	first, err := data.Next(ctx)
	if err == nil {
		err = data.Restore(first.State)
	}
	if err != nil {
		log.Fatal(err)
	}
	second, err := data.Next(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(first.Data.Inputs[0].Value(), second.Data.Inputs[0].Value())

	ds.Shuffle() // without a seed
	if err = data.Reset(); err == nil {
		_, err = data.Next(ctx)
	}
	fmt.Println(errors.Is(err, gomlx.ErrNotRepeatable))
	// Output:
	// [1 2] [3 4]
	// true
}
