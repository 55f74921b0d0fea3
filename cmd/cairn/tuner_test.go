package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

// tunerMain is a trainer whose weights after step n are n × -lr, 1 and 30,000 × n. Its best step is 2.
func tunerMain() {
	flags := flag.NewFlagSet("tuner", flag.ExitOnError)
	dir, steps, rate := flags.String("dir", "", "the run"), flags.Int64("steps", 4, "the last step"), flags.Float64("lr", 1, "the learning rate")
	compress := flags.Bool("compress", false, "compress the checkpoints")
	flags.Int("width", 1, "a fixed setting")
	flags.String("login", "", "a secret setting")
	_ = flags.Parse(os.Args[1:])
	if err := tune(context.Background(), *dir, cairn.Options{MaxSteps: *steps, Compress: *compress}, flags, float32(*rate)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func tune(ctx context.Context, dir string, opts cairn.Options, flags *flag.FlagSet, rate float32) error {
	opts.SaveEvery, opts.Keep, opts.KeepBest, opts.BestBy = 1, checkpoint.KeepAll, 1, "loss"
	run, err := cairn.Open(ctx, dir, opts)
	if err != nil {
		return err
	}
	defer run.Close()
	w, count := []float32{0, 1, 0}, []int64{0}
	var schedule struct{ Rate float32 }
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorOf(w), "count": checkpoint.TensorOf(count)})
	run.Track("schedule", checkpoint.JSON(&schedule))
	run.Configure(flags, cairn.Fixed("width"), cairn.Secret("login"))
	run.Attach("config.json", []byte(`{"dtype": "float16"}`+"\n"))
	data, err := loader.New(loader.FromSlice(make([]int, 100)), loader.Options{})
	if err != nil {
		return err
	}
	defer data.Close()
	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		w[0], w[2], count[0], schedule.Rate = w[0]+rate, w[2]+30_000, batch.Step, rate
		run.Log("loss", math.Abs(float64(batch.Step)-2.25))
	}
	return nil
}
