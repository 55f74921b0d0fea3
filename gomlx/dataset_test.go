package gomlx_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// drain returns the inputs of a data set's batches.
func drain(ds train.Dataset) (batches [][]float32, _ error) {
	for b, err := range ds.Iter() {
		if err != nil {
			return batches, err
		}
		batches = append(batches, tensors.MustCopyFlatData[float32](b.Inputs[0]))
	}
	return batches, nil
}

func TestDataset(t *testing.T) {
	data := must(loader.NewCollated(loader.FromSlice([]float32{1, 2, 3, 4, 5}), loader.Options{Batch: 2, Prefetch: 2}, sines))
	defer data.Close()
	ctx, cancel := context.WithCancel(t.Context())
	ds := gomlx.NewDataset(ctx, "five", data)
	testutil.Equal(t, ds.Name(), "five")
	for range 2 {
		testutil.Equal(t, must(drain(ds)), [][]float32{{1, 2}, {3, 4}, {5}})
		for _, err := range ds.Iter() {
			testutil.Must(t, err)
			break // The next iteration starts over all the same.
		}
	}

	cancel()
	_, err := drain(ds)
	testutil.WantIs(t, err, context.Canceled)
	testutil.Must(t, data.Close())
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

func TestDatasetWithoutLoader(t *testing.T) {
	_, err := drain(gomlx.NewDataset(t.Context(), "bad", nil))
	testutil.WantError(t, err, "the loader is nil")
}
