package loader_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// A noisy sample shows any change in the generators that it has met.
type noisy struct {
	ID    int64
	Noise uint64
}

func addNoise(s loader.Sample, n noisy) (noisy, error) {
	return noisy{n.ID, n.Noise*31 + s.Rand().Uint64()}, nil
}

func noisyIDs(n int64) loader.Source[noisy] {
	rows := make([]noisy, n)
	for i := range rows {
		rows[i].ID = int64(i)
	}
	return loader.FromSlice(rows)
}

func TestEveryEpochIsAnotherPermutation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(20, 70).Draw(t, "size")
		order, _ := attempt(t, ids(n).Shuffle(rapid.Uint64().Draw(t, "seed")).Repeat(2).Repeat(2), loader.Options{Batch: 280}, 1)
		seen := map[string]bool{fmt.Sprint(seq(0, n-1)): true}
		for epoch := range slices.Chunk(order, int(n)) {
			testutil.Equal(t, slices.Sorted(slices.Values(epoch)), seq(0, n-1))
			seen[fmt.Sprint(epoch)] = true
		}
		testutil.Equal(t, len(seen), 5)
	})
}

// The order and the generators are part of the stored format.
func TestGoldenOrder(t *testing.T) {
	src := loader.Map(loader.Map(noisyIDs(6), addNoise).Shuffle(42).Repeat(2), addNoise)
	order, states := attempt(t, src, loader.Options{Seed: 7, Version: "v1"}, toTheEnd)
	got := fmt.Sprintf("%q\n", states[0].Pipeline)
	for _, sample := range order {
		got += fmt.Sprintf("%d %016x\n", sample.ID, sample.Noise)
	}
	testutil.Golden(t, "order/indexed.txt", got)
}

func TestNoTwoCallsShareAGenerator(t *testing.T) {
	seen := make(map[uint64]bool)
	draw := func(s loader.Sample, id int64) (int64, error) {
		seen[s.Rand().Uint64()], seen[s.Rand().Uint64()] = true, true
		return id, nil
	}
	for _, seeds := range [][2]uint64{{1, 0}, {2, 0}, {1, 1}} {
		src := loader.Map(loader.Map(loader.Map(ids(10).Shuffle(seeds[0]), draw), draw).Repeat(3), draw)
		attempt(t, src, loader.Options{Seed: seeds[1]}, toTheEnd)
	}
	testutil.Equal(t, len(seen), 3*3*30*2) // seeds, stages, samples, draws
}

func TestStateAtAnEpochBoundary(t *testing.T) {
	src := ids(100).Shuffle(1).Repeat(4)
	head, states := attempt(t, src, loader.Options{Batch: 10}, 20)
	tail, _ := attempt(t, src, loader.Options{Batch: 10}, toTheEnd, states...)
	testutil.Equal(t, len(tail), 200)
	testutil.Equal(t, append(head, tail...), unbroken(t, src))
}

func TestResumeInTheSecondEpoch(t *testing.T) {
	src := ids(10).Shuffle(1).Repeat(2)
	_, states := attempt(t, src, loader.Options{Batch: 2}, 8)
	rest, _ := attempt(t, src, loader.Options{Batch: 2}, toTheEnd, states...)
	order := unbroken(t, src)
	testutil.Equal(t, rest, order[16:])
	testutil.Equal(t, slices.Equal(rest, order[6:10]), false)
}

func TestTheBatchAfterAResume(t *testing.T) {
	type o = loader.Options
	for _, c := range []struct {
		samples       int64
		before, after o
		steps         int
		want          []int64
	}{
		{40, o{Batch: 4, World: 2}, o{Batch: 4, World: 2}, 3, seq(12, 15)},
		{40, o{Batch: 4, World: 2, Prefetch: 1}, o{Batch: 4, World: 2, Prefetch: 1}, 3, seq(12, 15)},
		{40, o{Batch: 4, World: 2, Prefetch: 8}, o{Batch: 4, World: 2, Prefetch: 8}, 3, seq(12, 15)},
		{48, o{Batch: 8, World: 4}, o{Batch: 8, World: 2}, 3, seq(24, 31)},
		{48, o{Batch: 8, World: 4}, o{Batch: 8, World: 8}, 3, seq(24, 31)},
		{30, o{Batch: 4}, o{Batch: 5}, 3, seq(12, 16)},
	} {
		_, states := attempt(t, ids(c.samples), c.before, c.steps)
		got, states := attempt(t, ids(c.samples), c.after, 1, states...)
		testutil.Equal(t, got, c.want)
		testutil.Equal(t, states[0].Step, int64(c.steps+1))
	}
}

func TestMoreWorkersThanSamplesAreLeft(t *testing.T) {
	opts := loader.Options{Batch: 1, Workers: 2}
	_, states := attempt(t, ids(3), opts, 1)
	rest, _ := attempt(t, ids(3), opts, toTheEnd, states...)
	testutil.Equal(t, rest, seq(1, 2))
}

func TestARunCanBeExtended(t *testing.T) {
	for _, tail := range []loader.Tail{loader.KeepTail, loader.DropTail, loader.PadTail} {
		opts := loader.Options{Batch: 4, World: 2, Tail: tail}
		head, states := attempt(t, ids(7).Shuffle(3).Repeat(1), opts, toTheEnd)
		rest, _ := attempt(t, ids(7).Shuffle(3).Repeat(loader.Forever), opts, 5, states...)
		got := slices.Concat(head, rest)
		testutil.Equal(t, got, unbroken(t, ids(7).Shuffle(3).Repeat(4))[:len(got)])
	}
}

func TestAStateOfAnotherPipelineIsRefused(t *testing.T) {
	base := ids(10).Repeat(2).Shuffle(1)
	_, states := attempt(t, base, loader.Options{}, 3)
	same := func(_ loader.Sample, id int64) (int64, error) { return id, nil }
	for _, c := range []struct {
		src      loader.Source[int64]
		opts     loader.Options
		was, now string
	}{
		{ids(10).Repeat(2).Shuffle(2), loader.Options{}, "seed=1", "seed=2"},
		{ids(11).Repeat(2).Shuffle(1), loader.Options{}, "samples=10", "samples=11"},
		{ids(10).Repeat(3).Shuffle(1), loader.Options{}, "samples=20", "samples=30"},
		{loader.FromSlice(seq(1, 10)).Repeat(2).Shuffle(1), loader.Options{}, "content=", "content="},
		{loader.Map(base, same), loader.Options{}, "no further stage", "map"},
		{base, loader.Options{Version: "v2"}, "no further stage", `"v2"`},
		{base, loader.Options{Seed: 9}, "no further stage", "seed=9"},
	} {
		l := open(t, c.src, c.opts)
		testutil.WantError(t, l.Restore(states...), c.was, c.now)
		testutil.Equal(t, l.State().Position, 0)
	}
}

func TestOneRanksStateFitsOnlyThatRank(t *testing.T) {
	_, states := attempt(t, ids(20), loader.Options{Batch: 4, World: 2}, 2)
	testutil.Equal(t, next(t, open(t, ids(20), loader.Options{Batch: 4, World: 2, Rank: 1}, states[1])).Data, []int64{9, 11})
	testutil.WantError(t, open(t, ids(20), loader.Options{}).Restore(states[1]), "rank 0 of 2 is missing")
}

func TestRestoreDropsWhatWasPrefetched(t *testing.T) {
	l := open(t, ids(100), loader.Options{Batch: 2, Workers: 3, Prefetch: 8})
	first := next(t, l)
	next(t, l)
	testutil.Must(t, l.Restore(first.State))
	testutil.Equal(t, next(t, l).Data, []int64{2, 3})
}

func TestResumingAHugeShuffleReadsNothingTwice(t *testing.T) {
	resume := func(size int64) uint64 {
		data := &counted{n: size}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		l := open(t, loader.From(data).Shuffle(42), loader.Options{Batch: 32})
		state := l.State()
		state.Position = size / 10 * 9
		testutil.Must(t, l.Restore(state))
		b := next(t, l)
		runtime.ReadMemStats(&after)

		testutil.Equal(t, data.reads(), b.Data)
		testutil.Equal(t, b.State.Position, size/10*9+32)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, huge := resume(1e3), resume(1e12); huge > small+4<<10 {
		t.Errorf("resuming allocated %d bytes for 10^12 samples, and %d for 10^3", huge, small)
	}
}

func TestTheFingerprintOfASliceCoversEveryByte(t *testing.T) {
	rows := make([]struct{ Text []byte }, 10_000)
	rows[4999].Text = make([]byte, 1<<20)
	state := open(t, loader.FromSlice(rows), loader.Options{}).State()
	rows[4999].Text[5000] = 1
	testutil.WantError(t, open(t, loader.FromSlice(rows), loader.Options{}).Restore(state), "has changed")
}
