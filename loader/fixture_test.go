package loader_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// Property tests are repeatable unless the command line gives another seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", strconv.Itoa(500/simdisk.Stride))
	_ = flag.Set("rapid.nofailfile", "true")
	flag.Parse()
	if testing.Short() {
		_ = flag.Set("rapid.checks", "50") // of which rapid then runs a fifth
	}
	testutil.Main(m, nil)
}

// T is a *testing.T, a *testing.B or a *rapid.T.
type T interface {
	testutil.T
	Context() context.Context
	Cleanup(func())
}

// seq returns the numbers from lo to hi, both included.
func seq(lo, hi int64) (numbers []int64) {
	for i := lo; i <= hi; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

func ids(n int64) loader.Source[int64] { return loader.FromSlice(seq(0, n-1)) }

// counted is a data set whose samples are their ids. It notes what is read.
type counted struct {
	n    int64
	mu   sync.Mutex
	read []int64
}

func (c *counted) Len() int64 { return c.n }

func (c *counted) Get(_ context.Context, i int64) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read = append(c.read, i)
	return i, nil
}

func (c *counted) reads() []int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.read)
}

func open[S any](t T, src loader.Source[S], opts loader.Options, states ...iterstate.State) *loader.Loader[[]S] {
	t.Helper()
	l, err := loader.New(src, opts)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, l.Close()) })
	if len(states) > 0 {
		testutil.Must(t, l.Restore(states...))
	}
	return l
}

func next[D any](t T, l *loader.Loader[D]) loader.Batch[D] {
	t.Helper()
	b, err := l.Next(t.Context())
	testutil.Must(t, err)
	return b
}

const toTheEnd = 1 << 30

// placed is a sample and its position.
type placed[S any] struct {
	position int64
	sample   S
}

// attempt plays all ranks of a job from the given states for a number of steps.
// It returns their samples in the order of their positions, and their states.
func attempt[S any](t T, src loader.Source[S], opts loader.Options, steps int, from ...iterstate.State) ([]S, []iterstate.State) {
	t.Helper()
	order, states, err := tryAttempt(t, src, opts, steps, from...)
	testutil.Must(t, err)
	return order, states
}

func tryAttempt[S any](t T, src loader.Source[S], opts loader.Options, steps int, from ...iterstate.State) (order []S, states []iterstate.State, err error) {
	t.Helper()
	var all []placed[S]
	for opts.Rank = range max(opts.World, 1) {
		var positions []int64
		opts.Recorder = recorder(func(entries []iterstate.Entry) error {
			for _, e := range entries {
				positions = append(positions, e.Positions...)
			}
			return nil
		})
		l := open(t, src, opts, from...)
		var samples []S
		for step, last := 0, false; step < steps; step++ {
			b, err := l.Next(t.Context())
			if errors.Is(err, io.EOF) {
				testutil.Equal(t, last || step == 0, true)
				break
			}
			if err != nil {
				return nil, nil, err
			}
			testutil.Equal(t, last, false)
			samples, last = append(samples, b.Data[:len(b.Data)-b.Pads]...), b.Last
		}
		states = append(states, stored(t, l.State()))
		testutil.Must(t, l.Close())
		for i, sample := range samples {
			if positions[i]%int64(max(opts.World, 1)) != int64(opts.Rank) {
				t.Fatalf("rank %d of %d got position %d", opts.Rank, opts.World, positions[i])
			}
			all = append(all, placed[S]{positions[i], sample})
		}
	}
	slices.SortFunc(all, func(a, b placed[S]) int { return cmp.Compare(a.position, b.position) })
	for _, p := range all {
		order = append(order, p.sample)
	}
	return order, states, nil
}

// unbroken returns all samples of a finite source.
func unbroken[S any](t T, src loader.Source[S]) []S {
	t.Helper()
	order, _ := attempt(t, src, loader.Options{}, toTheEnd)
	return order
}

// A counter is a user's iterator over the numbers of its share below a limit.
type counter struct {
	at, by, limit int64
	open          *atomic.Int64
}

func (c *counter) Next(context.Context) (int64, error) {
	if c.at >= c.limit {
		return 0, io.EOF
	}
	c.at += c.by
	return c.at - c.by, nil
}

func (c *counter) State() ([]byte, error) { return binary.AppendVarint(nil, c.at), nil }

func (c *counter) Close() error {
	c.open.Add(-1)
	return nil
}

// iterated returns the numbers below n as a stream that resumes directly. Each
// of its iterators must be closed, once, by the end of the test.
func iterated(t T, n int64, sharing loader.Sharing) loader.Source[int64] {
	open := new(atomic.Int64)
	t.Cleanup(func() { testutil.Equal(t, open.Load(), 0) })
	return loader.FromIterator(func(_ context.Context, sh loader.Share, state []byte) (loader.Iterator[int64], error) {
		open.Add(1)
		c := &counter{int64(sh.Index), int64(sh.Count), n, open}
		if state != nil {
			c.at, _ = binary.Varint(state)
		}
		return c, nil
	}, loader.StreamOptions{Sharing: sharing, Shards: int(max(n, 1)), Endless: n == math.MaxInt64})
}

// replayed returns the numbers below n as a stream that resumes by replay.
func replayed(n int64, sharing loader.Sharing) loader.Source[int64] {
	return loader.FromSeq(func(_ context.Context, sh loader.Share) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			for i := int64(sh.Index); i < n; i += int64(sh.Count) {
				if !yield(i, nil) {
					return
				}
			}
		}
	}, loader.StreamOptions{Sharing: sharing, Shards: int(max(n, 1))})
}

func sorted(numbers []int64) []int64 { return slices.Sorted(slices.Values(numbers)) }

func keepAll(int64) bool { return true }

// stored returns a state as it would come back from a disk.
func stored(t T, s iterstate.State) (back iterstate.State) {
	t.Helper()
	raw, err := s.MarshalBinary()
	testutil.Must(t, err)
	testutil.Must(t, back.UnmarshalBinary(raw))
	return back
}
