// Quickstart fits a line to noisy points. Kill it and start it again: it ends
// with the same weights.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

type point struct{ X, Y float64 }

func main() {
	dir := flag.String("dir", "runs/quickstart", "the run's folder")
	steps := flag.Int64("steps", 100_000, "the step to end at")
	flag.Parse()
	if err := train(context.Background(), *dir, *steps); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, dir string, steps int64) error {
	run, err := cairn.Open(ctx, dir, cairn.Options{SaveEvery: 1000, MaxSteps: steps})
	if err != nil {
		return err
	}
	defer run.Close()

	w := make([]float64, 2) // the slope and the intercept
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorVar(&w)})

	data, err := loader.New(loader.FromSlice(points()).Shuffle(42).Repeat(loader.Forever), loader.Options{Batch: 16})
	if err != nil {
		return err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for _, p := range batch.Data {
			miss := w[0]*p.X + w[1] - p.Y
			w[0] -= 0.001 * miss * p.X
			w[1] -= 0.001 * miss
			run.Log("loss", miss*miss)
		}
	}
	loss, _ := run.Metric("loss")
	fmt.Printf("y = %v x + %v, loss %v\n", w[0], w[1], loss.Smoothed.Value())
	return nil
}

// points returns samples of y = 3x + 1.
func points() []point {
	rng := rand.New(rand.NewPCG(1, 2))
	all := make([]point, 1000)
	for i := range all {
		x := rng.NormFloat64()
		all[i] = point{x, 3*x + 1 + rng.NormFloat64()/10}
	}
	return all
}
