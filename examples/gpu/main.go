// Gpu trains with its batches prefetched to a device and its weights kept there,
// evaluates as it goes, and keeps the best checkpoint. Without an NVIDIA GPU it
// runs on the host.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/cuda"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
)

func main() {
	dir := flag.String("dir", "runs/gpu", "the run's folder")
	steps := flag.Int64("steps", 20_000, "the step to end at")
	flag.Parse()
	if err := train(context.Background(), *dir, *steps); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, dir string, steps int64) error {
	dev, err := cuda.Open(cuda.Options{})
	if errors.Is(err, cuda.ErrUnavailable) {
		log.Printf("using the host: %v", err)
		dev, err = device.Host(device.Options{})
	}
	if err != nil {
		return err
	}
	defer dev.Close()

	run, err := cairn.Open(ctx, dir, cairn.Options{
		MaxSteps: steps, SaveMode: cairn.Async, KeepBest: 1, BestBy: "val/loss",
		GC: gc.Options{Every: 500, Release: dev.ReleaseCache},
	})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return errors.New("this program does not all-reduce its gradients, so it runs on one rank: see examples/dataparallel")
	}

	weights, err := device.Alloc[float32](dev, features)
	if err != nil {
		return err
	}
	run.Track("model", checkpoint.Tensors{"w": weights.Tensor()})

	trainSrc, valSrc := loader.FromSlice(samples()).Split(0.1, 1)
	data, err := prefetch(dev, trainSrc.Shuffle(42).Repeat(loader.Forever))
	if err != nil {
		return err
	}
	defer data.Close()
	val, err := prefetch(dev, valSrc)
	if err != nil {
		return err
	}
	defer val.Close()

	score := func(b loader.Batch[batch], scores *metrics.Averager) error {
		loss, err := step(ctx, weights, b.Data, 0)
		scores.Add("loss", loss, float64(len(b.IDs)))
		return err
	}
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		loss, err := step(ctx, weights, b.Data, 0.001)
		if err != nil {
			return err
		}
		run.Log("loss", loss)
		if b.Step%1000 == 0 { // This saves too, since BestBy is among the scores.
			if _, err := cairn.Evaluate(ctx, run, "val", val, score); err != nil {
				return err
			}
		}
	}
	curve, err := run.History(ctx, "val/loss")
	fmt.Println("validation loss by step:", curve)
	return err
}

// A batch is on the device.
type batch struct{ x, y *device.Array[float32] }

func prefetch(dev *device.Device, src loader.Source[sample]) (*loader.Loader[batch], error) {
	host, err := loader.New(src, loader.Options{Batch: 32, Prefetch: 2})
	if err != nil {
		return nil, err
	}
	return device.Prefetch(dev, host, device.PrefetchOptions{}, collate)
}

// collate writes the samples straight into pinned memory.
func collate(t *device.Transfer, samples []sample) (b batch, err error) {
	var x, y []float32
	if b.x, x, err = device.Stage[float32](t, len(samples), features); err != nil {
		return b, err
	}
	if b.y, y, err = device.Stage[float32](t, len(samples)); err != nil {
		return b, err
	}
	for i, s := range samples {
		copy(x[i*features:], s.X[:])
		y[i] = s.Y
	}
	return b, nil
}
