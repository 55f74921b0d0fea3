package gomlx_test

import (
	"errors"
	"io"
	"iter"
	"math/rand"
	"slices"
	"testing"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// A list is a GoMLX data set with a batch for each number.
type list struct {
	xs     []float32
	faults map[int]error
}

func (*list) Name() string { return "list" }

func (l *list) Iter() iter.Seq2[gomlx.Batch, error] {
	return func(yield func(gomlx.Batch, error) bool) {
		for i := range l.xs {
			fault := l.faults[i]
			if !yield(must(sines(gomlx.Batch{}, l.xs[i:i+1])), fault) || fault != nil && !errors.Is(fault, loader.ErrBadSample) {
				return
			}
		}
	}
}

func from(ds train.Dataset) loader.Source[gomlx.Batch] {
	return gomlx.FromDataset("test", func(int64) (train.Dataset, error) { return ds, nil })
}

// fromSeeds wraps a data set that is shuffled anew for each epoch.
func fromSeeds() loader.Source[gomlx.Batch] {
	return gomlx.FromDataset("test", func(epoch int64) (train.Dataset, error) {
		xs := points(13)
		rand.New(rand.NewSource(epoch)).Shuffle(len(xs), func(i, j int) { xs[i], xs[j] = xs[j], xs[i] })
		return &list{xs: xs}, nil
	})
}

func batchesOf(src loader.Source[gomlx.Batch]) func() (*loader.Loader[gomlx.Batch], error) {
	return func() (*loader.Loader[gomlx.Batch], error) {
		return loader.NewBatched(src, loader.Options{Prefetch: 3, MaxBad: 1})
	}
}

// read returns the first number of up to n batches after a state, and the state
// after them.
func read(t *testing.T, src loader.Source[gomlx.Batch], n int, states ...iterstate.State) (xs []float32, _ iterstate.State, err error) {
	data := must(batchesOf(src)())
	defer data.Close()
	if len(states) > 0 {
		testutil.Must(t, data.Restore(states...))
	}
	for b, err := range data.All(t.Context()) {
		if err != nil {
			return xs, data.State(), err
		}
		if len(b.IDs) > 0 {
			xs = append(xs, tensors.MustCopyFlatData[float32](b.Data.Inputs[0])[0])
		}
		if len(xs) == n {
			break
		}
	}
	return xs, data.State(), nil
}

func inMemory() *dataset.InMemoryDataset {
	return must(dataset.InMemoryFromData(backend(), "memory", []any{points(40)}, []any{points(40)})).BatchSize(4, true)
}

func TestSourceResumesAnywhere(t *testing.T) {
	drawn, shuffled := inMemory().RandomWithReplacement(), inMemory().Shuffle()
	for name, src := range map[string]loader.Source[gomlx.Batch]{
		"seeded": fromSeeds().Repeat(2),
		"drawn": gomlx.FromDataset("test", func(epoch int64) (train.Dataset, error) {
			return drawn.WithRand(rand.New(rand.NewSource(epoch))), nil
		}).Repeat(2),
		"in memory": from(inMemory()).Repeat(2),
		"infinite":  from(inMemory().Infinite(true)).Take(15),
		"windowed":  from(inMemory()).Repeat(2).ShuffleWindow(6, 1),
		"shuffled": gomlx.FromDataset("test", func(epoch int64) (train.Dataset, error) {
			return shuffled.WithRand(rand.New(rand.NewSource(epoch))), nil
		}).Repeat(2),
		"bad batch": from(&list{xs: points(12), faults: map[int]error{2: loader.ErrBadSample}}),
	} {
		t.Run(name, func(t *testing.T) {
			want, _, err := read(t, src, -1)
			testutil.Must(t, err)
			if distinct := slices.Compact(slices.Sorted(slices.Values(want))); len(distinct) < 10 {
				t.Fatalf("got the batches %v, want at least 10 that differ", want)
			}
			for n := 1; n <= len(want); n++ {
				head, state, err := read(t, src, n)
				testutil.Must(t, err)
				tail, _, err := read(t, src, -1, state)
				testutil.Must(t, err)
				testutil.Equal(t, append(head, tail...), want)
			}
		})
	}
}

func TestSourceIsRestoredWhilePrefetching(t *testing.T) {
	data := must(batchesOf(from(&list{xs: points(20)}))())
	defer data.Close()
	must(data.Next(t.Context()))
	state := data.State()
	for range 100 {
		testutil.Must(t, data.Restore(state))
		testutil.Equal(t, tensors.MustCopyFlatData[float32](must(data.Next(t.Context())).Data.Inputs[0]), points(20)[1:2])
	}
}

func TestUnseededDatasetIsRefusedAtOnce(t *testing.T) {
	xs, _, err := read(t, from(inMemory().Shuffle()), 1)
	testutil.WantIs(t, err, gomlx.ErrNotRepeatable)
	testutil.WantError(t, err, `"memory"`, "could never be resumed")
	testutil.Equal(t, len(xs), 0)
}

func TestChangedDatasetIsRefused(t *testing.T) {
	_, state, err := read(t, from(&list{xs: points(20)}), 15)
	testutil.Must(t, err)
	swapped := points(20)
	swapped[10], swapped[11] = swapped[11], swapped[10]
	for want, xs := range map[string][]float32{"the first 15 in epoch 0": swapped, "ends after 12, but 15": points(20)[:12]} {
		_, _, err := read(t, from(&list{xs: xs}), 1, state)
		testutil.WantIs(t, err, gomlx.ErrNotRepeatable)
		testutil.WantError(t, err, want)
	}
}

func TestSourceFaults(t *testing.T) {
	opening := func(ds train.Dataset, err error) loader.Source[gomlx.Batch] {
		return gomlx.FromDataset("test", func(int64) (train.Dataset, error) { return ds, err })
	}
	for want, src := range map[string]loader.Source[gomlx.Batch]{
		"FromDataset is nil":  gomlx.FromDataset("test", nil),
		"the data set is nil": opening(nil, nil),
		"no such file":        opening(nil, errors.New("no such file")),
		"nil pointer":         opening((*list)(nil), nil),
		`"list": EOF`:         from(&list{xs: points(20), faults: map[int]error{12: io.EOF}}),
	} {
		_, _, err := read(t, src, -1)
		testutil.WantError(t, err, want)
	}
}

func TestSourceServesOneLoader(t *testing.T) {
	src := from(&list{xs: points(20)})
	first := must(loader.NewBatched(src, loader.Options{}))
	defer first.Close()
	must(first.Next(t.Context()))
	_, _, err := read(t, src, 1)
	testutil.Must(t, err)
	for err == nil { // It has read ahead.
		_, err = first.Next(t.Context())
	}
	testutil.WantError(t, err, "one loader at a time")
}

func TestFaultDoesNotEndTheEpoch(t *testing.T) {
	fault := errors.New("unreadable")
	data := must(loader.NewBatched(from(&list{xs: points(20), faults: map[int]error{12: fault}}), loader.Options{}))
	defer data.Close()
	var err error
	for err == nil {
		_, err = data.Next(t.Context())
	}
	for range 3 {
		testutil.WantIs(t, err, fault)
		_, err = data.Next(t.Context())
	}
}
