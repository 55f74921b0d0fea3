package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

const (
	batchSize = 32
	seqLen    = 1024
)

var plain = loader.Options{Batch: batchSize}

// A reading is the README's loop with steps that do nothing. It runs in a process of its own,
// and all options that it does not name are the defaults.
type reading struct {
	Format, Pattern string
	Shuffle         bool
	// Block, if set, is the size for ShuffleBlocks.
	Block int
	// Map adds a function that does nothing, and Release has the loop release each batch.
	Map, Release, Synced bool
	// HeapMiB stands for a model in the host's memory, which has Go collect less often.
	HeapMiB int
	Length  time.Duration
}

type line struct {
	ID     int    `json:"id"`
	Source string `json:"source"`
	Text   string `json:"text"`
}

type row struct {
	Text   string
	Tokens []int32
}

// nothing is a data set whose samples cost nothing to read, which leaves their order and the journal.
type nothing struct{}

func (nothing) Len() int64 { return 1 << 17 }

func (nothing) Get(context.Context, int64) (struct{}, error) { return struct{}{}, nil }

func (nothing) GetBatch(context.Context, []int64, []struct{}) error { return nil }

func (nothing) DatasetInfo() loader.DatasetInfo {
	return loader.DatasetInfo{Type: reflect.TypeFor[nothing](), Prefetch: true, SampleBytes: 1}
}

// measure returns the samples a second: from the first batch on, or for remote data from the start.
func (r reading) measure() (outcome, error) {
	heap := make([]byte, r.HeapMiB<<20)
	defer runtime.KeepAlive(heap)
	ctx := context.Background()
	switch r.Format {
	case "tokens":
		return readSet(r, func() (*dataset.Set[[]int32], error) {
			return dataset.Tokens(r.Pattern, dataset.TokenOptions{SeqLen: seqLen})
		})
	case "nothing":
		return readSet(r, func() (nothing, error) { return nothing{}, nil })
	case "jsonl":
		return readSet(r, func() (*dataset.Set[line], error) {
			return dataset.JSONLines[line](ctx, r.Pattern, dataset.JSONOptions{})
		})
	case "webdataset":
		return readSet(r, func() (*dataset.Set[dataset.WebSample], error) {
			return dataset.WebDataset(ctx, r.Pattern, dataset.WebDatasetOptions{})
		})
	case "mds":
		return readSet(r, func() (*dataset.Set[map[string]dataset.MDSField], error) {
			return dataset.MDS(ctx, r.Pattern, dataset.MDSOptions{})
		})
	case "parquet":
		return readSet(r, func() (*parquet.Set[row], error) { return parquet.Open[row](ctx, r.Pattern, parquet.Options{}) })
	case "arrow":
		return readSet(r, func() (*arrow.Set[row], error) { return arrow.Open[row](ctx, r.Pattern, arrow.Options{}) })
	}
	return outcome{}, fmt.Errorf("there is no format %q", r.Format)
}

func readSet[T any, S loader.Dataset[T]](r reading, open func() (S, error)) (o outcome, _ error) {
	ctx, start := context.Background(), time.Now()
	set, err := open()
	if err != nil {
		return o, err
	}
	src := loader.From(set)
	if r.Shuffle {
		src = src.Shuffle(1)
	}
	if r.Block > 0 {
		src = src.ShuffleBlocks(1, loader.BlockOptions{Size: r.Block})
	}
	src = src.Repeat(loader.Forever)
	if r.Map {
		src = loader.Map(src, func(_ loader.Sample, sample T) (T, error) { return sample, nil })
	}
	data, err := loader.New(src, plain)
	if err != nil {
		return o, err
	}
	defer data.Close()
	run, err := cairn.Open(ctx, "run", cairn.Options{SyncEveryStep: r.Synced, Logger: testutil.Quiet})
	if err != nil {
		return o, err
	}
	defer run.Close()
	run.Track("model", checkpoint.JSON(new(int)))
	defer profile()()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return o, err
		}
		if r.Release {
			batch.Release()
		}
		if batch.Step == 1 && !storage.IsURL(r.Pattern) {
			start = time.Now()
		}
		if spent := time.Since(start); spent > r.Length {
			o.Rate = float64((batch.Step-1)*batchSize) / spent.Seconds()
			o.MiB, err = peakMemory()
			return o, err
		}
	}
	return o, errors.New("the data has ended")
}

// profile writes a CPU profile to the file that $PROFILE names, if any.
func profile() (stop func()) {
	f, err := os.Create(os.Getenv("PROFILE"))
	if err != nil || pprof.StartCPUProfile(f) != nil {
		return func() {}
	}
	return pprof.StopCPUProfile
}
