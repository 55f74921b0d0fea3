package loader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// shards returns a stream with one share for each list.
func shards(lists ...[]int64) source {
	return loader.FromSeq(func(_ context.Context, sh loader.Share) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			for i := sh.Index; i < len(lists); i += sh.Count {
				for _, v := range lists[i] {
					if !yield(v, nil) {
						return
					}
				}
			}
		}
	}, loader.StreamOptions{Sharing: loader.ByLane, Shards: len(lists)})
}

func TestAFiniteStreamOnSeveralRanksNeedsUnevenEnds(t *testing.T) {
	for n, src := range map[int64]source{10: shards(seq(0, 9)), 11: shards(seq(0, 4), seq(5, 9), seq(10, 10))} {
		opts := loader.Options{World: 2, Batch: 2, Workers: 4}
		_, err := loader.New(src, opts)
		testutil.WantError(t, err, "cannot agree", "UnevenEnds")

		opts.UnevenEnds = true
		got, states := attempt(t, src, opts, toTheEnd)
		testutil.Equal(t, sorted(got), seq(0, n-1))
		merged, err := iterstate.Merge(states...)
		testutil.Must(t, err)
		testutil.Equal(t, merged.Step, max(states[0].Step, states[1].Step))
		testutil.Equal(t, merged.Ended, true)

		_, states = attempt(t, src.Repeat(loader.Forever), loader.Options{World: 2, Batch: 2, Workers: 4}, 30)
		testutil.Equal(t, []int64{states[0].Step, states[1].Step}, []int64{30, 30})
	}
}

func TestFewShardsAreNotReadInStep(t *testing.T) {
	for _, src := range []source{shards(seq(0, 39)), shards(seq(0, 19), seq(20, 39)), ids(40).ShuffleBlocks(0, loader.BlockOptions{Size: 10})} {
		got, _ := attempt(t, src.Repeat(loader.Forever), loader.Options{World: 8, Batch: 40}, 1)
		testutil.Equal(t, sorted(got), seq(0, 39))
	}
	undeclared := loader.FromSeq(func(_ context.Context, sh loader.Share) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) { _ = sh.Index == 0 && yield(0, nil) }
	}, loader.StreamOptions{Sharing: loader.ByLane})
	_, _, err := tryAttempt(t, undeclared.Repeat(2), loader.Options{Batch: 2}, 1)
	testutil.WantError(t, err, "share 1 of 8", "StreamOptions.Shards")
}

func TestTailsOfAStream(t *testing.T) {
	for tail, want := range map[loader.Tail][]string{
		loader.KeepTail: {"[0 2]", "[4]", "[1 3]", "[]"},
		loader.DropTail: {"[0 2]", "[1 3]"},
		loader.PadTail:  {"[0 2]", "[4 4]", "[1 3]", "[4 4]"},
	} {
		var got []string
		for rank := range 2 {
			opts := loader.Options{Rank: rank, World: 2, Batch: 4, Tail: tail, UnevenEnds: true}
			for b, err := range open(t, replayed(5, loader.Unshared), opts).All(t.Context()) {
				testutil.Must(t, err)
				got = append(got, fmt.Sprint(b.Data))
			}
		}
		testutil.Equal(t, got, want)
	}
}

func TestStatesThatDoNotBelongTogether(t *testing.T) {
	for _, uneven := range []bool{false, true} {
		src := ids(100).Filter(keepAll)
		if !uneven {
			src = src.Repeat(loader.Forever)
		}
		opts := loader.Options{World: 4, Batch: 4, UnevenEnds: uneven}
		_, now := attempt(t, src, opts, 3)
		_, before := attempt(t, src, opts, 2)
		for want, states := range map[string][]iterstate.State{
			"rank 2 of 4 is missing": {now[0], now[1], now[3]},
			"rank 1 is given twice":  {now[0], now[1], now[1], now[3]},
			"rank 2 is at step 2":    {now[0], now[1], before[2], now[3]},
		} {
			testutil.WantError(t, open(t, src, loader.Options{}).Restore(states...), want)
		}
	}
}

func TestTheStateDecidesTheLanes(t *testing.T) {
	src := ids(50).ShuffleWindow(3, 1)
	want, _ := attempt(t, src, loader.Options{Lanes: 3}, toTheEnd)
	_, states := attempt(t, src, loader.Options{Lanes: 3}, 7)
	rest, _ := attempt(t, src, loader.Options{}, toTheEnd, states...)
	testutil.Equal(t, rest, want[7:])
	testutil.WantError(t, open(t, src, loader.Options{Lanes: 4}).Restore(states...), "3 lanes", "has 4")
}

func TestSourcesThatSplitOrBatchThemselvesKeepTheirWorld(t *testing.T) {
	byRank := iterated(t, 7, loader.ByRank).Repeat(loader.Forever)
	opts := loader.Options{World: 2, Rank: 1, Batch: 4}
	_, states := attempt(t, byRank, opts, 1)
	opts.Batch = 8
	testutil.Equal(t, next(t, open(t, byRank, opts, states...)).Data, []int64{5, 1, 3, 5})
	testutil.WantError(t, open(t, byRank, loader.Options{World: 3}).Restore(states...), "world=2", "world=3")

	batches := loader.FromSlice([]string{"ab", "cd", "ef", "gh"})
	first, err := loader.NewBatched(batches, loader.Options{World: 2, Rank: 1})
	testutil.Must(t, err)
	defer first.Close()
	testutil.Equal(t, next(t, first).Data, "cd")
	testutil.WantError(t, first.Skip(3, 4), "whole steps")
	other, err := loader.NewBatched(batches, loader.Options{})
	testutil.Must(t, err)
	defer other.Close()
	peer := first.State()
	peer.Rank = 0
	testutil.WantError(t, other.Restore(peer, first.State()), "world=2", "world=1")

	_, err = loader.NewBatched(batches, loader.Options{Batch: 2})
	testutil.WantError(t, err, "batched already")
	_, err = loader.New(loader.Concat(replayed(1, loader.Unshared), byRank), loader.Options{World: 2})
	testutil.WantError(t, err, "cannot be combined")
}

func TestMapsAtTheEndRunOnlyOnTheRankThatNeedsThem(t *testing.T) {
	var calls atomic.Int64
	src := loader.Map(iterated(t, math.MaxInt64, loader.Unshared), func(s loader.Sample, v int64) (int64, error) {
		calls.Add(1)
		return v + s.Position, nil
	})
	testutil.Equal(t, next(t, open(t, src, loader.Options{World: 4, Rank: 1, Batch: 8})).Data, []int64{2, 10})
	testutil.Equal(t, calls.Load(), 2)
}

func TestAChangedBufferIsNoticed(t *testing.T) {
	var changed atomic.Bool
	src := ids(20).Filter(func(id int64) bool { return id != 2 || !changed.Load() }).ShuffleWindow(8, 1)
	_, states := attempt(t, src, oneLane, 3)
	changed.Store(true)
	_, _, err := tryAttempt(t, src, oneLane, 1, states...)
	testutil.WantError(t, err, "not deterministic")

	_, states = attempt(t, replayed(20, loader.Unshared), oneLane, 10)
	_, _, err = tryAttempt(t, replayed(5, loader.Unshared), oneLane, 1, states...)
	testutil.WantError(t, err, "ends after 5 samples, but 10 had been consumed")
}

// scripted is an iterator that calls a function for each sample.
type scripted struct {
	n    int64
	next func(ctx context.Context, n int64) error
}

func (s *scripted) Next(ctx context.Context) (int64, error) {
	s.n++
	return s.n - 1, s.next(ctx, s.n-1)
}

func (s *scripted) State() ([]byte, error) { return []byte{byte(s.n)}, nil }

// scriptedSources returns the same stream as an iterator and as a sequence.
func scriptedSources(endless bool, next func(ctx context.Context, n int64) error) []source {
	opts := loader.StreamOptions{Endless: endless}
	return []source{
		loader.FromIterator(func(_ context.Context, _ loader.Share, state []byte) (loader.Iterator[int64], error) {
			return &scripted{int64(append(state, 0)[0]), next}, nil
		}, opts),
		loader.FromSeq(func(ctx context.Context, _ loader.Share) iter.Seq2[int64, error] {
			return func(yield func(int64, error) bool) {
				for n := int64(0); ; n++ {
					if err := next(ctx, n); err == io.EOF || !yield(n, err) { //nolint:errorlint // as an Iterator's end
						return
					}
				}
			}
		}, opts),
	}
}

func TestAStreamThatBlocksIsCancelledAndGoesOn(t *testing.T) {
	for _, opts := range modes {
		for i := range 2 {
			synctest.Test(t, func(t *testing.T) {
				arrives := time.Now().Add(time.Hour)
				l := open(t, scriptedSources(true, func(ctx context.Context, n int64) error {
					select {
					case <-ctx.Done():
						return io.EOF // as a careless iterator does
					case <-time.After(time.Until(arrives.Add(time.Duration(n-6) * time.Hour))):
						return nil
					}
				})[i], opts)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				b, err := l.Next(ctx)
				testutil.Must(t, err)
				testutil.Equal(t, b.Data, seq(0, 3))
				_, err = l.Next(ctx)
				testutil.WantIs(t, err, context.DeadlineExceeded)
				testutil.Equal(t, next(t, l).Data, seq(4, 7))
			})
		}
	}
}

func TestAFaultInAStreamIsNeitherItsEndNorABadSample(t *testing.T) {
	for want, fail := range map[string]func() error{
		"connection lost": func() error { return fmt.Errorf("connection lost: %w", io.EOF) },
		"panic: boom":     func() error { panic("boom") },
	} {
		for _, opts := range modes {
			for i := range 2 {
				var mended atomic.Bool
				opts.MaxBad = 5
				l := open(t, scriptedSources(false, func(_ context.Context, n int64) error {
					if n == 6 && !mended.Load() {
						return fail()
					}
					return nil
				})[i], opts)
				testutil.Equal(t, next(t, l).Last, false)
				_, err := l.Next(t.Context())
				testutil.WantError(t, err, "sample 6", want)
				testutil.Equal(t, errors.Is(err, io.EOF), false)
				mended.Store(true)
				testutil.Equal(t, next(t, l).Data, seq(4, 7))
			}
		}
	}
	for _, src := range scriptedSources(true, func(context.Context, int64) error { return io.EOF }) {
		_, _, err := tryAttempt(t, src, loader.Options{}, 1)
		testutil.WantError(t, err, "declared endless")
	}
}

func TestAStreamCanPassOverABadSample(t *testing.T) {
	for _, src := range scriptedSources(false, func(_ context.Context, n int64) error {
		return map[int64]error{1: fmt.Errorf("line 2: %w", loader.ErrBadSample), 5: io.EOF}[n]
	}) {
		testutil.Equal(t, wantResumable(t, src, loader.Options{MaxBad: 1}, 3), []int64{0, 2, 3, 4})
		_, _, err := tryAttempt(t, src, loader.Options{}, toTheEnd)
		testutil.WantError(t, err, "sample 1", "line 2")
	}
}

func TestASequenceServesAThreadLockedTrainer(t *testing.T) {
	l := open(t, replayed(10, loader.Unshared), loader.Options{})
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_, err := l.Next(t.Context())
		done <- err
	}()
	testutil.Must(t, <-done)
	testutil.Equal(t, next(t, l).Data, []int64{1})
}

type closeFails struct{ scripted }

func (*closeFails) Close() error { return errors.New("commit failed") }

func TestCloseReportsAnIteratorsError(t *testing.T) {
	for _, opts := range modes {
		l := open(t, loader.FromIterator(func(context.Context, loader.Share, []byte) (loader.Iterator[int64], error) {
			return &closeFails{scripted{next: func(context.Context, int64) error { return nil }}}, nil
		}, loader.StreamOptions{}), opts)
		next(t, l)
		testutil.WantError(t, l.Close(), "closing", "commit failed")
	}
}

func TestARestoredIteratorReadsNothingTwice(t *testing.T) {
	var read []int64
	src := scriptedSources(true, func(_ context.Context, n int64) error { read = append(read, n); return nil })[0]
	_, states := attempt(t, src, loader.Options{Batch: 4}, 2)
	attempt(t, src, loader.Options{Batch: 4}, 1, states...)
	testutil.Equal(t, slices.Equal(read, seq(0, 11)), true)
}
