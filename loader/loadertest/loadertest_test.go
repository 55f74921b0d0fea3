package loadertest_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/loader/loadertest"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// A cursor counts up to 40, with one flaw or none.
type cursor struct {
	flaw         string
	at, by, base int
	buffer       []int
}

var opened atomic.Int64

func source(flaw string, sharing loader.Sharing) loader.Source[[]int] {
	return loader.FromIterator(func(_ context.Context, sh loader.Share, state []byte) (loader.Iterator[[]int], error) {
		c := &cursor{flaw: flaw, at: sh.Index, by: sh.Count, buffer: make([]int, 1)}
		if flaw == "ignores its share" {
			c.at, c.by = 0, 1
		}
		if flaw == "differs each time" {
			c.at += int(opened.Add(1) % 2)
		}
		if state != nil && flaw != "ignores its state" {
			c.at, c.base = int(state[0]), int(state[0])
		}
		return c, nil
	}, loader.StreamOptions{Sharing: sharing})
}

func (c *cursor) Next(context.Context) ([]int, error) {
	if c.at >= 40 {
		return nil, io.EOF
	}
	if c.flaw != "reuses its memory" {
		c.buffer = make([]int, 1)
	}
	c.buffer[0] = c.at
	c.at += c.by
	return c.buffer, nil
}

func (c *cursor) State() ([]byte, error) {
	switch c.flaw {
	case "is off by one":
		return []byte{byte(c.at - c.by)}, nil
	case "counts from its resume":
		return []byte{byte(c.at - c.base)}, nil
	}
	return []byte{byte(c.at)}, nil
}

func TestSoundSourcesPass(t *testing.T) {
	for _, sharing := range []loader.Sharing{loader.Unshared, loader.ByLane, loader.ByRank} {
		src := source("", sharing)
		testutil.Must(t, loadertest.TestSource(t.Context(), src))
		testutil.Must(t, loadertest.TestSource(t.Context(), src.ShuffleWindow(3, 1).Repeat(loader.Forever)))
	}
	testutil.Must(t, loadertest.TestSource(t.Context(), loader.FromSlice(make([]int, 1000)).Shuffle(1)))
}

func TestFlawsAreFound(t *testing.T) {
	for flaw, want := range map[string]string{
		"differs each time":      "from the start again",
		"ignores its state":      "resuming after",
		"is off by one":          "resuming after",
		"counts from its resume": "resuming after",
		"reuses its memory":      "resuming after",
	} {
		testutil.WantError(t, loadertest.TestSource(t.Context(), source(flaw, loader.Unshared)), want)
	}
	testutil.WantError(t, loadertest.TestSource(t.Context(), source("ignores its share", loader.ByLane)), "its own part")
	testutil.WantError(t, loadertest.TestSource(t.Context(), loader.FromSlice([]int{})), "too few")
}

func ExampleTestSource() {
	squares := loader.FromSeq(func(context.Context, loader.Share) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for i := range 30 {
				if !yield(i*i, nil) {
					return
				}
			}
		}
	}, loader.StreamOptions{Fingerprint: "squares"})
	fmt.Println(loadertest.TestSource(context.Background(), squares))
	// Output: <nil>
}
