package dataset_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// launch runs a world from some states for up to so many steps. It returns the
// samples by their positions within each step, and the ranks' states.
func launch(t *testing.T, src loader.Source[int], opts loader.Options, from []iterstate.State, steps int) (samples []int, states []iterstate.State) {
	t.Helper()
	byStep := make([][][]int, steps)
	for opts.Rank = 0; opts.Rank < opts.World; opts.Rank++ {
		l, err := loader.New(src, opts)
		testutil.Must(t, err)
		if from != nil {
			testutil.Must(t, l.Restore(from...))
		}
		for step := range steps {
			b, err := l.Next(t.Context())
			if errors.Is(err, io.EOF) {
				break
			}
			testutil.Must(t, err)
			byStep[step] = append(byStep[step], b.Data)
		}
		states = append(states, l.State())
		testutil.Must(t, l.Close())
	}
	for _, ranks := range byStep {
		for i := range opts.Batch {
			for _, batch := range ranks {
				samples = append(samples, batch[min(i, len(batch)):min(i+1, len(batch))]...)
			}
		}
	}
	return samples, states
}

// resumeAtEveryPosition checks a source of the numbers in all.
func resumeAtEveryPosition(t *testing.T, src loader.Source[int], stream bool, all []int) {
	t.Helper()
	in := func(world int) loader.Options { return loader.Options{Batch: world, World: world, UnevenEnds: true} }
	shuffled := src.Shuffle(1)
	if stream {
		shuffled = src.ShuffleShards(1).ShuffleWindow(3, 1)
	}
	endless := shuffled.Repeat(loader.Forever)
	want, _ := launch(t, endless, in(1), nil, 2*len(all)+6)
	for stop := range len(all) + 2 {
		_, states := launch(t, endless, in(1), nil, stop)
		// A world takes up the turns of p mod W, so only its start is turned.
		for _, world := range []int{1, 2, 3} {
			after, _ := launch(t, endless, in(world), states, len(all)/world+1)
			for step := range slices.Chunk(after, world) {
				slices.Reverse(step[:stop%world])
				slices.Reverse(step[stop%world:])
				slices.Reverse(step)
			}
			testutil.Equal(t, after, want[stop:][:len(after)])
		}
		for _, worlds := range [][2]int{{1, 2}, {3, 2}, {2, 1}} {
			before, states := launch(t, src, in(worlds[0]), nil, stop)
			after, _ := launch(t, src, in(worlds[1]), states, len(all))
			testutil.Equal(t, slices.Sorted(slices.Values(slices.Concat(before, after))), all)
		}
	}
}

func TestEveryFormatResumesAtEveryPositionInAnyWorld(t *testing.T) {
	shards, all := inShards(4, 1, 6)
	for _, f := range everyFormat() {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			s, err := f.open(t.Context(), "d", f.write(shards...).inMemory(t))
			testutil.Must(t, err)
			defer s.Close()
			got, err := drain(t.Context(), s.Source)
			testutil.Must(t, err)
			testutil.Equal(t, got, all)
			resumeAtEveryPosition(t, s.Source, strings.Contains(f.name, " in "), all)
		})
	}
}

// The fingerprints and the order of shards are part of the stored format.
func TestFingerprintsAndOrdersStayAsTheyAre(t *testing.T) {
	shards, _ := inShards(2, 1, 2, 1, 2)
	var got strings.Builder
	for _, f := range slices.Concat(formats, laterFormats) {
		opts := f.write(shards...).inMemory(t)
		s, err := f.open(t.Context(), "d", opts)
		testutil.Must(t, err)
		defer s.Close()
		fmt.Fprintf(&got, "%s: %s\n", f.name, s.fingerprint)

		other, err := f.open(t.Context(), "d", f.write(append(slices.Clone(shards[:4]), []int{7, 9})...).inMemory(t))
		testutil.Must(t, err)
		defer other.Close()
		testutil.Equal(t, other.fingerprint == s.fingerprint, false)
	}
	opts := formats[0].write(shards...).inMemory(t)
	opts.Stream = true
	s, err := formats[0].open(t.Context(), "d", opts)
	testutil.Must(t, err)
	defer s.Close()
	order, _ := launch(t, s.ShuffleShards(7).Repeat(3), loader.Options{Batch: 1, World: 1, Lanes: 2}, nil, 24)
	fmt.Fprintln(&got, "shuffled shards:", order)
	testutil.Golden(t, "order/datasets.txt", got.String())
}

func TestTheIDsOfAStreamLeadToItsSamples(t *testing.T) {
	opts := files{"a.txt": gzipped("a\nb\n"), "b.txt": "", "c.txt": zstded("c\n\nd\ne")}.inMemory(t)
	s, err := dataset.Lines(t.Context(), "*.txt", dataset.LineOptions{Options: opts})
	testutil.Must(t, err)
	defer s.Close()
	l, err := loader.New(loader.From(s).ShuffleShards(3).Repeat(2), loader.Options{Batch: 10})
	testutil.Must(t, err)
	defer l.Close()
	b, err := l.Next(t.Context())
	testutil.Must(t, err)
	again := make([]string, 10)
	testutil.Must(t, s.GetBatch(t.Context(), b.IDs, again))
	testutil.Equal(t, again, b.Data)
	testutil.Equal(t, b.IDs[slices.Index(b.Data, "e")], 2*dataset.ShardStride+2)

	_, err = s.Get(t.Context(), 2)
	testutil.WantError(t, err, "a.txt has only 2 samples")
	_, err = loader.New(loader.From(s).Shuffle(1), loader.Options{})
	testutil.WantError(t, err, "use ShuffleShards and ShuffleWindow")

	train, held := loader.From(s).Split(0.5, 1)
	a, errA := drain(t.Context(), train)
	c, errC := drain(t.Context(), held)
	testutil.Must(t, errors.Join(errA, errC))
	testutil.Equal(t, slices.Sorted(slices.Values(slices.Concat(a, c))), strings.Split("abcde", ""))
}

func TestBadSamplesKeepTheirPlace(t *testing.T) {
	for _, content := range []string{"1\n{\n3\n", gzipped("1\n{\n3\n")} {
		s, err := dataset.JSONLines[int](t.Context(), "a", dataset.JSONOptions{Options: files{"a": content}.inMemory(t)})
		testutil.Must(t, err)
		defer s.Close()
		l, err := loader.New(loader.From(s), loader.Options{Batch: 3, MaxBad: 1})
		testutil.Must(t, err)
		defer l.Close()
		b, err := l.Next(t.Context())
		testutil.Must(t, err)
		testutil.Equal(t, b.Data, []int{1, 3})
		testutil.WantError(t, b.Bad[0], "sample 1", "a: line 2: invalid JSON")
	}
}
