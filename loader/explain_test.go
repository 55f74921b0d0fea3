package loader_test

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// placesAfter returns where the stages of one lane stand after some samples.
func placesAfter[T any](t *testing.T, src loader.Source[T], samples int) string {
	t.Helper()
	l, err := loader.New(src, loader.Options{Batch: samples, Lanes: 1, Version: "v(1)"})
	testutil.Must(t, err)
	defer l.Close()
	_, err = l.Next(t.Context())
	testutil.Must(t, err)
	var text strings.Builder
	for _, p := range loader.ExplainLanes(l.State())[0] {
		fmt.Fprintf(&text, "[%s %s]", p.Stage, p.At)
	}
	return text.String()
}

func TestLanesAreSpelledOut(t *testing.T) {
	even := ids(10).Shuffle(1).Filter(func(n int64) bool { return n%2 == 0 })
	all := ids(10).Filter(func(int64) bool { return true })
	triple := func(_ loader.Sample, n int64) ([]int64, error) { return []int64{n, n, n}, nil }
	endless := loader.FromSeq(func(context.Context, loader.Share) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			for yield(1, nil) {
			}
		}
	}, loader.StreamOptions{Fingerprint: "ones"})
	held, _ := ids(10).Repeat(2).Split(0.001, 1)

	for _, c := range [][2]string{
		{placesAfter(t, ids(10).ShuffleWindow(4, 1).Repeat(3), 16), "[data has read 4 samples][shuffle_window 2 samples into window 1][repeat in epoch 1]"},
		{placesAfter(t, ids(10).ShuffleBlocks(0, loader.BlockOptions{Size: 2, Window: 2}), 5), "[shuffle_blocks 1 samples into the window after 2 blocks]"},
		{placesAfter(t, loader.FlatMap(ids(10), triple).Take(9), 7), "[data has read 2 samples][flat_map 1 samples into the result of input 2][take has passed 7 samples]"},
		{placesAfter(t, loader.Pack(loader.Map(all, triple), loader.PackOptions{Length: 4}), 2), "[data has read 2 samples][map has passed 2 samples][pack 2 tokens into a document]"},
		{placesAfter(t, loader.Concat(even, ids(10)), 8), "[1: data has read 3 samples][concat in source 1]"},
		{
			placesAfter(t, loader.Mix(1, loader.Part[int64]{Name: "a", Weight: 1, Source: ids(50)}).Filter(func(int64) bool { return true }), 3),
			"[a: data has read 3 samples][mix has drawn 3 samples]",
		},
		{placesAfter(t, held, 4), "[data has read 4 samples]"},
		{
			placesAfter(t, loader.Zip(loader.Cycle, all, ids(3).Repeat(2)), 8),
			"[first: data has read 8 samples][first: repeat in epoch 0][second: data has read 2 samples][second: repeat in epoch 1]",
		},
		{
			placesAfter(t, loader.Mix(1, loader.Part[int64]{Name: "a=b: c", Weight: 3, Source: endless}, loader.Part[int64]{Name: "books", Weight: 1, Source: ids(50)}), 120),
			"[a=b: c: seq has read 90 samples][books: data has read 30 samples][mix has drawn 120 samples]",
		},
	} {
		testutil.Equal(t, c[0], c[1])
	}
}

func TestALaneThatDoesNotFitItsPipelineIsNotExplained(t *testing.T) {
	shards := iterstate.Pipeline{"data(shards=4, gzip)", "shuffle_shards(seed=1)"}
	places := func(p iterstate.Pipeline, state ...byte) []loader.Place {
		return loader.ExplainLanes(iterstate.State{Pipeline: p, Lanes: []iterstate.Lane{{State: state}}})[0]
	}
	testutil.Equal(t, places(shards, 2, 6), []loader.Place{{Stage: "data", At: "has read 1 shards or pieces of them, and 3 samples of the next"}})
	testutil.Equal(t, places(shards, 2), nil)
	testutil.Equal(t, places(shards, 2, 6, 8), nil)
	testutil.Equal(t, places(append(shards, "stage_to_come"), 2, 6), nil)
}

// A stage that saves a state which ExplainLanes cannot read fails here.
func TestEveryLaneCanBeExplained(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opts := loader.Options{Batch: 1 + pick(t, 40, "batch"), Lanes: drawLanes(t), MaxBad: math.MaxInt}
		_, states, err := tryAttempt(t, drawSource(t, 2), opts, 1)
		if err != nil {
			t.Skip("an empty stream is mixed, or repeated forever")
		}
		s := states[0]
		for i, places := range loader.ExplainLanes(s) {
			if s.Lanes[i].Samples > 0 && len(places) == 0 {
				t.Fatalf("lane %d of %q has the state %x, but no places", i, s.Pipeline, s.Lanes[i].State)
			}
		}
	})
}
