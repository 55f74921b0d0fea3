package compat_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/storedruns"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// A pipeline is a loader's recipe, with its samples as text.
type pipeline struct {
	source  loader.Source[string]
	options loader.Options
}

// printed gives each sample a draw from its generator, which is part of the format.
func printed[T any](src loader.Source[T]) pipeline {
	return pipeline{loader.Map(src, func(s loader.Sample, v T) (string, error) {
		text := fmt.Sprint(v)
		if row, ok := any(v).(loader.Row[int64]); ok { // A later release may add fields.
			text = fmt.Sprintf("{%v %v %v %v}", row.Tokens, row.Bounds, row.IDs, row.Offset)
		}
		return fmt.Sprintf("%s/%02x", text, byte(s.Rand().Uint64())), nil
	}), loader.Options{Batch: 5, Lanes: 2}}
}

func (p pipeline) with(opts loader.Options) pipeline { return pipeline{p.source, opts} }

// read takes up to n batches, after a state if there is one.
func (p pipeline) read(t *testing.T, n int, after ...iterstate.State) (string, iterstate.State) {
	l, err := loader.New(p.source, p.options)
	testutil.Must(t, err)
	defer l.Close()
	if len(after) > 0 {
		testutil.Must(t, l.Restore(after...))
	}
	var story strings.Builder
	for b, err := range l.All(t.Context()) {
		testutil.Must(t, err)
		fmt.Fprintln(&story, " ", b.Step, b.IDs, b.Sources, b.Data)
		if n--; n == 0 {
			break
		}
	}
	return story.String(), l.State()
}

// statesOf stores the state of each pipeline after one batch, as bytes and as JSON.
func statesOf(pipelines func(*testing.T) map[string]pipeline) storedruns.Case {
	return storedruns.Case{
		Store: func(t *testing.T, dir string) {
			states := make(map[string]iterstate.State)
			for name, p := range pipelines(t) {
				_, states[name] = p.read(t, 1)
				data, err := states[name].MarshalBinary()
				testutil.Must(t, err)
				testutil.Must(t, os.WriteFile(filepath.Join(dir, name+".state"), data, 0o666))
			}
			data, err := json.Marshal(states)
			testutil.Must(t, err)
			testutil.Must(t, os.WriteFile(filepath.Join(dir, "states.json"), bytes.ReplaceAll(data, []byte(`},"`), []byte("},\n\"")), 0o666))
		},
		Continue: func(t *testing.T, dir string) (story string) {
			files, all := testutil.Tree(t, dir), pipelines(t)
			var states map[string]iterstate.State
			testutil.Must(t, json.Unmarshal([]byte(files["states.json"]), &states))
			for _, name := range slices.Sorted(maps.Keys(states)) {
				var state iterstate.State
				testutil.Must(t, state.UnmarshalBinary([]byte(files[name+".state"])))
				testutil.Equal(t, state, states[name])
				batches, _ := all[name].read(t, 4, state)
				story += name + "\n" + batches
			}
			return story
		},
	}
}

// stages has each stage and each option that goes into a state.
func stages(*testing.T) map[string]pipeline {
	low, high := numbers(0, 12), numbers(100, 130)
	odd := high.Filter(func(n int64) bool { return n%2 == 1 })
	mix := func(a, b loader.Source[int64]) loader.Source[int64] {
		return loader.Mix(5,
			loader.Part[int64]{Name: "a", Weight: 1, Source: a.Repeat(loader.Forever)},
			loader.Part[int64]{Name: "b", Weight: 2.5, Source: b.Repeat(loader.Forever)})
	}
	train, _ := high.Split(0.25, 3)
	_, held := high.SplitBy(func(n int64) string { return fmt.Sprint(n) }, 0.5, 3)
	documents := loader.Map(high, func(_ loader.Sample, n int64) ([]int64, error) { return slices.Repeat([]int64{n}, int(1+n%3)), nil })
	own := loader.StreamOptions{Fingerprint: "counter", Sharing: loader.ByLane}

	// More rows than a fingerprint looks at.
	type row struct {
		Text   string
		Tokens []int32
		Labels map[string]float64
		Next   *int
	}
	rows := make([]row, 10_000)
	for i := range rows {
		rows[i] = row{fmt.Sprint("row ", i), []int32{int32(i)}, map[string]float64{"x": float64(i) / 2}, new(i)}
	}
	texts := loader.Map(loader.FromSlice(rows).Shuffle(1), func(_ loader.Sample, r row) (string, error) { return r.Text, nil })

	return map[string]pipeline{
		"structs":       printed(texts),
		"take":          printed(low.Shuffle(1).Repeat(3).Take(18)),
		"take-stream":   printed(odd.Take(12)),
		"split":         printed(train.Shuffle(2)),
		"split-by":      printed(held.Repeat(2)),
		"concat":        printed(loader.Concat(low, high).Shuffle(4)),
		"concat-stream": printed(loader.Concat(odd, low)),
		"mix":           printed(mix(low.Shuffle(1), high)),
		"mix-stream":    printed(mix(low.Shuffle(1), odd)),
		"zip":           printed(loader.Zip(loader.Cycle, low.Shuffle(1), high)),
		"zip-stream":    printed(loader.Zip(loader.Longest, low, odd)),
		"blocks":        printed(high.ShuffleBlocks(6, loader.BlockOptions{Size: 4, Window: 2}).Repeat(2)),
		"pack-whole":    printed(loader.Pack(documents, loader.PackOptions{Length: 4, Whole: true})),
		"iterator":      printed(loader.FromIterator(openCounter, own).Repeat(2)),
		"seq":           printed(loader.FromSeq(countTo20, own).Repeat(2)),
		"options":       printed(odd.ShuffleWindow(3, 1).Repeat(2)).with(loader.Options{Batch: 3, Seed: 9, Version: "v2"}),
		"ramp": printed(epochs()).with(loader.Options{
			Schedule: batching.Schedule{Start: 2, Increment: 2, Final: 8, Samples: 12},
		}),
	}
}

// A counter yields its share of the numbers below 20.
type counter struct{ next, stride byte }

func openCounter(_ context.Context, share loader.Share, state []byte) (loader.Iterator[byte], error) {
	c := &counter{byte(share.Index), byte(share.Count)}
	if state != nil {
		c.next = state[0]
	}
	return c, nil
}

func (c *counter) Next(context.Context) (byte, error) {
	if c.next >= 20 {
		return 0, io.EOF
	}
	c.next += c.stride
	return c.next - c.stride, nil
}

func (c *counter) State() ([]byte, error) { return []byte{c.next}, nil }

func countTo20(_ context.Context, share loader.Share) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for n := share.Index; n < 20; n += share.Count {
			if !yield(n, nil) {
				return
			}
		}
	}
}
