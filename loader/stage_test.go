package loader_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

var oneLane = loader.Options{Lanes: 1}

// wantResumable stops a source after each number of samples and resumes it.
func wantResumable[S any](t *testing.T, src loader.Source[S], opts loader.Options, stops ...int) (order []S) {
	t.Helper()
	order, _ = attempt(t, src, opts, toTheEnd)
	for _, stop := range stops {
		head, states := attempt(t, src, opts, stop)
		rest, _ := attempt(t, src, opts, toTheEnd, states...)
		testutil.Equal(t, append(head, rest...), order)
	}
	return order
}

func TestFilterAndFlatMap(t *testing.T) {
	testutil.Equal(t, unbroken(t, ids(20).Filter(keepAll)), seq(0, 19))
	testutil.Equal(t, unbroken(t, ids(20).Filter(func(id int64) bool { return id%4 == 1 })), []int64{1, 5, 9, 13, 17})
	copies := loader.FlatMap(ids(4), func(_ loader.Sample, id int64) ([]int64, error) { return slices.Repeat([]int64{id}, int(id)), nil })
	testutil.Equal(t, wantResumable(t, copies, oneLane, 2, 4), []int64{1, 2, 2, 3, 3, 3})
}

// With i mod L, the odd lanes would never find an even sample.
func TestAPatternInTheDataStarvesNoLane(t *testing.T) {
	even := func(id int64) bool { return id%2 == 0 }
	for _, src := range []source{ids(800).Repeat(loader.Forever).Filter(even), ids(800).Filter(even).Repeat(loader.Forever)} {
		got, _ := attempt(t, src, loader.Options{Batch: 200}, 1)
		testutil.Equal(t, len(slices.Compact(sorted(got))), 200)
	}
}

func TestRepeatedStreamsShowAllSamplesEquallyOften(t *testing.T) {
	src := iterated(t, 11, loader.ByLane) // Three of the eight shares hold two samples.
	testutil.Equal(t, sorted(unbroken(t, src.Repeat(3))), sorted(slices.Repeat(seq(0, 10), 3)))
	got, _ := attempt(t, src.Repeat(loader.Forever), loader.Options{Batch: 11_000}, 1)
	for id, n := range count(got) {
		if n < 950 || n > 1050 {
			t.Errorf("sample %d came %d times in 1,000 epochs", id, n)
		}
	}
	_, _, err := tryAttempt(t, iterated(t, 0, loader.ByLane).Repeat(loader.Forever), loader.Options{}, 1)
	testutil.WantError(t, err, "has had no sample")
}

func count[K comparable](values []K) map[K]int {
	counts := make(map[K]int)
	for _, v := range values {
		counts[v]++
	}
	return counts
}

func TestAStreamCanBeExtendedUnlessABufferFollows(t *testing.T) {
	src := ids(10).Filter(keepAll)
	head, states := attempt(t, src.Repeat(1), loader.Options{Batch: 4}, toTheEnd)
	rest, _ := attempt(t, src.Repeat(3), loader.Options{Batch: 4}, toTheEnd, states...)
	testutil.Equal(t, sorted(append(head, rest...)), sorted(slices.Repeat(seq(0, 9), 3)))

	// The order after the extension is the same in any world.
	src = ids(100).Shuffle(1).Filter(func(id int64) bool { return id%3 != 0 })
	_, states = attempt(t, src.Repeat(1), loader.Options{}, toTheEnd)
	one, _ := attempt(t, src.Repeat(loader.Forever), loader.Options{Batch: 8}, 3, states...)
	two, _ := attempt(t, src.Repeat(loader.Forever), loader.Options{Batch: 8, World: 2}, 3, states...)
	testutil.Equal(t, two, one)

	_, states = attempt(t, ids(10).Repeat(2).ShuffleWindow(4, 1), loader.Options{}, 1)
	testutil.WantError(t, open(t, ids(10).Repeat(3).ShuffleWindow(4, 1), loader.Options{}).Restore(states...), "epochs(2)", "epochs(3)")
}

func TestShuffleWindow(t *testing.T) {
	for _, opts := range []loader.Options{{}, oneLane} {
		testutil.Equal(t, sorted(wantResumable(t, ids(10).ShuffleWindow(5, 1), opts, 0)), seq(0, 9))
		order := wantResumable(t, ids(200).ShuffleWindow(16, 1), opts, 5, 20, 37, 51, 64)
		testutil.Equal(t, sorted(order), seq(0, 199))
		testutil.Equal(t, slices.IsSorted(order), false)
	}
	order, _ := attempt(t, ids(32).ShuffleWindow(16, 1).Repeat(2), oneLane, toTheEnd)
	patterns := make(map[string]bool)
	for i, window := range slices.Collect(slices.Chunk(order, 16)) {
		start := int64(i % 2 * 16)
		testutil.Equal(t, sorted(window), seq(start, start+15))
		patterns[fmt.Sprint(slices.Index(window, start), slices.Index(window, start+1), slices.Index(window, start+2))] = true
	}
	testutil.Equal(t, len(patterns), 4)
}

type blocked struct{ *batched }

func (blocked) BlockEnds() []int64 { return []int64{10, 10, 45, 50, 100} }

func TestShuffleBlocksReadsWholeBlocks(t *testing.T) {
	data := blocked{&batched{getter: identity}}
	same := func(_ loader.Sample, id int64) (int64, error) { return id, nil }
	src := loader.Map(loader.From(data), same).ShuffleBlocks(1, loader.BlockOptions{Window: 2})
	order, _ := attempt(t, src, loader.Options{Lanes: 2}, toTheEnd)
	testutil.Equal(t, sorted(order), seq(0, 99))
	testutil.Equal(t, slices.IsSorted(order[:10]), false)
	slices.SortFunc(data.calls, slices.Compare)
	testutil.Equal(t, data.calls, [][]int64{seq(0, 9), seq(10, 44), seq(45, 49), seq(50, 99)})

	order, _ = attempt(t, ids(100).ShuffleBlocks(0, loader.BlockOptions{Size: 10}).Repeat(2), oneLane, toTheEnd)
	var blocks []int64
	for block := range slices.Chunk(order, 10) {
		blocks = append(blocks, block[0]/10)
		testutil.Equal(t, sorted(block), seq(block[0]/10*10, block[0]/10*10+9))
	}
	testutil.Equal(t, sorted(blocks[10:]), seq(0, 9))
	testutil.Equal(t, slices.Equal(blocks[:10], blocks[10:]), false)
}

func TestTake(t *testing.T) {
	testutil.Equal(t, unbroken(t, ids(10).Take(3)), seq(0, 2))
	testutil.Equal(t, unbroken(t, ids(3).Take(10)), seq(0, 2))
	testutil.Equal(t, unbroken(t, ids(100).Filter(func(id int64) bool { return id%8 == 0 }).Take(3)), []int64{0, 8, 16})

	// Of an endless stream it has an end that ranks agree on.
	got, states := attempt(t, iterated(t, math.MaxInt64, loader.ByLane).Take(21), loader.Options{World: 4, Batch: 8, Tail: loader.KeepTail}, toTheEnd)
	testutil.Equal(t, got, seq(0, 20))
	testutil.Equal(t, []int64{states[0].Step, states[3].Step}, []int64{3, 3})
}

func TestSplitNeverLeaks(t *testing.T) {
	for name, src := range map[string]source{
		"indexed": ids(400).Shuffle(1), "repeated": ids(400).Shuffle(1).Repeat(2), "stream": ids(400).Shuffle(1).Filter(keepAll),
	} {
		train, validation := src.Split(0.25, 7)
		seen, held := count(unbroken(t, train.Repeat(3))), count(unbroken(t, loader.Concat(validation).Repeat(3)))
		testutil.Equal(t, sorted(slices.AppendSeq(slices.Collect(maps.Keys(seen)), maps.Keys(held))), seq(0, 399))
		if n := len(held); n < 75 || n > 125 || name == "indexed" && n != 100 {
			t.Errorf("%s: %d of 400 are held out", name, n)
		}
	}
}

func TestSplitsNestAndKeepShuffling(t *testing.T) {
	name := func(id int64) string { return fmt.Sprint(id) }
	rest, test := replayed(2000, loader.ByLane).SplitBy(name, 0.1, 42)
	train, validation := rest.SplitBy(name, 0.1, 42)
	held, _ := attempt(t, validation, oneLane, toTheEnd)
	testutil.Equal(t, len(held) > 140 && len(held) < 220, true)
	testutil.Equal(t, sorted(slices.Concat(held, unbroken(t, train), unbroken(t, test))), seq(0, 1999))

	train, _ = ids(40).Shuffle(7).Split(0.25, 1)
	order := unbroken(t, train.Repeat(2))
	testutil.Equal(t, sorted(order[:30]), sorted(order[30:]))
	testutil.Equal(t, slices.Equal(order[:30], order[30:]), false)
}

func TestAnEndlessFilterThatKeepsNothingGivesUp(t *testing.T) {
	_, _, err := tryAttempt(t, ids(20).Repeat(loader.Forever).Filter(func(int64) bool { return false }), loader.Options{}, 1)
	testutil.WantError(t, err, "kept none of the last")
}

func TestEndlessStreamsAreZippedInStep(t *testing.T) {
	pairs, _ := attempt(t, loader.Zip(loader.Shortest, tagged(0, 50), ids(50).Filter(keepAll).Repeat(loader.Forever)), loader.Options{Batch: 200}, 1)
	for _, p := range pairs {
		testutil.Equal(t, p.First, p.Second)
	}
}

func TestConcat(t *testing.T) {
	for _, second := range []source{ids(2), replayed(2, loader.Unshared)} {
		b := next(t, open(t, loader.Concat(ids(3), ids(0), second, ids(1).Repeat(loader.Forever)), loader.Options{Batch: 7}))
		testutil.Equal(t, b.Data, []int64{0, 1, 2, 0, 1, 0, 0})
		testutil.Equal(t, b.Sources, []string{"0", "0", "0", "2", "2", "3", "3"})
	}
}

func TestZip(t *testing.T) {
	for mode, want := range map[loader.ZipMode]string{
		loader.Shortest: "[{0 0 true true} {1 1 true true}]",
		loader.Cycle:    "[{0 0 true true} {1 1 true true} {0 2 true true} {1 3 true true} {0 4 true true}]",
		loader.Longest:  "[{0 0 true true} {1 1 true true} {0 2 false true} {0 3 false true} {0 4 false true}]",
	} {
		for _, first := range []source{ids(2), iterated(t, 2, loader.ByLane)} {
			for _, second := range []source{ids(5), ids(5).Filter(keepAll)} {
				testutil.Equal(t, fmt.Sprint(wantResumable(t, loader.Zip(mode, first, second), loader.Options{}, 1, 2, 3)), want)
				testutil.Equal(t, len(unbroken(t, loader.Zip(mode, second, first))), len(unbroken(t, loader.Zip(mode, first, second))))
			}
		}
	}
}

// tagged returns a source that repeats the numbers from base, n of them.
func tagged(base, n int64) source {
	return loader.FromSlice(seq(base, base+n-1)).Repeat(loader.Forever)
}

func TestMixWrapsASmallSourceAndResumes(t *testing.T) {
	src := loader.Mix(1, part("small", 1, tagged(100, 4)), part("large", 1, tagged(0, 20))).Take(120)
	order := wantResumable(t, src, loader.Options{}, 14)
	small := slices.DeleteFunc(slices.Clone(order), func(v int64) bool { return v < 100 })
	testutil.Equal(t, small, slices.Repeat(seq(100, 103), 15))
}

func TestMixHasExactSharesAndNames(t *testing.T) {
	inner := loader.Mix(2, part("x", 1, tagged(0, 3)), part("y", 2, tagged(0, 3)))
	for _, c := range []source{tagged(0, 5), tagged(0, 5).Filter(keepAll)} {
		l := open(t, loader.Mix(1, part("a", 0.3, inner), part("b", 0.1, tagged(0, 5)), part("c", 0.6, c)), loader.Options{Batch: 1200, Lanes: 1})
		testutil.Equal(t, count(next(t, l).Sources), map[string]int{"a/x": 120, "a/y": 240, "b": 120, "c": 720})
	}
	rare := loader.Mix(1, part("common", 999, tagged(0, 5)), part("rare", 1, tagged(0, 5)))
	testutil.Equal(t, count(next(t, open(t, rare, loader.Options{Batch: 12_000})).Sources)["rare"], 12)
}

func TestMixEndsWhenAPartRunsOut(t *testing.T) {
	for _, few := range []source{ids(50), replayed(50, loader.Unshared)} {
		order := unbroken(t, loader.Mix(1, part("few", 1, few), part("many", 3, tagged(100, 7))))
		testutil.Equal(t, slices.DeleteFunc(slices.Clone(order), func(v int64) bool { return v >= 100 }), seq(0, 49))
		testutil.Equal(t, len(order)/120, 1) // in the second block, of 30 each
	}
}

func TestEveryRankSeesTheMix(t *testing.T) {
	a, b := tagged(0, 1000), tagged(1000, 1000)
	for want, src := range map[float64]source{
		0.25:     loader.Mix(1, part("a", 75, a), part("b", 25, b)),
		1.0 / 11: loader.Mix(1, part("a", 1, a), part("b", 1, b)).Filter(func(v int64) bool { return v < 1000 || v%10 == 0 }),
	} {
		for rank := range 8 {
			batch := next(t, open(t, src, loader.Options{Batch: 8 * 2000, Rank: rank, World: 8}))
			if got := float64(count(batch.Sources)["b"]) / 2000; math.Abs(got-want) > 0.03 {
				t.Errorf("rank %d: b has a share of %.3f, want about %.3f", rank, got, want)
			}
		}
	}
}

// documents returns documents of the given lengths. Each token is its document's id plus 1.
func documents(read *counted, lengths ...int) loader.Source[[]int64] {
	read.n = int64(len(lengths))
	return loader.Map(loader.From(read), func(_ loader.Sample, id int64) ([]int64, error) {
		return slices.Repeat([]int64{id + 1}, lengths[id]), nil
	})
}

type row = loader.Row[int64]

func TestPackWhole(t *testing.T) {
	src := loader.Pack(documents(new(counted), 5, 4, 3, 6, 2), loader.PackOptions{Length: 8, Whole: true})
	testutil.Equal(t, wantResumable(t, src, oneLane, 1, 2), []row{
		{Tokens: []int64{1, 1, 1, 1, 1, 0, 0, 0}, Bounds: []int{0, 5}, IDs: []int64{0}},
		{Tokens: []int64{2, 2, 2, 2, 3, 3, 3, 0}, Bounds: []int{0, 4, 7}, IDs: []int64{1, 2}},
		{Tokens: []int64{4, 4, 4, 4, 4, 4, 5, 5}, Bounds: []int{0, 6, 8}, IDs: []int64{3, 4}},
	})
	_, _, err := tryAttempt(t, loader.Pack(documents(new(counted), 2, 9), loader.PackOptions{Length: 8, Whole: true}), oneLane, 1)
	testutil.WantError(t, err, "sample 1", "9 tokens do not fit")
}

func TestPackByCutting(t *testing.T) {
	src := loader.Pack(documents(new(counted), 3, 0, 7, 1), loader.PackOptions{Length: 4})
	testutil.Equal(t, wantResumable(t, src, oneLane, 1, 2, 3), []row{
		{Tokens: []int64{1, 1, 1, 3}, Bounds: []int{0, 3, 4}, IDs: []int64{0, 2}},
		{Tokens: []int64{3, 3, 3, 3}, Bounds: []int{0, 4}, IDs: []int64{2}, Offset: 1},
		{Tokens: []int64{3, 3, 4, 0}, Bounds: []int{0, 2, 3}, IDs: []int64{2, 3}, Offset: 5},
	})
}

func TestPackResumesAtTheNextDocument(t *testing.T) {
	for _, whole := range []bool{false, true} {
		data := new(counted)
		src := loader.Pack(documents(data, slices.Repeat([]int{2}, 24)...), loader.PackOptions{Length: 8, Whole: whole})
		_, states := attempt(t, src, oneLane, 2)
		data.read = nil
		testutil.Equal(t, next(t, open(t, src, oneLane, states...)).Data[0].IDs, seq(8, 11))
		testutil.Equal(t, data.reads()[0], 8)
	}
}

type badBlocks struct{ getter }

func (badBlocks) BlockEnds() []int64 { return []int64{50, 99} }

func TestMistakesInStages(t *testing.T) {
	stream, endless := ids(3).Filter(keepAll), ids(3).Repeat(loader.Forever)
	first := func(a, _ source) source { return a }
	packed, _ := loader.Pack(documents(new(counted), 1), loader.PackOptions{Length: 1}).Split(0.5, 1)
	_, err := loader.New(packed, loader.Options{})
	testutil.WantError(t, err, "use SplitBy")
	_, err = loader.New(loader.Zip(loader.Cycle, ids(0), ids(1)), loader.Options{})
	testutil.WantError(t, err, "cannot be cycled")
	_, err = loader.New(loader.Zip(7, ids(1), ids(1)), loader.Options{})
	testutil.WantError(t, err, "ZipMode(7)")

	for want, src := range map[string]source{
		"use ShuffleWindow":               stream.Shuffle(1),
		"window of 0":                     ids(3).ShuffleWindow(0, 1),
		"call ShuffleBlocks earlier":      stream.ShuffleBlocks(0, loader.BlockOptions{Size: 1}),
		"no blocks of its own":            ids(3).ShuffleBlocks(0, loader.BlockOptions{}),
		"do not rise to its length":       loader.From(badBlocks{}).ShuffleBlocks(0, loader.BlockOptions{}),
		"cannot take -1":                  ids(3).Take(-1),
		"Filter is nil":                   ids(3).Filter(nil),
		"between 0 and 1":                 first(ids(3).Split(math.NaN(), 1)),
		"leaves one side empty":           first(ids(3).Split(0.01, 1)),
		"a user's stream":                 first(replayed(9, loader.ByLane).Split(0.5, 1)),
		"no sources":                      loader.Concat[int64](),
		"source 0 of a Concat":            loader.Concat(endless, ids(3)),
		"no parts":                        loader.Mix[int64](1),
		`no part of a mix has any weight`: loader.Mix(1, part("a", 0, ids(3))),
		`"a" cannot name`:                 loader.Mix(1, part("a", 1, ids(3)), part("a", 1, ids(3))),
		"less than a billionth":           loader.Mix(1, part("a", 1, ids(3)), part("b", 1e-12, ids(3))),
		`part "b": a window of -1`:        loader.Mix(1, part("b", 1, ids(3).ShuffleWindow(-1, 1))),
		"not a Sharing":                   replayed(1, 9),
		"FromIterator is nil":             loader.FromIterator[int64](nil, loader.StreamOptions{}),
	} {
		_, err := loader.New(src, loader.Options{})
		testutil.WantError(t, err, want)
	}
}
