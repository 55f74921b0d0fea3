package loader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestSkippingBatches(t *testing.T) {
	data := &counted{n: 100}
	src, opts := loader.From(data), loader.Options{Batch: 4, Prefetch: 2}
	_, states := attempt(t, src, opts, 5)
	data.read = nil

	l := open(t, src, opts, states...)
	testutil.Must(t, l.SkipBatches(3))
	again := open(t, src, opts, stored(t, l.State()))
	for _, b := range []loader.Batch[[]int64]{next(t, l), next(t, again)} {
		testutil.Equal(t, b.Data, seq(32, 35))
		testutil.Equal(t, b.Step, 6)
		testutil.Equal(t, b.State.Skips, nil)
	}
	testutil.Equal(t, slices.Min(data.reads()), 32)
}

func TestASkipOutlastsRestoreAndCanEndTheData(t *testing.T) {
	for _, src := range []source{ids(12), ids(12).Filter(keepAll)} {
		_, states := attempt(t, src, loader.Options{Batch: 2}, 1)
		l := open(t, src, loader.Options{Batch: 3})
		testutil.Must(t, errors.Join(l.Skip(0, 3), l.Skip(4, 6), l.Skip(8, math.MaxInt64), l.Restore(states...)))
		b := next(t, l)
		testutil.Equal(t, b.Data, []int64{3, 6, 7})
		testutil.Equal(t, b.Last, true)
		testutil.WantError(t, l.Skip(5, 4), "from position 5 to 4")
	}
}

func TestARampResumesOnAnotherWorld(t *testing.T) {
	opts := loader.Options{Schedule: batching.Schedule{Start: 2, Increment: 2, Final: 6, Samples: 12}}
	head, states := attempt(t, ids(100), opts, 4)
	testutil.Equal(t, head, seq(0, 9))
	opts.World = 2
	fifth, states := attempt(t, ids(100), opts, 1, states...)
	sixth, _ := attempt(t, ids(100), opts, 1, states...)
	testutil.Equal(t, [][]int64{fifth, sixth}, [][]int64{seq(10, 13), seq(14, 19)})

	opts.World = 4
	_, err := loader.New(ids(100), opts)
	testutil.WantError(t, err, "batch of 2 cannot be shared among 4")
	opts.World, opts.Batch = 1, 6
	_, err = loader.New(ids(100), opts)
	testutil.WantError(t, err, "not both")
}

func TestMicroBatches(t *testing.T) {
	opts := loader.Options{Schedule: batching.Schedule{Final: 12, Micro: 2}, World: 2, Tail: loader.PadTail}
	var got []string
	for _, micro := range loader.MicroBatches(next(t, open(t, ids(5), opts))) {
		got = append(got, fmt.Sprint(micro.Data, micro.IDs, micro.Pads, micro.Last))
	}
	testutil.Equal(t, got, []string{"[0 2] [0 2] 0 false", "[4 4] [4] 1 false", "[4 4] [] 2 true"})
	testutil.Equal(t, len(loader.MicroBatches(next(t, open(t, ids(5), loader.Options{Batch: math.MaxInt})))), 1)
}

func failing(src source, bad ...int64) source {
	return loader.Map(src, func(_ loader.Sample, id int64) (int64, error) {
		if slices.Contains(bad, id) {
			return 0, errors.New("unreadable")
		}
		return id, nil
	})
}

func TestBadSamplesAreLeftOutUpToALimit(t *testing.T) {
	base := failing(ids(16), 2, 6, 12)
	for _, src := range []source{base, base.Filter(keepAll), failing(ids(16).Filter(keepAll), 2, 6, 12)} {
		for _, opts := range modes {
			opts.World, opts.MaxBad, opts.UnevenEnds = 2, 2, true
			l := open(t, src, opts)
			b := next(t, l)
			testutil.Equal(t, [][]int64{b.Data, b.IDs}, [][]int64{{0}, {0}})
			testutil.WantError(t, b.Bad[0], "sample 2 at position 2: unreadable")

			l = open(t, src, opts, stored(t, l.State()))
			next(t, l)
			testutil.Equal(t, next(t, l).Data, []int64{8, 10})
			testutil.Equal(t, l.Stats().LeftOut, 2)
			_, err := l.Next(t.Context())
			testutil.WantError(t, err, "more than 2 bad samples", "sample 12")

			opts.Rank = 1
			testutil.Equal(t, next(t, open(t, src, opts)).Data, []int64{1, 3})
		}
	}
}

func TestTheCountOfBadSamplesSurvivesAnotherWorld(t *testing.T) {
	src := failing(ids(30), 0, 1, 2, 4, 6)
	_, states := attempt(t, src, loader.Options{World: 2, Batch: 8, MaxBad: 9}, 1)
	_, states = attempt(t, src, loader.Options{World: 3, Batch: 3, MaxBad: 9}, 1, states...)
	testutil.Equal(t, open(t, src, loader.Options{}, states...).Stats().LeftOut, 5)

	b := next(t, open(t, src, loader.Options{Batch: 6, MaxBad: 9, Tail: loader.PadTail}))
	testutil.Equal(t, b.Data, []int64{3, 5, 5, 5, 5, 5})
	testutil.Equal(t, b.Pads, 4)
}

func TestCollationReusesOnlyWhatWasReleased(t *testing.T) {
	for _, opts := range modes {
		l, err := loader.NewCollated(ids(400), opts, func(buffer *strings.Builder, samples []int64) (*strings.Builder, error) {
			if buffer == nil {
				buffer = new(strings.Builder)
			}
			buffer.Reset()
			fmt.Fprint(buffer, samples)
			return buffer, nil
		})
		testutil.Must(t, err)
		kept, buffers := next(t, l), make(map[*strings.Builder]bool)
		for b, err := range l.All(t.Context()) {
			testutil.Must(t, err)
			testutil.Equal(t, b.Data.String(), fmt.Sprint(b.IDs))
			buffers[b.Data] = true
			b.Release()
			b.Release()
		}
		testutil.Must(t, l.Close())
		testutil.Equal(t, kept.Data.String(), "[0 1 2 3]")
		if len(buffers) > opts.Prefetch+2 {
			t.Errorf("%d buffers were made at a depth of %d", len(buffers), opts.Prefetch)
		}
	}
}

func TestAFailedCollationNamesItsSamples(t *testing.T) {
	for _, opts := range modes {
		l, err := loader.NewCollated(ids(9), opts, func(int, []int64) (int, error) { return 0, errors.New("ragged") })
		testutil.Must(t, err)
		_, err = l.Next(t.Context())
		testutil.WantError(t, err, "[0 1 2 3]", "ragged")
		testutil.Must(t, l.Close())
	}
}

func TestStatsHooksAndReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := loader.From(getter(func(_ context.Context, i int64) (int64, error) { time.Sleep(time.Second); return i, nil }))
		var mu sync.Mutex
		took := make(map[int64]time.Duration)
		l := open(t, slow.Take(6), loader.Options{Batch: 2, Prefetch: 1, OnFetch: func(step int64) func(error) {
			start := time.Now()
			return func(err error) {
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					took[step] = time.Since(start)
				}
			}
		}})
		for range 2 {
			testutil.Equal(t, l.Stats(), loader.Stats{})
			testutil.Equal(t, next(t, l).Data, seq(0, 1))
			time.Sleep(time.Minute)
			testutil.Equal(t, l.Stats(), loader.Stats{Fetched: 2, HandedOut: 1, Waited: 2 * time.Second})
			next(t, l)
			next(t, l)
			testutil.Equal(t, l.Stats(), loader.Stats{Fetched: 3, HandedOut: 3, Done: true, Waited: 4 * time.Second})
			_, err := l.Next(t.Context())
			testutil.WantIs(t, err, io.EOF)
			testutil.Must(t, l.Reset())
		}
		testutil.Equal(t, took, map[int64]time.Duration{1: 2 * time.Second, 2: 2 * time.Second, 3: 2 * time.Second})
	})
}

func TestOneWorkerNeverOverlapsCalls(t *testing.T) {
	calls := 0 // The race detector watches it.
	touch := func(_ loader.Sample, id int64) (int64, error) { calls++; return id, nil }
	src := loader.Map(loader.Map(ids(200), touch).Filter(keepAll), touch)
	l := open(t, src, loader.Options{Batch: 4, Workers: 1, Prefetch: 4})
	next(t, l)
	testutil.Must(t, l.Restore(l.State()))
	for _, err := range l.All(t.Context()) {
		testutil.Must(t, err)
	}
	testutil.Equal(t, calls >= 400, true)
}
