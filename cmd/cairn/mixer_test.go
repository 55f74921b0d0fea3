package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

// A mixerJob packs the lines of text files, each given as PATH=WEIGHT, and prints its rows.
type mixerJob struct {
	dir, rewrite string
	split        float64
	opts         cairn.Options
}

func mixerMain() {
	var j mixerJob
	flags := flag.NewFlagSet("mixer", flag.ExitOnError)
	flags.StringVar(&j.dir, "dir", "run", "the run")
	flags.Int64Var(&j.opts.MaxSteps, "steps", 0, "the last step")
	flags.Float64Var(&j.split, "split", 0, "the fraction of each file that is held out")
	flags.StringVar(&j.rewrite, "rewrite", "", "a file whose first byte changes in the last step")
	_ = flags.Parse(os.Args[1:])
	if err := j.train(context.Background(), flags.Args()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (j *mixerJob) part(ctx context.Context, arg string) (p loader.Part[[]byte], err error) {
	path, weight, _ := strings.Cut(arg, "=")
	lines, err := dataset.Lines(ctx, path, dataset.LineOptions{})
	if err != nil {
		return p, err
	}
	src := loader.From(lines)
	if j.split > 0 {
		src, _ = src.Split(j.split, 1)
	}
	p.Name, _, _ = strings.Cut(path[strings.LastIndex(path, "/")+1:], ".")
	p.Source = loader.Map(src.Repeat(loader.Forever), func(_ loader.Sample, line string) ([]byte, error) { return []byte(line), nil })
	p.Weight, err = strconv.ParseFloat(weight, 64)
	return p, err
}

func (j *mixerJob) train(ctx context.Context, args []string) (err error) {
	parts := make([]loader.Part[[]byte], len(args))
	for i, arg := range args {
		if parts[i], err = j.part(ctx, arg); err != nil {
			return err
		}
	}
	data, err := loader.New(loader.Pack(loader.Mix(1, parts...), loader.PackOptions{Length: 6}), loader.Options{Batch: 2, Lanes: 2})
	if err != nil {
		return err
	}
	defer data.Close()
	run, err := cairn.Open(ctx, j.dir, j.opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	var steps int
	run.Track("steps", checkpoint.JSON(&steps))
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for _, row := range b.Data {
			fmt.Printf("%s\n", row.Tokens)
		}
		if steps++; j.rewrite != "" && b.Step == j.opts.MaxSteps {
			if err := overwriteFirstByte(j.rewrite); err != nil {
				return err
			}
		}
	}
	return nil
}

func overwriteFirstByte(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString("X")
	return errors.Join(err, f.Close())
}
