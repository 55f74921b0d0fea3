package inspect

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

func count(n int) loader.Source[int] {
	rows := make([]int, n)
	for i := range rows {
		rows[i] = i
	}
	return loader.FromSlice(rows)
}

// placesAfter returns where the stages of one lane stand after some samples.
func placesAfter[T any](t *testing.T, src loader.Source[T], samples int) string {
	t.Helper()
	l, err := loader.New(src, loader.Options{Batch: samples, Lanes: 1, Version: "v(1)"})
	testutil.Must(t, err)
	defer l.Close()
	_, err = l.Next(t.Context())
	testutil.Must(t, err)
	var text strings.Builder
	for _, p := range explain(l.State()).Lanes[0].Stages {
		fmt.Fprintf(&text, "[%s %s]", p.Stage, p.At)
	}
	return text.String()
}

func TestLanesAreSpelledOut(t *testing.T) {
	even := count(10).Shuffle(1).Filter(func(n int) bool { return n%2 == 0 })
	all := count(10).Filter(func(int) bool { return true })
	triple := func(_ loader.Sample, n int) ([]int, error) { return []int{n, n, n}, nil }
	endless := loader.FromSeq(func(context.Context, loader.Share) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for yield(1, nil) {
			}
		}
	}, loader.StreamOptions{Fingerprint: "ones"})
	held, _ := count(10).Repeat(2).Split(0.001, 1)

	for _, c := range [][2]string{
		{placesAfter(t, count(10).ShuffleWindow(4, 1).Repeat(3), 16), "[data has read 4 samples][shuffle_window 2 samples into window 1][repeat in epoch 1]"},
		{placesAfter(t, count(10).ShuffleBlocks(0, loader.BlockOptions{Size: 2, Window: 2}), 5), "[shuffle_blocks 1 samples into the window after 2 blocks]"},
		{placesAfter(t, loader.FlatMap(count(10), triple).Take(9), 7), "[data has read 2 samples][flat_map 1 samples into the result of input 2][take has passed 7 samples]"},
		{placesAfter(t, loader.Pack(loader.Map(all, triple), loader.PackOptions{Length: 4}), 2), "[data has read 2 samples][map has passed 2 samples][pack 2 tokens into a document]"},
		{placesAfter(t, loader.Concat(even, count(10)), 8), "[1: data has read 3 samples][concat in source 1]"},
		{
			placesAfter(t, loader.Mix(1, loader.Part[int]{Name: "a", Weight: 1, Source: count(50)}).Filter(func(int) bool { return true }), 3),
			"[a: data has read 3 samples][mix has drawn 3 samples]",
		},
		{placesAfter(t, held, 4), "[data has read 4 samples]"},
		{
			placesAfter(t, loader.Zip(loader.Cycle, all, count(3).Repeat(2)), 8),
			"[first: data has read 8 samples][first: repeat in epoch 0][second: data has read 2 samples][second: repeat in epoch 1]",
		},
		{
			placesAfter(t, loader.Mix(1, loader.Part[int]{Name: "a=b: c", Weight: 3, Source: endless}, loader.Part[int]{Name: "books", Weight: 1, Source: count(50)}), 120),
			"[a=b: c: seq has read 90 samples][books: data has read 30 samples][mix has drawn 120 samples]",
		},
	} {
		testutil.Equal(t, c[0], c[1])
	}
}

func TestALaneThatDoesNotFitItsPipelineIsNotExplained(t *testing.T) {
	shards := iterstate.Pipeline{"data(shards=4, gzip)", "shuffle_shards(seed=1)"}
	places := func(p iterstate.Pipeline, state ...byte) []Place {
		return explain(iterstate.State{Pipeline: p, Lanes: []iterstate.Lane{{State: state}}}).Lanes[0].Stages
	}
	testutil.Equal(t, places(shards, 2, 6), []Place{{"data", "has read 1 shards or pieces of them, and 3 samples of the next"}})
	testutil.Equal(t, places(shards, 2), nil)
	testutil.Equal(t, places(shards, 2, 6, 8), nil)
	testutil.Equal(t, places(append(shards, "stage_to_come"), 2, 6), nil)
}
