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
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

var (
	dir   = flag.String("dir", "runs/line", "the run's folder")
	steps = flag.Int64("steps", 1000, "the step to end at")
	lr    = flag.Float64("lr", 0.001, "the learning rate")
)

func main() {
	flag.Parse()
	if err := train(context.Background()); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted) // A signal stopped the run, and it has saved.
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	run, err := cairn.Open(ctx, *dir, cairn.Options{SaveEvery: 200, MaxSteps: *steps})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return errors.New("this program does not all-reduce its gradients, so it runs on one rank: see examples/dataparallel")
	}

	w, momentum := make([]float64, 2), make([]float64, 2)
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorVar(&w)})
	run.Track("optimizer", checkpoint.Tensors{"momentum": checkpoint.TensorVar(&momentum)})

	src := loader.FromSlice(points()).Shuffle(42).Repeat(loader.Forever)
	data, err := loader.New(src, loader.Options{Batch: 8})
	if err != nil {
		return err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		var grad [2]float64
		for _, p := range batch.Data {
			miss := w[0]*p.X + w[1] - p.Y
			grad[0] += miss * p.X
			grad[1] += miss
			run.Log("loss", miss*miss)
		}
		for i := range w {
			momentum[i] = 0.9*momentum[i] + 0.1*grad[i]
			w[i] -= *lr * momentum[i]
		}
		time.Sleep(10 * time.Millisecond) // This leaves you time to kill the program.
	}
	fmt.Printf("y = %v x + %v\n", w[0], w[1])
	return nil
}

type point struct{ X, Y float64 }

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
