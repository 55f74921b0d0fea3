package compat_test

import (
	"math"
	"path/filepath"
	"slices"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// A job is a user's program.
type job struct {
	model   model
	source  loader.Source[int64]
	options cairn.Options
	// logs makes each step log the metric "loss", and writes makes it write its samples to the output.
	logs, writes bool
	// after is called at the end of each step.
	after func(run *cairn.Run, step int64)
}

func numbers(from, to int64) loader.Source[int64] {
	var all []int64
	for n := from; n < to; n++ {
		all = append(all, n)
	}
	return loader.FromSlice(all)
}

func epochs() loader.Source[int64] { return numbers(0, 50).Shuffle(42).Repeat(loader.Forever) }

// packedStream has a buffer in each of three stages.
func packedStream() loader.Source[int64] {
	kept := numbers(0, 400).Shuffle(1).Filter(func(n int64) bool { return n%7 != 0 })
	documents := loader.FlatMap(kept, func(s loader.Sample, n int64) ([][]int64, error) {
		return slices.Repeat([][]int64{{n, 400 + s.Rand().Int64N(100)}}, int(1+n%2)), nil
	})
	rows := loader.Pack(documents.ShuffleWindow(16, 2).Repeat(loader.Forever), loader.PackOptions{Length: 3})
	return loader.Map(rows, func(_ loader.Sample, row loader.Row[int64]) (int64, error) {
		return 1e6*row.Tokens[0] + 1e3*row.Tokens[1] + row.Tokens[2], nil
	})
}

// A bucket is a store whose description, which a run records, names no path.
type bucket struct{ storage.Backend }

func (bucket) String() string { return "the bucket" }

func newJob(name, dir string) (job, error) {
	j := job{model: new(small), source: epochs(), options: cairn.Options{SaveEvery: 5, Keep: 2}}
	switch name {
	case "plain":
		j.model, j.logs = new(everyKind), true
		j.source = j.source.Digest(func(n int64) uint64 { return uint64(n * n) })
		j.options = cairn.Options{SaveEvery: 3, Keep: 1, KeepBest: 1, BestBy: "loss"}
		j.after = func(run *cairn.Run, step int64) {
			switch step {
			case 2:
				run.Pin()
			case 4:
				run.Log("loss", math.NaN())
			}
		}
	case "compressed":
		j.model, j.options.Compress, j.options.Keep = new(compressible), true, 1
	case "sharded":
		j.model, j.writes, j.options.Keep = new(sharded), true, 1
	case "stream":
		j.model, j.source = new(sharded), packedStream()
	case "cursor":
		j.model, j.writes, j.options = stateless{}, true, cairn.Options{Resume: cairn.FromCursor}
		j.source = numbers(0, 120).Filter(func(n int64) bool { return n%5 != 0 }).ShuffleWindow(4, 3)
	case "logging":
		j.logs = true
	case "other data":
		j.source, j.logs = numbers(100, 170).Shuffle(42).Repeat(loader.Forever), true
	case "stopping":
		j.after = func(run *cairn.Run, step int64) {
			if step == 7 {
				run.Stop()
			}
		}
	case "elsewhere":
		store, err := storage.Dir(filepath.Join(dir, "store"))
		j.options.Storage = bucket{store}
		return j, err
	}
	return j, nil
}
