package loader_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// inFiles is data in files of some sizes, whose samples count up through them all.
type inFiles struct {
	counts []int64
	// guesses, if set, is all that a loader is told of the counts.
	guesses []int64
}

func (inFiles) Len() int64                                     { return -1 }
func (inFiles) Get(_ context.Context, id int64) (int64, error) { return id, nil }
func (s inFiles) Shards() int                                  { return len(s.counts) }

func (s inFiles) ShardSizes() ([]int64, bool) {
	if s.guesses != nil {
		return s.guesses, false
	}
	return s.counts, true
}

func (s inFiles) OpenShard(_ context.Context, shard int, skip int64) (loader.ShardReader[int64], error) {
	first := sum(s.counts[:shard])
	return &shardReader{first + skip, first + s.counts[shard]}, nil
}

type shardReader struct{ next, end int64 }

func (r *shardReader) Next() (int64, func() (int64, error), error) {
	id := r.next
	if r.next++; id >= r.end {
		return 0, nil, io.EOF
	}
	return id, func() (int64, error) { return id, nil }, nil
}

func (*shardReader) Close() error { return nil }

// unevenBlocks is indexed data with blocks of those sizes.
type unevenBlocks struct{ inFiles }

func (b unevenBlocks) Len() int64 { return sum(b.counts) }

func (b unevenBlocks) BlockEnds() (ends []int64) {
	for i := range b.counts {
		ends = append(ends, sum(b.counts[:i+1]))
	}
	return ends
}

func sum(numbers []int64) (total int64) {
	for _, n := range numbers {
		total += n
	}
	return total
}

// drawEpochs returns an endless source that repeats the numbers below n.
func drawEpochs(t *rapid.T) (src source, n int64) {
	data := inFiles{counts: make([]int64, 1+pick(t, 14, "files"))}
	for i := range data.counts {
		data.counts[i] = int64(pick(t, []int{2, 10, 60}[pick(t, 3, "scale")], "samples"))
	}
	data.counts[pick(t, len(data.counts), "not empty")]++
	n, window := sum(data.counts), 1+pick(t, 20, "window")
	src = []source{
		loader.From(data),
		loader.From(data).ShuffleShards(1),
		loader.From(data).ShuffleShards(1).ShuffleWindow(window, 2),
		loader.From(unevenBlocks{data}).ShuffleBlocks(1, loader.BlockOptions{Window: 1 + window%3}),
		ids(n).ShuffleBlocks(1, loader.BlockOptions{Size: window}),
		ids(n).Shuffle(1),
		ids(n).ShuffleWindow(window, 1),
		loader.Concat(loader.From(data), ids(0)),
	}[pick(t, 8, "source")].Repeat(loader.Forever)
	return src, n
}

// inAttempts returns at least n samples, from attempts at several world sizes that each end as a kill does.
func inAttempts(t *rapid.T, src source, lanes int, n int64, states ...iterstate.State) (all []int64, _ []iterstate.State) {
	for int64(len(all)) < n {
		opts := drawOptions(t, loader.Options{Lanes: lanes}, 1, 2, 3, 4, 8)
		var some []int64
		some, states = attempt(t, src, opts, 1+pick(t, 1+int(n)/opts.World/3, "steps"), states...)
		all = append(all, some...)
	}
	return all, states
}

func drawLanes(t *rapid.T) int { return []int{0, 1, 2, 3, 5, 16}[pick(t, 6, "lanes")] }

func TestAnEpochHoldsEachSampleOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		src, n := drawEpochs(t)
		taken := 3 * n
		switch pick(t, 5, "after") {
		case 0:
			src = src.ShuffleWindow(1+pick(t, 20, "late window"), 3)
		case 1:
			other := tagged(1000, 7).Filter(keepAll)
			src, taken = loader.Mix(1, part("ours", 3, src), part("other", 1, other)), 4*n+600
		}
		got, _ := inAttempts(t, src, drawLanes(t), taken)
		got = slices.DeleteFunc(got, func(v int64) bool { return v >= 1000 })
		for epoch := range slices.Chunk(got[:3*n], int(n)) {
			testutil.Equal(t, sorted(epoch), seq(0, n-1))
		}
	})
}

// Each file has documents of a length of its own, of which a filter keeps a share of its own.
func TestAnEpochThatCannotBeCountedHoldsNearlyAll(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads a million samples")
	}
	data := inFiles{counts: []int64{9000, 40_000, 12_000, 5000, 30_000, 21_000, 700, 18_000, 26_000, 8000, 15_000, 33_000}}
	ends, n := unevenBlocks{data}.BlockEnds(), sum(data.counts)
	fileOf := func(id int64) uint64 { i, _ := slices.BinarySearch(ends, id+1); return uint64(i) }
	keep := func(id int64) bool { return stablehash.Hash(uint64(id))%12 <= fileOf(id) }
	kept := len(slices.DeleteFunc(seq(0, n-1), func(id int64) bool { return !keep(id) }))
	packed := func(src source) source {
		docs := loader.Map(src, func(_ loader.Sample, id int64) ([]int64, error) { return make([]int64, 1+3*fileOf(id)), nil })
		return loader.FlatMap(loader.Pack(docs, loader.PackOptions{Length: 64, Whole: true}), func(_ loader.Sample, r row) ([]int64, error) { return r.IDs, nil })
	}
	files := loader.From(data).ShuffleShards(1)
	guessed := loader.From(inFiles{data.counts, []int64{5, 9, 1, 7, 3, 8, 2, 9, 4, 4, 6, 1}}).ShuffleShards(1)
	blocks := loader.From(unevenBlocks{data}).ShuffleBlocks(1, loader.BlockOptions{})
	for name, c := range map[string]struct {
		src  source
		size int
	}{
		"filtered":          {files.Filter(keep).Repeat(loader.Forever), kept},
		"filtered later":    {files.Repeat(loader.Forever).Filter(keep), kept},
		"filtered blocks":   {blocks.Filter(keep).Repeat(loader.Forever), kept},
		"filtered, indexed": {ids(n).Shuffle(1).Filter(keep).Repeat(loader.Forever), kept},
		"packed":            {packed(files.Repeat(loader.Forever)), int(n)},
		"badly guessed":     {guessed.Repeat(loader.Forever), int(n)},
	} {
		got := next(t, open(t, c.src, loader.Options{Batch: c.size})).Data
		if seen := len(count(got)); seen < c.size*99/100 {
			t.Errorf("%s: an epoch's worth holds %d of %d samples", name, seen, c.size)
		}
	}
}

func TestBatchesTellTheirEpoch(t *testing.T) {
	files := loader.From(inFiles{counts: []int64{4, 1, 5}})
	mixed := loader.Mix(1, part("a", 1, ids(10)), part("b", 0, ids(3)))
	for _, c := range []struct {
		src  source
		opts loader.Options
		want string
	}{
		{ids(10).Shuffle(1).Repeat(3), loader.Options{Batch: 4}, "0 0 0! 1 1! 2 2 2!"},
		{ids(10).Repeat(3), loader.Options{Batch: 4, World: 2, Rank: 1}, "0 0 0! 1 1! 2 2!"},
		{files.ShuffleWindow(2, 1).Repeat(3), loader.Options{Batch: 4, World: 2, Rank: 1}, "0 0 0! 1 1! 2 2!"},
		{mixed.Repeat(3), loader.Options{Batch: 4}, "0 0 0! 1 1! 2 2 2!"},
		{ids(10).Repeat(loader.Forever).Take(15), loader.Options{Batch: 4}, "0 0 0! 1"},
		{ids(10).Filter(keepAll).Repeat(3), loader.Options{Batch: 4, Lanes: 1}, "0 0 0! 1 1 1! 2 2!"},
	} {
		var got []string
		for states := []iterstate.State(nil); ; { // Each batch comes from an attempt of its own.
			b := next(t, open(t, c.src, c.opts, states...))
			got = append(got, fmt.Sprint(b.Epoch)+map[bool]string{true: "!"}[b.EpochEnds])
			if states = []iterstate.State{stored(t, b.State)}; b.Last {
				break
			}
		}
		testutil.Equal(t, fmt.Sprint(got), "["+c.want+"]")
	}
}

func TestBillionsOfBlocksCostNothing(t *testing.T) {
	src := loader.From(&counted{n: 1e13 + 3}).ShuffleBlocks(1, loader.BlockOptions{Size: 10})
	testutil.Equal(t, len(count(next(t, open(t, src.Repeat(2), loader.Options{Batch: 160})).Data)), 160)
}

func TestASkippedSampleIsInNoLaterEpoch(t *testing.T) {
	documents := func(src source) source {
		docs := loader.Map(src, func(_ loader.Sample, id int64) ([]int64, error) {
			return slices.Repeat([]int64{id + 1}, int(1+id%7)), nil
		})
		rows := loader.Pack(docs, loader.PackOptions{Length: 5})
		return loader.Map(rows.ShuffleWindow(3, 1), func(s loader.Sample, r row) (bits int64, _ error) {
			for _, token := range r.Tokens {
				bits |= 1 << token >> 1
			}
			return bits | 1<<s.ID, nil
		})
	}
	// Each sample has a bit set for each id that it holds.
	bit := func(src source) source {
		return loader.Map(src, func(_ loader.Sample, id int64) (int64, error) { return 1 << id, nil })
	}
	epochs := ids(40).Shuffle(1).Repeat(loader.Forever)
	for name, src := range map[string]source{
		"indexed": bit(epochs), "window": bit(epochs).ShuffleWindow(5, 1), "packed": documents(epochs),
		"files": bit(loader.From(inFiles{counts: []int64{9, 31}}).Repeat(loader.Forever)),
	} {
		for id := range int64(40) {
			l := open(t, src, loader.Options{Batch: 10, Lanes: 2})
			next(t, l)
			testutil.Must(t, l.SkipSamples(iterstate.Sample{ID: id}))
			got, _ := attempt(t, src, loader.Options{Batch: 8, World: 2}, 40, stored(t, l.State()))
			var seen int64
			for _, bits := range got {
				seen |= bits
			}
			if seen != 1<<40-1-1<<id {
				t.Fatalf("%s: after a skip of %d came %040b", name, id, seen)
			}
		}
	}
}

func TestASkippedSampleIsNotReadAndLeavesRowsFull(t *testing.T) {
	data := &counted{n: 4}
	l := open(t, loader.Concat(ids(2), loader.From(data)), loader.Options{Batch: 6, Tail: loader.PadTail})
	testutil.Must(t, l.SkipSamples(iterstate.Sample{Source: "1", ID: 1}))
	b := next(t, l)
	testutil.Equal(t, fmt.Sprint(b.IDs, b.Pads, b.Bad, data.reads()), "[0 1 0 2 3] 1 [] [0 2 3]")

	rows := open(t, loader.Pack(documents(new(counted), 3, 4, 2, 3), loader.PackOptions{Length: 4}), oneLane)
	next(t, rows) // It ends within document 1.
	testutil.Must(t, rows.SkipSamples(iterstate.Sample{ID: 1}))
	testutil.Equal(t, next(t, rows).Data[0].Tokens, []int64{3, 3, 4, 4})
}
