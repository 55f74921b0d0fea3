package loader_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log"
	"strings"

	"github.com/cairn/cairn/loader"
)

// A loader stops after one batch, and another with a larger batch goes on.
func Example() {
	ctx := context.Background()
	words := loader.FromSlice(strings.Fields("a b c d e f")).Shuffle(7).Repeat(2)
	src := loader.Map(words, func(s loader.Sample, word string) (string, error) {
		if s.Rand().IntN(2) == 0 {
			return strings.ToUpper(word), nil
		}
		return word, nil
	})

	first, err := loader.New(src, loader.Options{Batch: 2, Workers: 4, Prefetch: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer first.Close()
	batch, err := first.Next(ctx)
	fmt.Println(batch.Step, batch.Data, err)

	second, err := loader.New(src, loader.Options{Batch: 10})
	if err != nil {
		log.Fatal(err)
	}
	defer second.Close()
	if err := second.Restore(first.State()); err != nil {
		log.Fatal(err)
	}
	batch, err = second.Next(ctx)
	fmt.Println(batch.Step, batch.Data, batch.Last, err)
	// Output:
	// 1 [F a] <nil>
	// 2 [E C B d F e B C a d] true <nil>
}

// A queue is a log of messages that can be read from any offset.
type queue struct {
	messages []string
	offset   int
}

func (q *queue) Next(context.Context) (string, error) {
	if q.offset == len(q.messages) {
		return "", io.EOF
	}
	q.offset++
	return q.messages[q.offset-1], nil
}

func (q *queue) State() ([]byte, error) { return json.Marshal(q.offset) }

// resumed prints the first batch of one loader, and the rest from another that
// goes on from its state.
func resumed[D any](newLoader func() (*loader.Loader[D], error)) {
	first, err := newLoader()
	if err != nil {
		log.Fatal(err)
	}
	defer first.Close()
	batch, err := first.Next(context.Background())
	fmt.Println(batch.Data, err)

	second, err := newLoader()
	if err != nil {
		log.Fatal(err)
	}
	defer second.Close()
	if err := second.Restore(first.State()); err != nil {
		log.Fatal(err)
	}
	for batch, err := range second.All(context.Background()) {
		fmt.Println(batch.Data, err)
	}
}

// An iterator that can save its place resumes directly.
func ExampleFromIterator() {
	src := loader.FromIterator(func(_ context.Context, _ loader.Share, state []byte) (loader.Iterator[string], error) {
		q := &queue{messages: []string{"a", "b", "c", "d"}}
		if state == nil {
			return q, nil
		}
		fmt.Printf("seeking to %s\n", state)
		return q, json.Unmarshal(state, &q.offset)
	}, loader.StreamOptions{Fingerprint: "topic letters"})

	resumed(func() (*loader.Loader[[]string], error) { return loader.New(src, loader.Options{Batch: 2}) })
	// Output:
	// [a b] <nil>
	// seeking to 2
	// [c d] <nil>
}

// A sequence resumes by being run again.
func ExampleFromSeq() {
	src := loader.FromSeq(func(context.Context, loader.Share) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for word := range strings.FieldsSeq("one stone on another") {
				if !yield(word, nil) {
					return
				}
			}
		}
	}, loader.StreamOptions{Fingerprint: "saying"})

	resumed(func() (*loader.Loader[[]string], error) { return loader.New(src, loader.Options{Batch: 2}) })
	// Output:
	// [one stone] <nil>
	// [on another] <nil>
}

// An existing loader makes whole batches, and knows its own rank's share.
func ExampleNewBatched() {
	existing := func(rank, world int) iter.Seq2[[]int, error] {
		return func(yield func([]int, error) bool) {
			for i := 2 * rank; i < 8; i += 2 * world {
				if !yield([]int{i, i + 1}, nil) {
					return
				}
			}
		}
	}
	src := loader.FromSeq(func(_ context.Context, rank loader.Share) iter.Seq2[[]int, error] {
		return existing(rank.Index, rank.Count)
	}, loader.StreamOptions{Sharing: loader.ByRank})

	resumed(func() (*loader.Loader[[]int], error) {
		return loader.NewBatched(src, loader.Options{Rank: 1, World: 2, UnevenEnds: true})
	})
	// Output:
	// [2 3] <nil>
	// [6 7] <nil>
}

func ExamplePack() {
	docs := loader.FromSlice([][]int32{{1, 1, 1}, {2, 2, 2, 2}, {3}})
	src := loader.Pack(docs, loader.PackOptions{Length: 5})
	l, err := loader.New(src, loader.Options{Batch: 2, Lanes: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()
	batch, err := l.Next(context.Background())
	for _, row := range batch.Data {
		fmt.Println(row.Tokens, row.Bounds, err)
	}
	// Output:
	// [1 1 1 2 2] [0 3 5] <nil>
	// [2 2 3 0 0] [0 2 3] <nil>
}

// A sample gets the same random numbers on whichever rank it is.
func ExampleBatch_Rand() {
	src := loader.FromSlice([]string{"a", "b", "c", "d"})
	for _, opts := range []loader.Options{{Batch: 4}, {Batch: 4, Rank: 1, World: 2}} {
		data, err := loader.New(src, opts)
		if err != nil {
			log.Fatal(err)
		}
		defer data.Close()
		batch, err := data.Next(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		for i, sample := range batch.Data {
			fmt.Printf("%s:%x,", sample, batch.Rand(i).Uint32())
		}
		fmt.Println()
	}
	// Output:
	// a:916c4f69,b:bae7d88b,c:84908f0,d:f3fd8d3d,
	// b:bae7d88b,d:f3fd8d3d,
}
