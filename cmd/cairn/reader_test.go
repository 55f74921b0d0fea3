package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/exec"
	"slices"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

// reader is a trainer on the lines of a file, whose model is the lines that it has
// seen. It crashes on the line "poison", and its loss stays high after "spike".
func reader() {
	dir, input, steps := flag.String("dir", "run", ""), flag.String("data", "lines.txt", ""), flag.Int64("steps", 0, "")
	flag.Parse()
	if err := readLines(context.Background(), *dir, *input, *steps); err != nil {
		log.Fatal(err)
	}
}

func readLines(ctx context.Context, dir, input string, steps int64) (err error) {
	run, err := cairn.Open(ctx, dir, cairn.Options{SaveEvery: 2, MaxSteps: steps, Keep: checkpoint.KeepAll})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	var seen []string
	run.Track("seen", checkpoint.JSON(&seen))
	lines, err := dataset.Lines(ctx, input, dataset.LineOptions{})
	if err != nil {
		return err
	}
	defer lines.Close()
	data, err := loader.New(loader.From(lines), loader.Options{Batch: 2, Prefetch: 2})
	if err != nil {
		return err
	}
	defer data.Close()
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		if slices.Contains(b.Data, "poison") {
			panic("cannot digest this")
		}
		seen = append(seen, b.Data...)
		run.Log("loss", map[bool]float64{false: 1, true: 99}[slices.Contains(seen, "spike")])
	}
	fmt.Println("seen", seen)
	return nil
}

// canMount reports whether a script may have a small disk of its own.
func canMount(dir string) bool {
	return exec.Command("unshare", "-rm", "mount", "-t", "tmpfs", "none", dir).Run() == nil
}
