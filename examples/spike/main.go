// Spike trains on data with one corrupt row, which makes the loss jump. It is for
// trying out `cairn rollback` and `cairn skip`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

var (
	dir      = flag.String("dir", "runs/spike", "the run's folder")
	steps    = flag.Int64("steps", 5000, "the step to end at")
	dataPath = flag.String("data", "points.jsonl", "the data, which is generated if it is missing")
)

type point struct {
	X float64 `json:"x"`
	Y float64 `json:"y"`
}

func main() {
	flag.Parse()
	if _, err := os.Stat(*dataPath); errors.Is(err, fs.ErrNotExist) {
		if err := storage.WriteFile(*dataPath, writePoints); err != nil {
			log.Fatal(err)
		}
	}
	if err := train(context.Background()); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	// KeepEvery leaves checkpoints to go back to, however late a spike is noticed.
	run, err := cairn.Open(ctx, *dir, cairn.Options{MaxSteps: *steps, SaveEvery: 1000, KeepEvery: 1000})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return errors.New("this program does not all-reduce its gradients, so it runs on one rank: see examples/dataparallel")
	}

	w := make([]float64, 2)
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorVar(&w)})

	points, err := dataset.JSONLines[point](ctx, *dataPath, dataset.JSONOptions{})
	if err != nil {
		return err
	}
	defer points.Close()
	data, err := loader.New(loader.From(points).Shuffle(42).Repeat(loader.Forever), loader.Options{Batch: 4})
	if err != nil {
		return err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		before, logged := run.Metric("loss")
		for _, p := range batch.Data {
			miss := w[0]*p.X + w[1] - p.Y
			w[0] -= 0.0005 * miss * p.X
			w[1] -= 0.0005 * miss
			run.Log("loss", miss*miss)
		}
		if now, _ := run.Metric("loss"); logged && now.Value > 100*before.Smoothed.Value() {
			fmt.Printf("loss spike at step %d: %.3g\n", batch.Step, now.Value)
		}
	}
	fmt.Printf("y = %.3f x + %.3f\n", w[0], w[1])
	return nil
}

// writePoints writes samples of y = 3x + 1. One y is in the wrong unit.
func writePoints(w io.Writer) error {
	rng := rand.New(rand.NewPCG(1, 2))
	for row := range 20_000 {
		x := rng.NormFloat64()
		y := 3*x + 1 + rng.NormFloat64()/10
		if row == 12_345 {
			y *= 1000
		}
		if _, err := fmt.Fprintf(w, "{\"x\": %.3f, \"y\": %.3f}\n", x, y); err != nil {
			return err
		}
	}
	return nil
}
