package gomlx_test

import (
	"testing"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// BenchmarkStep compares a step of a tiny model with and without a run.
func BenchmarkStep(b *testing.B) {
	b.Run("RunSteps", func(b *testing.B) {
		j := newJob("", 0)
		data := must(j.data())
		defer data.Close()
		must(train.NewLoop(j.newTrainer()).RunSteps(gomlx.NewDataset(b.Context(), "sines", data), b.N))
	})
	b.Run("Train", func(b *testing.B) {
		j := newJob(b.TempDir(), int64(b.N))
		j.opts.SaveEvery = 0
		testutil.Must(b, j.launch(b.Context()).err)
	})
}

// BenchmarkReplay resumes a data set that only copies one batch.
func BenchmarkReplay(b *testing.B) {
	const batches, floats = 256, 256 << 10
	src := from(dataset.Const(gomlx.Batch{Inputs: []*tensors.Tensor{tensors.FromScalarAndDimensions[float32](1, floats)}}))
	data := must(loader.NewBatched(src, loader.Options{}))
	defer data.Close()
	for range batches {
		must(data.Next(b.Context()))
	}
	state := data.State()
	b.SetBytes(batches * floats * 4)
	for b.Loop() {
		testutil.Must(b, data.Restore(state))
		must(data.Next(b.Context()))
	}
}
