package loader_test

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

type source = loader.Source[int64]

func part(name string, weight float64, src source) loader.Part[int64] {
	return loader.Part[int64]{Name: name, Weight: weight, Source: src}
}

func blend(numbers ...int64) (h int64) {
	for _, n := range numbers {
		h = int64(stablehash.Hash(uint64(h), uint64(n)) >> 1)
	}
	return h
}

// salted makes each sample depend on its generator, so that any slip shows.
func salted(src source) source {
	return loader.Map(src, func(s loader.Sample, v int64) (int64, error) { return blend(v, s.Rand().Int64(), s.ID, s.Epoch), nil })
}

func valid(src source) bool {
	_, err := loader.New(src, loader.Options{})
	return err == nil
}

func finite(src source) bool { return valid(src.Repeat(1)) }

// pick draws evenly. rapid favours the ends of a range.
func pick(t *rapid.T, n int, label string) int {
	return int(stablehash.Hash(rapid.Uint64().Draw(t, label), uint64(n)) % uint64(n))
}

func drawLeaf(t *rapid.T) source {
	n := int64(pick(t, 60, "size"))
	sharing := loader.Sharing(min(pick(t, 4, "sharing"), 1))
	switch pick(t, 8, "leaf") {
	case 0:
		return iterated(t, n, sharing)
	case 1:
		return replayed(n, sharing)
	case 2:
		return iterated(t, math.MaxInt64, sharing)
	case 3:
		return loader.From(&batched{getter: identity})
	}
	return ids(n)
}

// stages each add one stage. other draws a further input.
var stages = []func(t *rapid.T, src source, other func() source) source{
	func(t *rapid.T, src source, _ func() source) source { return src.Shuffle(uint64(pick(t, 9, "seed"))) },
	func(t *rapid.T, src source, _ func() source) source { return src.Repeat(1 + pick(t, 3, "epochs")) },
	func(_ *rapid.T, src source, _ func() source) source { return src.Repeat(loader.Forever) },
	func(_ *rapid.T, src source, _ func() source) source { return salted(src) },
	func(_ *rapid.T, src source, _ func() source) source {
		return src.Digest(func(v int64) uint64 { return uint64(v) })
	},
	func(_ *rapid.T, src source, _ func() source) source {
		return salted(src).Filter(func(v int64) bool { return v%3 != 0 })
	},
	func(_ *rapid.T, src source, _ func() source) source {
		return loader.Map(salted(src), func(_ loader.Sample, v int64) (int64, error) {
			if v%7 == 0 {
				return 0, errors.New("bad")
			}
			return v, nil
		})
	},
	func(_ *rapid.T, src source, _ func() source) source {
		return loader.FlatMap(src, func(s loader.Sample, v int64) ([]int64, error) {
			return []int64{blend(v, 1), blend(v, 2), blend(v, 3)}[:s.Rand().IntN(4)], nil
		})
	},
	func(t *rapid.T, src source, _ func() source) source {
		return src.ShuffleWindow(1+pick(t, 9, "window"), 1)
	},
	func(t *rapid.T, src source, _ func() source) source {
		return src.ShuffleBlocks(0, loader.BlockOptions{Size: 1 + pick(t, 7, "block"), Window: pick(t, 3, "blocks")})
	},
	func(t *rapid.T, src source, _ func() source) source { return src.Take(int64(pick(t, 70, "take"))) },
	func(t *rapid.T, src source, _ func() source) source {
		if !finite(src) {
			return src // One side might be empty for ever.
		}
		train, validation := src.Split(0.4, 1)
		if !valid(train) {
			train, validation = src.SplitBy(func(v int64) string { return fmt.Sprint(v) }, 0.4, 1)
		}
		return []source{train, validation}[pick(t, 2, "side")]
	},
	func(_ *rapid.T, src source, other func() source) source { return loader.Concat(src, other()) },
	func(t *rapid.T, src source, other func() source) source {
		return loader.Mix(1, part("a", 1, src), part("b", float64(1+pick(t, 6, "weight"))/2, other()))
	},
	func(t *rapid.T, src source, other func() source) source {
		pairs := loader.Zip(loader.ZipMode(pick(t, 3, "zip")), src, other())
		return loader.Map(pairs, func(_ loader.Sample, p loader.Pair[int64, int64]) (int64, error) {
			return blend(p.First, p.Second), nil
		})
	},
	func(t *rapid.T, src source, _ func() source) source {
		docs := loader.Map(src, func(s loader.Sample, v int64) ([]int64, error) {
			return seq(v>>8, v>>8+int64(s.Rand().IntN(10))-1), nil
		})
		rows := loader.Pack(docs, loader.PackOptions{Length: 3 + pick(t, 7, "row"), Whole: pick(t, 2, "whole") == 0})
		return loader.Map(rows, func(_ loader.Sample, r loader.Row[int64]) (int64, error) {
			return blend(blend(r.Tokens...), blend(r.IDs...), int64(r.Offset), int64(r.Bounds[1])), nil
		})
	},
	func(t *rapid.T, src source, _ func() source) source {
		groups, _ := loader.Bucket(t.Context(), src, func(v int64) int { return int(v & 3) }, loader.BucketOptions{Tokens: 3 + pick(t, 6, "tokens"), MaxBad: math.MaxInt})
		return loader.Map(groups, func(_ loader.Sample, g loader.Group[int64]) (int64, error) {
			return blend(blend(g.Samples...), blend(g.IDs...), int64(g.Length)), nil
		})
	},
}

func drawSource(t *rapid.T, depth int) source {
	src := drawLeaf(t)
	for range pick(t, 2+2*depth, "stages") {
		other := func() source { return drawSource(t, depth-1) }
		if depth == 0 {
			other = func() source { return drawLeaf(t) }
		}
		if next := stages[pick(t, len(stages), "stage")](t, src, other); valid(next) {
			src = next
		}
	}
	return src
}

func drawOptions(t *rapid.T, base loader.Options, worlds ...int) loader.Options {
	opts := base
	opts.World = worlds[pick(t, len(worlds), "world")]
	opts.Batch = opts.World * (1 + pick(t, 4, "batch per rank"))
	if pick(t, 4, "ramp") == 0 {
		opts.Batch, opts.Schedule = 0, batching.Schedule{Start: opts.World, Increment: opts.World, Final: opts.Batch, Samples: 30}
	}
	opts.Workers, opts.Prefetch, opts.Tail = pick(t, 4, "workers"), pick(t, 5, "prefetch"), loader.Tail(pick(t, 4, "tail"))
	return opts
}

func TestResumeEqualsAnUnbrokenRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		src := drawSource(t, 2)
		base := loader.Options{Lanes: []int{0, 1, 2, 3, 6}[pick(t, 5, "lanes")], MaxBad: math.MaxInt}
		worlds := []int{1, 2, 3, 4, 5, 7, 8}
		_, err := loader.New(src, loader.Options{World: 2})
		if base.UnevenEnds = err != nil && pick(t, 3, "uneven") > 0; err != nil && !base.UnevenEnds {
			worlds = []int{1}
		}

		// An attempt takes at most 5 steps of 32, so the reference reaches beyond them all.
		reference, steps := base, 1
		if reference.Batch = 1000; finite(src) {
			steps = toTheEnd
		}
		want, _, err := tryAttempt(t, src, reference, steps)
		if err != nil && strings.Contains(err.Error(), " no sample") {
			t.Skip("an empty stream is mixed, or repeated forever")
		}
		testutil.Must(t, err)

		var got []int64
		var states []iterstate.State
		for range 1 + pick(t, 4, "stops") {
			var some []int64
			some, states = attempt(t, src, drawOptions(t, base, worlds...), pick(t, 6, "steps"), states...)
			got = append(got, some...)
		}
		if !finite(src) {
			testutil.Equal(t, got, want[:len(got)])
			return
		}
		last := drawOptions(t, base, worlds...)
		last.Tail = loader.KeepTail
		rest, _ := attempt(t, src, last, toTheEnd, states...)
		if got = append(got, rest...); base.UnevenEnds {
			slices.Sort(got)
			slices.Sort(want)
		}
		testutil.Equal(t, got, want)
	})
}

func TestSkipsLeaveOutJustTheirPositions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		src := []source{ids(50).Shuffle(1), ids(50).ShuffleWindow(3, 1)}[pick(t, 2, "stream")].Repeat(loader.Forever)
		all, _ := attempt(t, src, loader.Options{Batch: 600}, 1)

		l := open(t, src, loader.Options{})
		skipped := make([]bool, len(all))
		for range pick(t, 4, "skips") {
			from := pick(t, 40, "from")
			to := from + pick(t, 20, "length")
			testutil.Must(t, l.Skip(int64(from), int64(to)))
			for p := from; p < to; p++ {
				skipped[p] = true
			}
		}
		var want, got []int64
		for p, sample := range all {
			if !skipped[p] {
				want = append(want, sample)
			}
		}

		states := []iterstate.State{stored(t, l.State())}
		for range 3 {
			var some []int64
			some, states = attempt(t, src, drawOptions(t, loader.Options{}, 1, 2, 3, 4, 5), 1+pick(t, 4, "steps"), states...)
			got = append(got, some...)
		}
		testutil.Equal(t, got, want[:len(got)])
	})
}

// The lane rule, the mixing rule and each stage's state are part of the stored format.
func TestGoldenStreams(t *testing.T) {
	testutil.Golden(t, "order/streams.txt", streamsUnder(t, 0))
	testutil.Golden(t, "order/streams-2.txt", streamsUnder(t, 2))
}

var sinceFormat1 = regexp.MustCompile(`, (all|counts)=\w+`)

// startUnder returns the first state of a source as a format has it.
func startUnder(t *testing.T, rules int, src source, opts loader.Options) iterstate.State {
	s := open(t, src, opts).State()
	if s.Rules = rules; rules == 0 {
		s.Mixes, s.Pipeline = "", strings.Split(sinceFormat1.ReplaceAllString(strings.Join(s.Pipeline, "\n"), ""), "\n")
	}
	return s
}

func streamsUnder(t *testing.T, rules int) string {
	train, _ := ids(40).Split(0.25, 1)
	held, _ := ids(9).Repeat(2).Split(0.25, 1)
	mixed := loader.Mix(3, part("a", 0.7, train.Repeat(loader.Forever)), part("b", 0.3, ids(5).Repeat(9)))
	twice := loader.FlatMap(ids(9), func(s loader.Sample, v int64) ([]int64, error) { return []int64{v, s.Rand().Int64N(100)}, nil })
	docs := loader.Map(replayed(20, loader.ByLane), func(s loader.Sample, v int64) ([]int64, error) { return seq(v, v+s.Rand().Int64N(4)), nil })
	rows := loader.Map(loader.Pack(docs, loader.PackOptions{Length: 4}), func(_ loader.Sample, r loader.Row[int64]) (int64, error) { return r.Tokens[3], nil })
	pairs := loader.Map(loader.Zip(loader.Cycle, ids(3).Shuffle(1), iterated(t, 20, loader.ByLane)),
		func(_ loader.Sample, p loader.Pair[int64, int64]) (int64, error) { return 100*p.First + p.Second, nil })

	var got strings.Builder
	sources := []source{
		mixed,
		ids(30).ShuffleWindow(4, 7).Repeat(2),
		ids(30).ShuffleBlocks(7, loader.BlockOptions{Size: 4, Window: 2}),
		loader.Mix(3, part("a", 1, held), part("b", 2, twice)),
		loader.Concat(rows, ids(9).Repeat(loader.Forever).Filter(keepAll).Take(30)),
		pairs,
	}
	if rules > 0 {
		counts, scheduled := []int64{4, 9, 1, 6}, partOf(0, 1, false)
		scheduled.Schedule = []loader.Reweight{{At: 20, Weight: 5}}
		sources = append(sources,
			loader.From(inFiles{counts: counts}).Repeat(2),
			loader.From(inFiles{counts: counts}).ShuffleShards(1).Filter(keepAll).Repeat(2),
			loader.From(inFiles{counts, []int64{40, 70, 20, 50}}).ShuffleShards(1).Repeat(2),
			loader.Mix(1, scheduled, partOf(1, 1, false)),
			asDocuments(false, 3, []loader.Part[int64]{scheduled, partOf(1, 1, false)}),
			asDocuments(true, 3, []loader.Part[int64]{scheduled, partOf(1, 1, false)}),
		)
	}
	for _, src := range sources {
		start := startUnder(t, rules, src, loader.Options{Lanes: 3})
		order, _ := attempt(t, src, loader.Options{Lanes: 3, Batch: 50}, 1, start)
		_, states := attempt(t, src, loader.Options{Lanes: 3, Batch: 7}, 1, start)
		fmt.Fprintf(&got, "%s\n%v\n", strings.Join(states[0].Pipeline, "\n"), order)
		for _, lane := range states[0].Lanes {
			fmt.Fprintf(&got, "lane %d after %d: %x\n", lane.Index, lane.Samples, lane.State)
		}
		got.WriteString("\n")
	}
	return got.String()
}
