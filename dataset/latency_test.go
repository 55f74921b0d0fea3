package dataset_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

const latency = 30 * time.Millisecond

// A distant store holds files of zeros, by default of 8 GiB. If more than limit requests are in flight, it has them repeated.
type distant struct {
	storage.Backend
	limit, size int64
	// step is how long the trainer takes for a batch, and parts how many sets it mixes.
	step                                 time.Duration
	parts                                int
	inFlight, requests, refused, fetched atomic.Int64
}

type distantFile struct {
	io.Closer
	*distant
	ctx context.Context
}

func (*distant) String() string { return "mem://distant" }

func (d *distant) Open(ctx context.Context, _ string) (storage.File, error) {
	return distantFile{io.NopCloser(nil), d, ctx}, nil
}

func (f distantFile) Size() int64 { return cmp.Or(f.size, 8<<30) }

func (distantFile) Version() string { return "1" }

func (f distantFile) ReadAt(p []byte, _ int64) (int, error) {
	for {
		f.requests.Add(1)
		refused := f.inFlight.Add(1) > f.limit
		time.Sleep(latency)
		f.inFlight.Add(-1)
		if !refused {
			f.fetched.Add(int64(len(p)))
			clear(p)
			return len(p), nil
		}
		f.refused.Add(1)
		guard.Retrying(f.ctx, errors.New("slow down"))
		time.Sleep(100 * time.Millisecond)
	}
}

// read returns how many samples of 4 KiB come for each request that the trainer waits for, in no real time.
func (d *distant) read(t *testing.T, cacheDir string, batch, samples int, order func(loader.Source[[]int32]) loader.Source[[]int32]) (rate int) {
	synctest.Test(t, func(t *testing.T) {
		parts := make([]loader.Part[[]int32], max(d.parts, 1))
		for i := range parts {
			s, err := dataset.Tokens(fmt.Sprint(i, ".tokens"), dataset.TokenOptions{
				SeqLen: 1024, Type: dataset.Uint32, Options: dataset.Options{Storage: d, CacheDir: cacheDir, CacheBytes: 1 << 30, Logger: testutil.Quiet},
			})
			testutil.Must(t, err)
			defer s.Close()
			parts[i] = loader.Part[[]int32]{Name: fmt.Sprint(i), Weight: 1, Source: order(loader.From(s))}
		}
		src := parts[0].Source
		if len(parts) > 1 {
			src = loader.Mix(1, parts...)
		}
		l, err := loader.New(src, loader.Options{Batch: batch})
		testutil.Must(t, err)
		defer l.Close()
		start := time.Now()
		d.fetched.Store(0)
		for range samples / batch {
			_, err := l.Next(t.Context())
			testutil.Must(t, err)
			time.Sleep(d.step)
			start = start.Add(d.step)
		}
		rate = int(time.Duration(samples) * latency / time.Since(start))
	})
	return rate
}

func shuffled(src loader.Source[[]int32]) loader.Source[[]int32] { return src.Shuffle(1) }

func TestShuffledReadsHideAStoresLatency(t *testing.T) {
	mapped := func(src loader.Source[[]int32]) loader.Source[[]int32] {
		return loader.Map(src.Shuffle(1), func(_ loader.Sample, sample []int32) ([]int32, error) { return sample, nil })
	}
	filtered := func(src loader.Source[[]int32]) loader.Source[[]int32] {
		return src.Shuffle(1).Filter(func([]int32) bool { return true })
	}
	for i, order := range []func(loader.Source[[]int32]) loader.Source[[]int32]{shuffled, mapped, filtered} {
		for _, batch := range []int{1, 32, 2048} {
			d := &distant{limit: 256}
			rate := d.read(t, t.TempDir(), batch, 8192, order)
			if rate < []int{128, 128, 64}[i] || d.refused.Load() > 0 || d.fetched.Load() > 3*8192<<12 {
				t.Errorf("order %d, batches of %d: %d samples at a time, %d requests refused, %d bytes", i, batch, rate, d.refused.Load(), d.fetched.Load())
			}
		}
	}
}

func TestNeitherLongStepsNorAMixMakeReadsTakeTurns(t *testing.T) {
	for batch, d := range map[int]*distant{2048: {limit: 256, step: 5 * time.Second}, 32: {limit: 1 << 20, parts: 20}} {
		if rate := d.read(t, os.DevNull, batch, 8192, shuffled); rate < 128 {
			t.Errorf("batches of %d: %d samples at a time", batch, rate)
		}
	}
}

func TestReadsBackOffWhenTheStoreThrottles(t *testing.T) {
	d := &distant{limit: 40}
	rate := d.read(t, os.DevNull, 32, 20_000, shuffled)
	if rate < 15 || d.refused.Load() > d.requests.Load()/6 {
		t.Errorf("%d samples at a time, and %d of %d requests refused", rate, d.refused.Load(), d.requests.Load())
	}
}

func TestReadsInOrderFetchSeveralBlocksAtOnce(t *testing.T) {
	testutil.Slow(t)
	d := &distant{limit: 256}
	rate := d.read(t, t.TempDir(), 32, 40<<10, func(src loader.Source[[]int32]) loader.Source[[]int32] { return src })
	if rate < 1500 || d.fetched.Load() > 256<<20 || d.requests.Load() > 400 {
		t.Errorf("%d samples at a time, in %d requests for %d bytes", rate, d.requests.Load(), d.fetched.Load())
	}
}

func TestShuffledReadsFillTheCacheQuicklyWithSmallData(t *testing.T) {
	testutil.Slow(t)
	d := &distant{limit: 256, size: 128 << 20}
	d.read(t, t.TempDir(), 32, 16<<10, shuffled)
	if d.requests.Load() > 1600 || d.fetched.Load() > d.size*11/10 {
		t.Errorf("%d requests for %d bytes", d.requests.Load(), d.fetched.Load())
	}
}
