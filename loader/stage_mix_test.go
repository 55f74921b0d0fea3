package loader_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// partSize is so large that no part is repeated. Part k has the samples from k × partSize on.
const partSize = 1 << 20

func partOf(k int, weight float64, stream bool) loader.Part[int64] {
	src := loader.From(&counted{n: partSize})
	if stream {
		src = src.Filter(keepAll)
	}
	src = loader.Map(src, func(_ loader.Sample, id int64) (int64, error) { return int64(k)*partSize + id, nil })
	return part(fmt.Sprint("p", k), weight, src.Repeat(loader.Forever))
}

func byPart(samples []int64) map[int][]int64 {
	parts := make(map[int][]int64)
	for _, v := range samples {
		parts[int(v/partSize)] = append(parts[int(v/partSize)], v%partSize)
	}
	return parts
}

// accepted returns the merged state with which src goes on from those of another source.
func accepted[S any](t T, src loader.Source[S], opts loader.Options, states ...iterstate.State) iterstate.State {
	t.Helper()
	l := open(t, src, opts)
	testutil.Must(t, l.Accept(states...))
	return stored(t, l.State())
}

// asDocuments gives each sample from 1 to 5 tokens, and returns the samples as their first tokens come.
func asDocuments(byTokens bool, length int, parts []loader.Part[int64]) source {
	var docs []loader.Part[[]int64]
	for _, p := range parts {
		docs = append(docs, loader.Part[[]int64]{
			Name: p.Name, Weight: p.Weight, Schedule: p.Schedule,
			Source: loader.Map(p.Source, func(_ loader.Sample, v int64) ([]int64, error) {
				return append([]int64{v}, slices.Repeat([]int64{-1}, int(blend(v)%5))...), nil
			}),
		})
	}
	mixed := loader.Mix(1, docs...)
	if byTokens {
		mixed = loader.MixTokens(docs...)
	}
	return loader.Map(loader.Pack(mixed, loader.PackOptions{Length: length}), func(_ loader.Sample, r row) (int64, error) { return r.Tokens[0], nil })
}

func TestEachPartGoesOnWhereItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const window = 6
		shape, lanes := pick(t, 6, "shape"), drawLanes(t)
		build := func(parts []loader.Part[int64]) source {
			switch shape {
			case 0:
				return loader.Mix(1, parts...).ShuffleWindow(window, 2)
			case 1, 2:
				return asDocuments(shape == 2, 1, parts)
			case 3:
				return loader.Mix(2, part("inner", 1, loader.Mix(1, parts...)), partOf(9, 1, false))
			}
			return loader.Mix(1, parts...)
		}
		streams := pick(t, 16, "streams") * pick(t, 2, "any stream")
		var got []int64
		var states []iterstate.State
		left := make(map[int]int) // how often a part has left the mix
		var present [4]bool
		for round := range 5 {
			var parts []loader.Part[int64]
			for k, sure := 0, pick(t, 4, "sure"); k < 4; k++ {
				p := partOf(k, float64(pick(t, 4, "weight")), streams>>k&1 == 1)
				if k != sure && pick(t, 4, "scheduled") == 0 {
					p.Schedule = []loader.Reweight{{At: int64(1 + pick(t, 400, "at")), Weight: float64(pick(t, 4, "later"))}}
				}
				if k == sure || round == 4 { // At the end all parts catch up.
					p.Weight, p.Schedule = p.Weight+1, nil
				} else if pick(t, 4, "absent") == 0 {
					left[k], present[k] = left[k]+map[bool]int{true: 1}[present[k]], false
					continue
				}
				parts, present[k] = append(parts, p), true
			}
			src := build(parts)
			if round > 0 {
				states = []iterstate.State{accepted(t, src, loader.Options{Lanes: lanes}, states...)}
			}
			var some []int64
			some, states = inAttempts(t, src, lanes, int64(1+pick(t, 150, "samples")), states...)
			got = append(got, slices.DeleteFunc(some, func(v int64) bool { return v < 0 })...)
			if round < 4 {
				continue
			}
			before := byPart(got)
			some, _ = attempt(t, src, loader.Options{Batch: 3000}, 1, states...)
			for k, ids := range byPart(append(got, slices.DeleteFunc(some, func(v int64) bool { return v < 0 })...)) {
				distinct := slices.Compact(sorted(ids))
				testutil.Equal(t, len(distinct), len(ids))
				if states[0].LaneCount == 0 {
					testutil.Equal(t, slices.Equal(ids, seq(0, int64(len(ids))-1)), true)
				}
				// A part that leaves takes along what a window holds of it.
				came, _ := slices.BinarySearch(distinct, int64(len(before[k])))
				if missing := len(before[k]) - came; missing > 0 && (shape != 0 || missing > left[k]*window*states[0].LaneCount) {
					t.Fatalf("part %d has skipped %d samples: %v", k, missing, distinct)
				}
			}
		}
	})
}

func shares(samples []int64) (counts [3]int) {
	for _, v := range samples {
		counts[v/partSize]++
	}
	return counts
}

func TestWeightsFollowTheirScheduleAndAnAcceptedChange(t *testing.T) {
	for _, stream := range []bool{false, true} {
		a, b := partOf(0, 1, stream), partOf(1, 1, stream)
		head, states := attempt(t, loader.Mix(1, a, b), loader.Options{Batch: 960}, 1)
		testutil.Equal(t, shares(head), [3]int{480, 480})

		a.Weight = 3
		changed := loader.Mix(1, a, b)
		testutil.WantError(t, open(t, changed, loader.Options{}).Restore(states...), "p0=0.5", "p0=0.75")
		rest, states := attempt(t, changed, loader.Options{Batch: 960, World: 4}, 1, accepted(t, changed, loader.Options{}, states...))
		testutil.Equal(t, shares(rest), [3]int{720, 240})
		merged, err := iterstate.Merge(states...)
		testutil.Must(t, err)
		testutil.Equal(t, []int64{merged.Progress()[0].Samples, merged.Progress()[1].Samples}, []int64{1200, 720})

		a.Weight, a.Schedule = 1, []loader.Reweight{{At: 960, Weight: 3}}
		scheduled, _ := attempt(t, loader.Mix(1, a, b, partOf(2, 0, stream)), loader.Options{Batch: 960}, 2)
		testutil.Equal(t, sorted(scheduled), sorted(append(head, rest...)))
	}
}

func TestAMixThatFollowsAnotherInAConcatGoesOnWithItsParts(t *testing.T) {
	phases := func(stream bool) source {
		return loader.Concat(
			loader.Mix(1, partOf(0, 1, stream), partOf(1, 1, stream)).Take(600),
			loader.Mix(1, partOf(0, 3, stream), partOf(1, 1, stream)))
	}
	got, _ := attempt(t, phases(false), loader.Options{Batch: 1200}, 1)
	testutil.Equal(t, byPart(got), map[int][]int64{0: seq(0, 749), 1: seq(0, 449)})
	_, _, err := tryAttempt(t, phases(true), loader.Options{}, 1)
	testutil.WantError(t, err, "would begin again", "Part.Schedule")
}

func TestAChangedMixUnderRepeatEndsItsEpochFirst(t *testing.T) {
	mix := func(weight float64) source {
		return loader.Mix(1, part("a", weight, ids(300)), part("b", 1, loader.FromSlice(seq(partSize, partSize+299)))).Repeat(loader.Forever)
	}
	head, states := attempt(t, mix(1), loader.Options{Batch: 100}, 8)
	states = []iterstate.State{accepted(t, mix(3), loader.Options{}, states...)}
	for range 12 {
		var some []int64
		some, states = attempt(t, mix(3), loader.Options{Batch: 100}, 1, states...)
		head = append(head, some...)
	}
	for k, got := range byPart(head) {
		for i, id := range got[1:] {
			if id != got[i]+1 && (id != 0 || k == 0 && got[i] < 290) {
				t.Fatalf("part %d goes from %d to %d", k, got[i], id)
			}
		}
		testutil.Equal(t, states[0].Progress()[k].Samples, int64(len(got)))
	}
}

func TestAChangedIndexedMixResumesWithoutReading(t *testing.T) {
	data := &counted{n: 1e15}
	mix := func(weight float64) source {
		return loader.Mix(1, part("a", weight, loader.From(data)), partOf(1, 1, false))
	}
	l := open(t, mix(1), loader.Options{})
	testutil.Must(t, l.Skip(0, 120e10-1))
	next(t, l)
	before := len(data.reads())
	b := next(t, open(t, mix(1e6), loader.Options{}, accepted(t, mix(1e6), loader.Options{}, l.State())))
	testutil.Equal(t, b.Data, []int64{60e10})
	testutil.Equal(t, len(data.reads()), before+1)
}

func TestPartsGoOnWhenTheRowsChangeToo(t *testing.T) {
	parts := []loader.Part[int64]{partOf(0, 1, false), partOf(1, 1, true)}
	_, states := attempt(t, asDocuments(false, 8, parts), loader.Options{Batch: 400}, 1)
	parts[0].Weight = 2
	changed := asDocuments(false, 1, parts)
	rest, _ := attempt(t, changed, loader.Options{Batch: 400}, 1, accepted(t, changed, loader.Options{}, states...))
	for k, ids := range byPart(slices.DeleteFunc(rest, func(v int64) bool { return v < 0 })) {
		if first, had := slices.Min(ids), states[0].Progress()[k].Samples; first < had*3/4 || first > had {
			t.Errorf("part %d had given %d documents, and goes on from %d", k, had, first)
		}
	}
}

func TestAPartCannotLeaveWhileAFilteredBufferHoldsIt(t *testing.T) {
	mix := func(parts ...loader.Part[int64]) source {
		return loader.Mix(1, parts...).Filter(keepAll).ShuffleWindow(20, 1)
	}
	_, states := attempt(t, mix(partOf(0, 1, false), partOf(1, 1, false)), loader.Options{Batch: 8}, 1)
	alone, idle := mix(partOf(0, 1, false)), mix(partOf(0, 1, false), partOf(1, 0, false))
	_, _, err := tryAttempt(t, alone, loader.Options{}, 1, accepted(t, alone, loader.Options{}, states...))
	testutil.WantError(t, err, `"p1"`, "with a weight of 0")

	_, states = attempt(t, idle, loader.Options{Batch: 160}, 1, accepted(t, idle, loader.Options{}, states...))
	got, _ := attempt(t, alone, loader.Options{Batch: 160}, 1, accepted(t, alone, loader.Options{}, states...))
	testutil.Equal(t, shares(got), [3]int{160})
}

func TestSharesCanBeOfTokens(t *testing.T) {
	of := func(name string, weight float64, length int, schedule ...loader.Reweight) loader.Part[[]int64] {
		docs := loader.FromSlice([][]int64{make([]int64, length), make([]int64, 2*length)})
		return loader.Part[[]int64]{Name: name, Weight: weight, Source: docs.Repeat(loader.Forever), Schedule: schedule}
	}
	mixed := loader.MixTokens(of("long", 1, 160), of("short", 1, 10, loader.Reweight{At: 512_000, Weight: 3}))
	l := open(t, loader.Pack(mixed, loader.PackOptions{Length: 512}), loader.Options{Batch: 1000})
	for _, want := range []float64{0.5, 0.75} {
		var short float64
		for _, r := range next(t, l).Data {
			for i, name := range r.Sources {
				if name == "short" {
					short += float64(r.Bounds[i+1]-r.Bounds[i]) / 512_000
				}
			}
		}
		if math.Abs(short-want) > 0.005 {
			t.Errorf("the short documents have %.3f of the tokens, want %v", short, want)
		}
	}
}

func TestAPartThatGivesNothingIsAnError(t *testing.T) {
	none := ids(100).Filter(func(int64) bool { return false })
	for _, empty := range []source{none, none.Repeat(3), none.Repeat(loader.Forever)} {
		mix := loader.Mix(1, part("full", 1, ids(5000)), part("emptied", 1, empty))
		for _, src := range []source{mix, mix.Repeat(loader.Forever)} {
			_, _, err := tryAttempt(t, src, loader.Options{Batch: 64}, 1)
			testutil.WantError(t, err, `part "emptied"`, "no sample")
		}
	}
	_, err := loader.New(loader.Mix(1, part("full", 1, ids(5)), part("empty", 1, ids(0))), loader.Options{})
	testutil.WantError(t, err, `part "empty"`, "no sample")

	// One sample is enough, though most lanes have none. And an idle part needs none.
	one := ids(100).Filter(func(id int64) bool { return id == 7 })
	unbroken(t, loader.Mix(1, part("full", 1, ids(50)), part("one", 1, one)))
	testutil.Equal(t, unbroken(t, loader.Mix(1, part("full", 1, ids(5)), part("empty", 0, ids(0)))), seq(0, 4))
}

func TestAnAcceptedChangeKeepsValidationUnseen(t *testing.T) {
	train := func(src source, fraction float64, seed uint64) source { s, _ := src.Split(fraction, seed); return s }
	byKey := func(src source, seed uint64) source {
		s, _ := src.SplitBy(func(v int64) string { return fmt.Sprint(v) }, 0.1, seed)
		return s
	}
	old, more := train(ids(1000), 0.1, 1), loader.FromSlice(seq(1000, 1099))
	for name, c := range map[string]struct {
		from, to source
		leaks    bool
	}{
		"grown":              {old, train(ids(1100), 0.1, 1), true},
		"grown, as a stream": {train(ids(1000).Filter(keepAll), 0.1, 1), train(ids(1100).Filter(keepAll), 0.1, 1), true},
		"shuffled before":    {old, train(ids(1000).Shuffle(1), 0.1, 1), true},
		"another seed":       {old, train(ids(1000), 0.1, 2), true},
		"more held out":      {old, train(ids(1000), 0.2, 1), true},
		"split late":         {ids(1000), old, true},
		"split no more":      {old, ids(1000), true},
		"grown in a mix":     {loader.Mix(1, part("a", 1, old)), loader.Mix(1, part("a", 1, train(ids(1100), 0.1, 1))), true},
		"keys, another seed": {byKey(ids(1000), 1), byKey(ids(1000), 2), true},

		"less held out":  {old, train(ids(1000), 0.05, 1), false},
		"shuffled after": {old, old.Shuffle(3), false},
		"added beside":   {old, loader.Concat(old, more), false},
		"a split part":   {loader.Mix(1, part("a", 1, old)), loader.Mix(1, part("a", 1, old), part("b", 1, train(more, 0.1, 1))), false},
		"keys, grown":    {byKey(ids(1000), 1), byKey(ids(1100), 1), false},
	} {
		_, states := attempt(t, c.from, loader.Options{Batch: 8}, 1)
		if err := open(t, c.to, loader.Options{}).Accept(states...); (err != nil) != c.leaks {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAMixOfFormat1CanChange(t *testing.T) {
	mix := func(weight float64) source {
		return salted(loader.Mix(1, part("a", weight, tagged(0, 999)), part("b", 2, tagged(0, 999))))
	}
	start := startUnder(t, 0, mix(1), loader.Options{})
	_, states := attempt(t, mix(1), loader.Options{Batch: 50}, 1, start)
	had := states[0].Progress()
	states[0].Mixes, states[0].Draws, states[0].Parts = "", nil, nil
	b := next(t, open(t, mix(2), loader.Options{Batch: 50}, accepted(t, mix(2), loader.Options{}, states...)))
	for _, p := range had {
		testutil.Equal(t, b.IDs[slices.Index(b.Sources, p.Source)], p.Samples)
	}
}

func TestASourceKeepsItsPlaceUnderANewName(t *testing.T) {
	other := partOf(1, 1, false)
	for _, own := range []source{
		ids(500).Shuffle(1).Repeat(loader.Forever),
		loader.From(inFiles{counts: []int64{90, 260, 150}}).ShuffleShards(1).ShuffleWindow(20, 1).Repeat(loader.Forever),
	} {
		got, states := attempt(t, own, loader.Options{Batch: 101}, 1)
		mixed := loader.Mix(1, other, part("own", 1, own))
		some, states := attempt(t, mixed, loader.Options{Batch: 200}, 1, accepted(t, mixed, loader.Options{}, states...))
		got = append(got, some...)
		testutil.Equal(t, states[0].Progress()[0].Samples, int64(len(byPart(got)[0])))
		if states[0].LaneCount > 0 {
			testutil.WantError(t, open(t, own, loader.Options{}).Accept(states...), "keep it in a Mix")
		} else {
			for _, src := range []source{loader.Mix(1, part("renamed", 1, own)), loader.Mix(1, part("own", 1, own)), own} {
				some, states = attempt(t, src, loader.Options{Batch: 50}, 1, accepted(t, src, loader.Options{}, states...))
				got = append(got, some...)
			}
		}
		parts := byPart(got)
		testutil.Equal(t, len(count(parts[0])), len(parts[0]))
		testutil.Equal(t, slices.Min(parts[1]), 0)
	}
}

func TestASplitPartCannotGrowUnderAnotherNameOrWhileItIsAway(t *testing.T) {
	split := func(name string, n int64) loader.Part[int64] {
		train, _ := ids(n).Split(0.1, 1)
		return part(name, 1, train)
	}
	other := partOf(1, 1, false)
	_, states := attempt(t, loader.Mix(1, split("a", 700), other), loader.Options{Batch: 8}, 1)
	testutil.WantError(t, open(t, loader.Mix(1, split("b", 800), other), loader.Options{}).Accept(states...), "would not stay unseen")
	away := accepted(t, loader.Mix(1, other), loader.Options{}, states...)
	testutil.WantError(t, open(t, loader.Mix(1, split("a", 800), other), loader.Options{}).Accept(away), "would not stay unseen")
	accepted(t, loader.Mix(1, split("a", 700), other), loader.Options{}, away)
}
