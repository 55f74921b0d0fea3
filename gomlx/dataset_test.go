package gomlx_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"

	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// drain returns the inputs of the batches that a data set has left.
func drain(ds train.Dataset) (batches [][]float32, err error) {
	for {
		_, inputs, _, err := ds.Yield()
		if err == io.EOF { //nolint:errorlint // as GoMLX has it
			return batches, nil
		}
		if err != nil {
			return batches, err
		}
		batches = append(batches, tensors.MustCopyFlatData[float32](inputs[0]))
	}
}

func TestDataset(t *testing.T) {
	data := must(loader.NewCollated(loader.FromSlice([]float32{1, 2, 3, 4, 5}), loader.Options{Batch: 2, Prefetch: 2}, sines))
	defer data.Close()
	ctx, cancel := context.WithCancel(t.Context())
	ds := gomlx.NewDataset(ctx, "five", data)
	testutil.Equal(t, ds.Name(), "five")
	for range 2 {
		testutil.Equal(t, must(drain(ds)), [][]float32{{1, 2}, {3, 4}, {5}})
		ds.Reset()
	}

	cancel()
	_, err := drain(ds)
	testutil.WantIs(t, err, context.Canceled)
	testutil.Must(t, data.Close())
	ds.Reset()
	_, err = drain(ds)
	testutil.WantError(t, err, "closed")
}

func TestDatasetGivesBackWhatIsLent(t *testing.T) {
	var released atomic.Int64
	plain := must(loader.NewCollated(loader.FromSlice([]float32{1, 2, 3}), loader.Options{}, sines))
	data := must(loader.Lend(plain, func(_ context.Context, b loader.Batch[gomlx.Batch]) (loader.Loan[gomlx.Batch], error) {
		return loader.Loan[gomlx.Batch]{Data: b.Data, Release: func() {
			b.Data.Inputs[0].MustFinalizeAll()
			released.Add(1)
		}}, nil
	}))
	defer data.Close()
	testutil.Equal(t, must(drain(gomlx.NewDataset(t.Context(), "lent", data))), [][]float32{{1}, {2}, {3}})
	testutil.Equal(t, released.Load(), 3)
}

func TestDatasetRefuses(t *testing.T) {
	padded := must(loader.NewCollated(loader.FromSlice(points(3)), loader.Options{Batch: 2, Tail: loader.PadTail}, sines))
	defer padded.Close()
	for want, data := range map[string]*loader.Loader[gomlx.Batch]{"batch 2 has 1 pads": padded, "the loader is nil": nil} {
		ds := gomlx.NewDataset(t.Context(), "bad", data)
		ds.Reset()
		_, err := drain(ds)
		testutil.WantError(t, err, want)
	}
}
