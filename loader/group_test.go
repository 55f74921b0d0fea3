package loader_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

type document = []int32

func lengthOf(d document) int { return len(d) }

// unevenDocuments have 1 to 200 tokens, which all equal their id plus one.
func unevenDocuments(n int) (docs []document) {
	r := rand.New(rand.NewPCG(1, 2))
	for id := range int32(n) {
		docs = append(docs, slices.Repeat(document{id + 1}, 1+r.IntN(1+r.IntN(200))))
	}
	return docs
}

func bucket(t *testing.T, src loader.Source[document], opts loader.BucketOptions) loader.Source[loader.Group[document]] {
	t.Helper()
	groups, err := loader.Bucket(t.Context(), src, lengthOf, opts)
	testutil.Must(t, err)
	return groups
}

func idsIn(groups []loader.Group[document]) (all []int64) {
	for _, g := range groups {
		all = append(all, g.IDs...)
	}
	return all
}

func TestBucketsFitTheirBudgetAndAreDrawnAnewInEachEpoch(t *testing.T) {
	docs := unevenDocuments(3000)
	for _, opts := range []loader.BucketOptions{{Tokens: 1000}, {Tokens: 1000, Multiple: 16, Samples: 20}, {Samples: 8, Workers: 3}} {
		all := unbroken(t, bucket(t, loader.FromSlice(docs).Shuffle(1), opts).Repeat(2))
		first, second := all[:len(all)/2], all[len(all)/2:]
		testutil.Equal(t, sorted(idsIn(first)), seq(0, 2999))
		testutil.Equal(t, sorted(idsIn(second)), seq(0, 2999))
		seen := make(map[string]bool)
		for _, g := range all {
			seen[fmt.Sprint(sorted(g.IDs))] = true
			if opts.Tokens > 0 && len(g.IDs)*g.Length > opts.Tokens || opts.Samples > 0 && len(g.IDs) > opts.Samples || g.Length%max(opts.Multiple, 1) != 0 {
				t.Fatalf("%+v: a group has %d samples of %d", opts, len(g.IDs), g.Length)
			}
			for i, id := range g.IDs {
				testutil.Equal(t, g.Samples[i], docs[id])
				testutil.Equal(t, len(docs[id]) <= g.Length, true)
			}
		}
		if len(seen) < len(all)*9/10 || slices.IsSortedFunc(first, func(a, b loader.Group[document]) int { return b.Length - a.Length }) {
			t.Errorf("%+v: only %d of %d groups differ, or they come in the order of their lengths", opts, len(seen), len(all))
		}
	}
}

func TestBestFitKeepsDocumentsWhole(t *testing.T) {
	docs := append(unevenDocuments(2000), document{})
	src, err := loader.PackBestFit(t.Context(), loader.FromSlice(docs), loader.BestFitOptions{Length: 256})
	testutil.Must(t, err)
	var all []int64
	for _, row := range unbroken(t, src) {
		for i, id := range row.IDs {
			testutil.Equal(t, row.Tokens[row.Bounds[i]:row.Bounds[i+1]], docs[id])
		}
		end := row.Bounds[len(row.IDs)]
		testutil.Equal(t, row.Tokens[end:], make(document, 256-end))
		all = append(all, row.IDs...)
	}
	testutil.Equal(t, sorted(all), seq(0, 2000))

	// Filling one row after another would take three.
	docs = nil
	for _, n := range []int{2, 6, 4, 3, 2, 1, 2} {
		docs = append(docs, make(document, n))
	}
	src, err = loader.PackBestFit(t.Context(), loader.FromSlice(docs), loader.BestFitOptions{Length: 10})
	testutil.Must(t, err)
	testutil.Equal(t, len(unbroken(t, src)), 2)
}

func TestGroupsOfRealTextHaveLittlePadding(t *testing.T) {
	text, err := os.ReadFile(testutil.Sample(t, "text/tinyshakespeare.txt"))
	testutil.Must(t, err)
	var speeches []document
	var tokens float64
	for speech := range strings.SplitSeq(string(text), "\n\n") {
		speeches, tokens = append(speeches, []rune(speech)), tokens+float64(len(speech))
	}
	var bucketed, unsorted int
	for _, g := range unbroken(t, bucket(t, loader.FromSlice(speeches), loader.BucketOptions{Tokens: 4096})) {
		bucketed += len(g.IDs) * g.Length
	}
	for batch := range slices.Chunk(speeches, 32) {
		padded, _ := loader.Pad(batch, 0, 0)
		unsorted += len(padded)
	}
	rows, err := loader.PackBestFit(t.Context(), loader.FromSlice(speeches), loader.BestFitOptions{Length: 4096})
	testutil.Must(t, err)
	inBuckets, inRows := 1-tokens/float64(bucketed), 1-tokens/float64(4096*len(unbroken(t, rows)))
	t.Logf("%d speeches: %.2f%% padding in buckets, %.2f%% in rows, %.0f%% in batches of 32", len(speeches), 100*inBuckets, 100*inRows, 100-100*tokens/float64(unsorted))
	if inBuckets > 0.05 || inRows > 0.02 {
		t.Error("that is too much")
	}
}

func TestGroupsEndTogetherAndResumeOnAnyWorldSize(t *testing.T) {
	mix := loader.Mix(1,
		loader.Part[document]{Name: "a", Weight: 2, Source: loader.FromSlice(unevenDocuments(300)).Shuffle(2)},
		loader.Part[document]{Name: "b", Weight: 1, Source: loader.FromSlice(unevenDocuments(50)).Repeat(4)})
	src := bucket(t, mix, loader.BucketOptions{Tokens: 600}).Repeat(3)
	want := unbroken(t, src)
	got, states := attempt(t, src, loader.Options{World: 4}, 5)
	rest, states := attempt(t, src, loader.Options{World: 3, Batch: 6, Tail: loader.PadTail}, toTheEnd, states...)
	testutil.Equal(t, append(got, rest...), want)
	testutil.Equal(t, []int64{states[1].Step, states[2].Step}, []int64{states[0].Step, states[0].Step})
	testutil.Equal(t, slices.Contains(want[0].Sources, "a") || slices.Contains(want[0].Sources, "b"), true)
}

func TestABadOrSkippedSampleLeavesItsGroupAndNoOther(t *testing.T) {
	src := loader.Map(loader.FromSlice(unevenDocuments(200)), func(s loader.Sample, d document) (document, error) {
		if s.ID == 7 {
			return nil, errors.New("unreadable")
		}
		return d, nil
	})
	groups := bucket(t, src, loader.BucketOptions{Tokens: 800, MaxBad: 1})
	_, _, err := tryAttempt(t, groups, loader.Options{}, toTheEnd)
	testutil.WantError(t, err, "sample 7", "unreadable")

	for _, src := range []loader.Source[loader.Group[document]]{groups, groups.Filter(func(loader.Group[document]) bool { return true })} {
		var recorded, bad, got []int64
		l := open(t, src, loader.Options{MaxBad: 1, Recorder: recorder(func(entries []iterstate.Entry) error {
			for _, m := range entries[0].Members {
				recorded = append(recorded, m.ID)
			}
			return nil
		})})
		testutil.Must(t, l.SkipSamples(iterstate.Sample{ID: 9}))
		for b, err := range l.All(t.Context()) {
			testutil.Must(t, err)
			got = append(got, idsIn(b.Data)...)
			for _, failure := range b.Bad {
				bad = append(bad, failure.ID)
			}
		}
		testutil.Equal(t, sorted(got), slices.Concat(seq(0, 6), []int64{8}, seq(10, 199)))
		testutil.Equal(t, recorded, got)
		testutil.Equal(t, bad, []int64{7})
	}
}

func TestGroupingRefusesWhatItCannotPlan(t *testing.T) {
	docs := loader.FromSlice([]document{{1}, {1, 2, 3, 4, 5}, {1, 2}})
	broken := loader.Map(docs, func(loader.Sample, document) (document, error) { return nil, errors.New("no tokenizer") })
	for want, c := range map[string]struct {
		src  loader.Source[document]
		opts loader.BucketOptions
	}{
		"1 of the 3 samples are longer than 4, and the longest has 5": {docs, loader.BucketOptions{Tokens: 5, Multiple: 2}},
		"needs Tokens or Samples":                                     {docs, loader.BucketOptions{}},
		"call Repeat later":                                           {docs.Repeat(loader.Forever), loader.BucketOptions{Tokens: 9}},
		"a stream cannot":                                             {docs.ShuffleWindow(2, 1), loader.BucketOptions{Tokens: 9}},
		"2 Lengths for 3 samples":                                     {docs, loader.BucketOptions{Tokens: 9, Lengths: []int{1, 5}}},
		"measuring the lengths: sample 0":                             {broken, loader.BucketOptions{Tokens: 9}},
	} {
		_, err := loader.Bucket(t.Context(), c.src, lengthOf, c.opts)
		testutil.WantError(t, err, want)
	}
	testutil.Equal(t, sorted(idsIn(unbroken(t, bucket(t, docs, loader.BucketOptions{Tokens: 4, DropLong: true})))), []int64{0, 2})

	_, _, err := tryAttempt(t, bucket(t, docs, loader.BucketOptions{Tokens: 9, Lengths: []int{1, 1, 2}}), loader.Options{}, toTheEnd)
	testutil.WantError(t, err, "sample 1", "its length is 5, but its group was planned for 1")

	_, states := attempt(t, bucket(t, docs, loader.BucketOptions{Tokens: 9}), loader.Options{}, 1)
	testutil.WantError(t, open(t, bucket(t, docs, loader.BucketOptions{Tokens: 8}), loader.Options{}).Restore(states...), "tokens=9", "tokens=8")
}

func TestPad(t *testing.T) {
	padded, mask := loader.Pad([]document{{1, 2}, {}, {3}}, 1, -1)
	testutil.Equal(t, padded, document{1, 2, -1, -1, 3, -1})
	testutil.Equal(t, mask, []bool{true, true, false, false, true, false})
}

func TestTheOrderOfGroupsIsPinned(t *testing.T) {
	docs := loader.FromSlice(unevenDocuments(400))
	rows, err := loader.PackBestFit(t.Context(), docs, loader.BestFitOptions{Length: 200, Seed: 2})
	testutil.Must(t, err)
	var got strings.Builder
	for epoch := range 2 {
		groups := unbroken(t, bucket(t, docs, loader.BucketOptions{Tokens: 600, Multiple: 2, Seed: 1}).Repeat(2))
		packed := unbroken(t, rows.Repeat(2))
		for i := range 4 {
			fmt.Fprintln(&got, groups[epoch*len(groups)/2+i].IDs, packed[epoch*len(packed)/2+i].IDs)
		}
	}
	testutil.Golden(t, "order/groups.txt", got.String())
}
