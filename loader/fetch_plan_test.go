package loader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// An ownSet passes for one of cairn's data sets. Its samples are their ids.
type ownSet struct {
	n, sampleBytes int64
	// before, if set, is called for each read, and may fail it.
	before func(id int64) error
}

func newOwnSet(n, sampleBytes int64) *ownSet {
	return &ownSet{n: n, sampleBytes: sampleBytes}
}

func (s *ownSet) DatasetInfo() loader.DatasetInfo {
	return loader.DatasetInfo{Type: reflect.TypeOf(s), Prefetch: true, SampleBytes: s.sampleBytes}
}

func (s *ownSet) Len() int64 { return s.n }

func (s *ownSet) Get(_ context.Context, id int64) (int64, error) {
	if s.before != nil {
		return id, s.before(id)
	}
	return id, nil
}

// mostAhead returns how many batches a loader gets ahead of a slow trainer.
func mostAhead[D any](t *testing.T, build func() (*loader.Loader[D], error)) (most int64) {
	synctest.Test(t, func(t *testing.T) {
		l, err := build()
		testutil.Must(t, err)
		for range 300 {
			next(t, l)
			synctest.Wait()
			most = max(most, l.Stats().Fetched-l.Stats().HandedOut)
		}
		testutil.Must(t, l.Close())
	})
	return most
}

func aheadOf[S any](t *testing.T, src loader.Source[S], opts loader.Options) int64 {
	return mostAhead(t, func() (*loader.Loader[[]S], error) { return loader.New(src, opts) })
}

func TestOwnDataIsPrefetchedWithinAMemoryBound(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	sized := func(bytes int64) source { return loader.From(newOwnSet(1e6, bytes)) }
	for name, c := range map[string]struct {
		src  source
		opts loader.Options
		want int64
	}{
		"tiny batches":      {sized(8).Shuffle(1).Repeat(loader.Forever), loader.Options{Batch: 4}, 17*16 - 1},
		"128 KiB":           {sized(4<<10 - 512), loader.Options{Batch: 32}, 17*8 - 1},
		"a rank's 128 KiB":  {sized(4<<10 - 512), loader.Options{Batch: 256, World: 8}, 17*8 - 1},
		"1 MiB":             {sized(4 << 10), loader.Options{Batch: 256}, 14},
		"6 MiB":             {sized(1 << 20), loader.Options{Batch: 6}, 2},
		"many tiny samples": {sized(8).Repeat(100), loader.Options{Batch: 2048}, 15},
		"1 GiB":             {sized(1 << 30), loader.Options{}, 1},
		"a large part":      {loader.Concat(sized(8), sized(1<<30)), loader.Options{}, 1},
		"an unknown part":   {loader.Concat(sized(8), sized(0)), loader.Options{}, 2},
		"a stream":          {sized(1<<20).ShuffleWindow(10, 1), loader.Options{Batch: 6}, 2},
		"more than that":    {sized(1 << 30), loader.Options{Prefetch: 3}, 3},
		"one worker":        {sized(1 << 20), loader.Options{Batch: 6, Workers: 1}, 2},
	} {
		if got := aheadOf(t, c.src, c.opts); got != c.want {
			t.Errorf("%s: %d batches were ahead, not %d", name, got, c.want)
		}
	}
}

func TestAUsersCodeIsNotRunAheadUnasked(t *testing.T) {
	set := newOwnSet(1e6, 8)
	own := loader.From(set)
	byKey, _ := own.SplitBy(func(id int64) string { return fmt.Sprint(id) }, 0.1, 1)
	for name, src := range map[string]source{
		"data set":  loader.From(&counted{n: 1000}),
		"wrapper":   loader.From(struct{ *ownSet }{set}),
		"sequence":  replayed(1000, loader.Unshared),
		"Map":       salted(own).Shuffle(1),
		"FlatMap":   loader.FlatMap(own, func(_ loader.Sample, id int64) ([]int64, error) { return []int64{id}, nil }),
		"Filter":    own.Filter(keepAll).Repeat(2),
		"Digest":    own.Digest(func(int64) uint64 { return 0 }),
		"SplitBy":   byKey,
		"in Concat": loader.Concat(own, salted(own)),
		"in Mix":    loader.Mix(1, part("a", 1, own), part("b", 1, salted(own))),
	} {
		if aheadOf(t, src, loader.Options{}) != 0 {
			t.Errorf("%s was run ahead", name)
		}
	}
	testutil.Equal(t, []int64{
		aheadOf(t, loader.Zip(loader.ZipMode(0), own, salted(own)), loader.Options{}),
		aheadOf(t, own, loader.Options{OnFetch: func(int64) func(error) { return nil }}),
		aheadOf(t, own, loader.Options{Recorder: recorder(func([]iterstate.Entry) error { return nil })}),
		mostAhead(t, func() (*loader.Loader[int], error) {
			return loader.NewCollated(own, loader.Options{}, func(int, []int64) (int, error) { return 0, nil })
		}),
	}, []int64{0, 0, 0, 0})
}

// withFunctions returns pipelines over a set, each of which calls note in a function of the user's.
func withFunctions(set *ownSet, note func()) map[string]source {
	own := loader.From(set)
	mapped := func(src source) source {
		return loader.Map(src, func(_ loader.Sample, id int64) (int64, error) { note(); return id, nil })
	}
	stream := own.ShuffleWindow(4, 1)
	documents := loader.Map(stream, func(_ loader.Sample, id int64) ([]int64, error) { note(); return []int64{id}, nil })
	return map[string]source{
		"Map":           mapped(own.Shuffle(1)),
		"Digest":        own.Digest(func(int64) uint64 { note(); return 0 }),
		"in Mix":        loader.Mix(1, part("a", 1, own), part("b", 1, mapped(own))),
		"of a stream":   mapped(stream).Repeat(2),
		"in lanes":      mapped(own).ShuffleWindow(4, 1),
		"in blocks":     mapped(own).ShuffleBlocks(1, loader.BlockOptions{Size: 8}),
		"before Filter": mapped(stream).Filter(keepAll),
		"before Zip": loader.Map(loader.Zip(loader.Shortest, mapped(stream), own),
			func(_ loader.Sample, p loader.Pair[int64, int64]) (int64, error) { return p.First, nil }),
		"before Pack": loader.Map(loader.Pack(documents, loader.PackOptions{Length: 1}),
			func(_ loader.Sample, r loader.Row[int64]) (int64, error) { return r.Tokens[0], nil }),
		"before MixTokens": loader.Map(loader.MixTokens(loader.Part[[]int64]{Name: "a", Weight: 1, Source: documents}),
			func(_ loader.Sample, ids []int64) (int64, error) { return ids[0], nil }),
	}
}

func TestOwnDataIsReadAheadOfAUsersFunctions(t *testing.T) {
	var inNext, early atomic.Bool
	set := newOwnSet(1e6, 8)
	set.before = func(int64) error { time.Sleep(time.Millisecond); return nil }
	for name, src := range withFunctions(set, func() { early.CompareAndSwap(false, !inNext.Load()) }) {
		synctest.Test(t, func(t *testing.T) {
			l := open(t, src, loader.Options{Batch: 2})
			for step := range 400 {
				began := time.Now()
				inNext.Store(true)
				next(t, l)
				inNext.Store(false)
				if step > 100 && time.Since(began) > 0 || early.Load() {
					t.Fatalf("%s: step %d has waited for %v, and a function has run early: %t", name, step, time.Since(began), early.Load())
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestAWindowMayBeFarLargerThanTheData(t *testing.T) {
	src := loader.From(newOwnSet(40, 8)).ShuffleBlocks(1, loader.BlockOptions{Size: 1, Window: math.MaxInt32})
	testutil.Equal(t, sorted(unbroken(t, src)), seq(0, 39))
}

func TestWaitingForOwnDataIsNotLimitedByTheCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		set, start := newOwnSet(150, 1<<20), time.Now()
		set.before = func(int64) error { time.Sleep(time.Second); return nil }
		for _, err := range open(t, salted(loader.From(set)), loader.Options{}).All(t.Context()) {
			testutil.Must(t, err)
		}
		testutil.Equal(t, time.Since(start), 10*time.Second)
	})
}

func TestNoBatchWaitsForSeveralSlowOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := newOwnSet(400, 8)
		set.before = func(id int64) error {
			if id < 20 || id > 200 {
				time.Sleep(time.Second)
			}
			return nil
		}
		l := open(t, loader.From(set), loader.Options{})
		for id := range set.n {
			start := time.Now()
			testutil.Equal(t, next(t, l).Data, []int64{id})
			testutil.Equal(t, time.Since(start) <= time.Second, true)
		}
	})
}

// A failure comes at its own batch, wherever in a group that is. A set that is not
// cairn's own is the reference, since it is loaded one batch at a time.
func TestGroupsGiveTheBatchesAndErrorsOfSingleOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := newOwnSet(int64(1+pick(t, 200, "size")), []int64{0, 8, 64 << 10, 4 << 20}[pick(t, 4, "bytes")])
		bad := rapid.SliceOfN(rapid.Int64Range(0, 200), 0, 4).Draw(t, "bad")
		slow := int64(pick(t, 200, "slow"))
		var mended atomic.Bool
		set.before = func(id int64) error {
			if id == slow {
				time.Sleep(3 * time.Millisecond) // which splits its group
			}
			if !mended.Load() && slices.Contains(bad, id) {
				return errors.New("unreadable")
			}
			return nil
		}
		opts := drawOptions(t, loader.Options{MaxBad: pick(t, 3, "max bad")}, 1, 2, 3)
		restoreAt := pick(t, 40, "restore at")
		opts.Workers, opts.Prefetch = 0, 0
		stage := []func(source) source{func(src source) source { return src }, salted}[pick(t, 2, "stage")]
		play := func(set loader.Dataset[int64]) (events []string) {
			mended.Store(false)
			l := open(t, stage(loader.From(set).Shuffle(1)), opts)
			var recorded atomic.Int64
			testutil.Must(t, l.Control().Attach(loader.Job{World: opts.World, Recorder: recorder(func(entries []iterstate.Entry) error {
				recorded.Store(entries[len(entries)-1].State.Step)
				return nil
			})}))
			for {
				b, err := l.Next(t.Context())
				if events = append(events, fmt.Sprint(b.Data, b.Bad, b.Last, b.State, l.State(), err)); errors.Is(err, io.EOF) {
					return events
				}
				testutil.Equal(t, recorded.Load() >= b.Step, true)
				if b.Release(); err != nil {
					mended.Store(true)
				}
				if len(events) == restoreAt {
					testutil.Must(t, l.Restore(l.State()))
				}
			}
		}
		testutil.Equal(t, play(set), play(struct{ *ownSet }{set}))
	})
}
