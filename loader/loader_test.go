package loader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// modes covers loading on the caller's goroutine, in parts, and ahead.
var modes = []loader.Options{{Batch: 4}, {Batch: 4, Workers: 3}, {Batch: 4, Workers: 2, Prefetch: 4}}

// getter is a data set of 100 samples.
type getter func(ctx context.Context, i int64) (int64, error)

func (getter) Len() int64 { return 100 }

func (g getter) Get(ctx context.Context, i int64) (int64, error) { return g(ctx, i) }

func TestTails(t *testing.T) {
	for _, c := range []struct {
		world int
		tail  loader.Tail
		want  []string // by rank
	}{
		{1, loader.DefaultTail, []string{"[0 1 2 3] [4]."}},
		{2, loader.DefaultTail, []string{"[0 2].", "[1 3]."}},
		{2, loader.KeepTail, []string{"[0 2] [4].", "[1 3] []."}},
		{2, loader.PadTail, []string{"[0 2] [4]+[4].", "[1 3] []+[4 4]."}},
	} {
		for _, opts := range modes {
			for rank, want := range c.want {
				opts.Rank, opts.World, opts.Tail = rank, c.world, c.tail
				l := open(t, ids(5), opts)
				var got string
				for last := false; !last; {
					b := next(t, l)
					testutil.Equal(t, b.Data[:len(b.IDs)], b.IDs)
					got += fmt.Sprint(" ", b.IDs)
					if b.Pads > 0 {
						got += fmt.Sprint("+", b.Data[len(b.Data)-b.Pads:])
					}
					last = b.Last
				}
				testutil.Equal(t, got[1:]+".", want)
				_, err := l.Next(t.Context())
				testutil.WantIs(t, err, io.EOF)
			}
		}
	}
}

func TestRanksTakeEquallyManySteps(t *testing.T) {
	for _, n := range []int64{1, 10, 11} {
		for _, tail := range []loader.Tail{loader.KeepTail, loader.DropTail, loader.PadTail} {
			_, states := attempt(t, ids(n), loader.Options{Batch: 4, World: 2, Workers: 4, Tail: tail}, toTheEnd)
			testutil.Equal(t, states[0].Step, states[1].Step)
		}
	}
}

func TestPrefetchDepth(t *testing.T) {
	for _, opts := range append(modes, loader.Options{Batch: 4, Prefetch: 1}) {
		synctest.Test(t, func(t *testing.T) {
			data := &counted{n: 100}
			l := open(t, loader.From(data), opts)
			synctest.Wait()
			testutil.Equal(t, len(data.reads()), 0)
			for taken := 1; taken <= 3; taken++ {
				next(t, l)
				synctest.Wait()
				testutil.Equal(t, len(data.reads()), 4*(taken+opts.Prefetch))
				testutil.Equal(t, l.State().Position, int64(4*taken))
			}
		})
	}
}

func TestWorkersRunInParallelAndDeliverInOrder(t *testing.T) {
	for _, prefetch := range []int{0, 2, 8} {
		synctest.Test(t, func(t *testing.T) {
			var busy, most atomic.Int32
			slowFirst := getter(func(_ context.Context, i int64) (int64, error) {
				if n := busy.Add(1); n >= 4 {
					most.Store(n)
				}
				defer busy.Add(-1)
				time.Sleep(time.Duration(100-i) * time.Second)
				return i, nil
			})
			got, _ := attempt(t, loader.From(slowFirst), loader.Options{Batch: 4, Workers: 4, Prefetch: prefetch}, toTheEnd)
			testutil.Equal(t, got, seq(0, 99))
			testutil.Equal(t, most.Load(), 4)
		})
	}
}

func TestAFailureNamesItsSampleAndCanBeRetried(t *testing.T) {
	order := unbroken(t, ids(20).Shuffle(1))
	for want, fail := range map[string]func() error{
		"bad row":        func() error { return errors.New("bad row") },
		"panic: boom":    func() error { panic("boom") },
		"unexpected EOF": func() error { return fmt.Errorf("decoding: %w", io.EOF) },
	} {
		for _, opts := range modes {
			var mended atomic.Bool
			l := open(t, loader.Map(ids(20).Shuffle(1), func(s loader.Sample, id int64) (int64, error) {
				if s.Position == 6 && !mended.Load() {
					return 0, fail()
				}
				return id, nil
			}), opts)
			next(t, l)
			_, err := l.Next(t.Context())
			testutil.WantError(t, err, fmt.Sprintf("batch 2: sample %d at position 6", order[6]), want)
			testutil.Equal(t, errors.Is(err, io.EOF), false)
			sample, _ := errors.AsType[*loader.SampleError](err)
			testutil.Equal(t, sample.ID, order[6])

			mended.Store(true)
			testutil.Equal(t, next(t, l).Data, order[4:8])
		}
	}
}

func TestGoexitInAWorkerIsAnError(t *testing.T) {
	exit := getter(func(context.Context, int64) (int64, error) { runtime.Goexit(); return 0, nil })
	for _, opts := range []loader.Options{{Prefetch: 3}, {Batch: 8, Workers: 4}, {Batch: 8, Workers: 3, Prefetch: 2}} {
		_, err := open(t, loader.From(exit), opts).Next(t.Context())
		testutil.WantError(t, err, "Goexit")
	}
}

func TestABlockedReadCanBeCancelledOrClosed(t *testing.T) {
	for _, opts := range modes {
		synctest.Test(t, func(t *testing.T) {
			l := open(t, loader.From(getter(func(ctx context.Context, i int64) (int64, error) {
				select {
				case <-ctx.Done():
					return 0, ctx.Err()
				case <-time.After(time.Duration(1+i/4*100) * time.Hour):
					return i, nil
				}
			})), opts)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := l.Next(ctx)
			testutil.WantIs(t, err, context.DeadlineExceeded)
			testutil.Equal(t, next(t, l).Data, seq(0, 3))

			time.AfterFunc(time.Second, func() { _ = l.Close() })
			_, err = l.Next(t.Context())
			testutil.WantError(t, err, "closed")
		})
	}
}

type batched struct {
	getter
	mu    sync.Mutex
	calls [][]int64
}

func identity(_ context.Context, i int64) (int64, error) { return i, nil }

func (b *batched) GetBatch(ctx context.Context, ids, out []int64) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls = append(b.calls, slices.Clone(ids))
	for i := 0; i < len(ids) && err == nil; i++ {
		out[i], err = b.Get(ctx, ids[i])
	}
	return err
}

func TestBatchedReads(t *testing.T) {
	data := &batched{getter: func(_ context.Context, i int64) (int64, error) { return i + 0/(i-6), nil }}
	l := open(t, loader.From(data), loader.Options{Batch: 4})
	testutil.Equal(t, next(t, l).Data, seq(0, 3))
	_, err := l.Next(t.Context())
	testutil.WantError(t, err, "sample 6", "divide by zero")
	testutil.Equal(t, data.calls, [][]int64{seq(0, 3), seq(4, 7)})
}

type recorder func([]iterstate.Entry) error

func (r recorder) Record(entries []iterstate.Entry) error { return r(entries) }

func TestABatchIsRecordedBeforeItIsHandedOut(t *testing.T) {
	for _, opts := range modes {
		var recorded atomic.Int64
		var full atomic.Bool
		opts.Recorder = recorder(func(entries []iterstate.Entry) error {
			if full.Load() {
				return errors.New("disk full")
			}
			for _, e := range entries {
				p := recorded.Load()
				if e.Start != p || !slices.Equal(e.IDs, seq(p, p+3)) || e.Digests[1] != uint64(p+1)*10 {
					t.Errorf("recorded %+v at position %d", e, p)
				}
				recorded.Store(e.State.Position)
			}
			return nil
		})
		l := open(t, ids(400).Digest(func(id int64) uint64 { return uint64(id) * 10 }), opts)
		for step := 0; ; step++ {
			full.Store(step >= 50)
			b, err := l.Next(t.Context())
			if err != nil {
				testutil.WantError(t, err, "disk full")
				break
			}
			if b.State.Position > recorded.Load() {
				t.Fatalf("batch %d was not recorded", b.Step)
			}
		}
	}
}

func TestMistakesAreReportedByNew(t *testing.T) {
	for want, src := range map[string]loader.Source[int64]{
		"zero value":            loader.Source[int64]{}.Shuffle(1),
		"data set is nil":       loader.From[int64](nil),
		"length is -1":          loader.From(&counted{n: -1}).Repeat(2),
		"Shuffle before Repeat": ids(3).Repeat(loader.Forever).Shuffle(1),
		"endless":               ids(3).Repeat(loader.Forever).Repeat(2),
		"repeated 0 times":      ids(3).Repeat(0),
		"repeated 4 times":      loader.From(&counted{n: 1 << 62}).Repeat(4),
		"without samples":       ids(0).Repeat(loader.Forever),
		"Map is nil":            loader.Map[int64, int64](ids(3), nil),
		"Digest is nil":         ids(3).Digest(nil),
	} {
		_, err := loader.New(src, loader.Options{})
		testutil.WantError(t, err, want)
	}
	for want, opts := range map[string]loader.Options{
		"batch of 6 cannot be shared among 4": {Batch: 6, World: 4},
		"no rank 2 at a world size of 2":      {Rank: 2, World: 2},
		"Prefetch (-1)":                       {Prefetch: -1},
		"not a Tail":                          {Tail: 9},
	} {
		_, err := loader.New(ids(3), opts)
		testutil.WantError(t, err, want)
	}
}

func TestAttach(t *testing.T) {
	l := open(t, ids(8), loader.Options{Batch: 4})
	testutil.Must(t, l.Control().Attach(loader.Job{Rank: 1, World: 2}))
	testutil.Equal(t, next(t, l).Data, []int64{1, 3})
	testutil.WantError(t, l.Control().Attach(loader.Job{World: 1}), "rank 1 of 2", "rank 0 of 1")
}
