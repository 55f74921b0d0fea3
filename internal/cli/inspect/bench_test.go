package inspect

import (
	"fmt"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// longRun really trains a million steps in ten attempts, and keeps a thousand
// checkpoints of a hundred tensors.
func longRun(b *testing.B) (dir string) {
	dir = b.TempDir()
	tensors := checkpoint.Tensors{}
	for i := range 100 {
		tensors[fmt.Sprintf("layers.%d.weight", i)] = checkpoint.TensorOf(make([]float32, 4), 2, 2)
	}
	for attempt := range int64(10) {
		run, err := cairn.Open(b.Context(), dir, cairn.Options{SaveEvery: 1000, Keep: 1000, MaxSteps: (attempt + 1) * 100_000, Logger: testutil.Quiet})
		testutil.Must(b, err)
		run.Track("model", tensors)
		data, err := loader.New(count(1000).Repeat(loader.Forever), loader.Options{Batch: 1, Prefetch: 256})
		testutil.Must(b, err)
		for batch, err := range cairn.Batches(b.Context(), run, data) {
			testutil.Must(b, err)
			run.Log("loss", 1/float64(batch.Step))
		}
		testutil.Must(b, run.Close())
		testutil.Must(b, data.Close())
	}
	return dir
}

func BenchmarkLongRun(b *testing.B) {
	dir := longRun(b)
	withinASecond := func(b *testing.B) {
		if each := b.Elapsed() / time.Duration(b.N); each > time.Second {
			b.Errorf("it takes %v, but must take less than a second", each)
		}
	}
	b.Run("status", func(b *testing.B) {
		for b.Loop() {
			testutil.Equal(b, statusOf(b, dir).Step, 1_000_000)
		}
		withinASecond(b)
	})
	b.Run("ls", func(b *testing.B) {
		for b.Loop() {
			list, err := openRun(b, dir).List(b.Context())
			testutil.Must(b, err)
			testutil.Equal(b, len(list), 1000)
		}
		withinASecond(b)
	})
}

// BenchmarkStats measures 1 GiB. What it allocates does not depend on that size.
func BenchmarkStats(b *testing.B) {
	dir := saveAlone(b, checkpoint.Options{}, checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(make([]float32, 1<<28))}})
	b.SetBytes(1 << 30)
	b.ReportAllocs()
	for b.Loop() {
		contents, err := Dump(b.Context(), dir, Request{Choice: everything, Stats: true})
		testutil.Must(b, err)
		testutil.Equal(b, contents.Items[0].Tensors[0].Stats.Max, "0")
	}
}
