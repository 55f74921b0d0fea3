package loader_test

import (
	"slices"
	"testing"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// drawByPosition plays all ranks of a job for 24 positions. It returns the first number of each
// position's generator, and the ranks' states.
func drawByPosition(t *testing.T, src loader.Source[int64], opts loader.Options, from ...iterstate.State) (draws []uint64, states []iterstate.State) {
	draws = make([]uint64, 24)
	for opts.Rank = 0; opts.Rank < opts.World; opts.Rank++ {
		l := open(t, src, opts, from...)
		for position := opts.Rank; position < len(draws); {
			for _, micro := range loader.MicroBatches(next(t, l)) {
				for i := range micro.Data {
					draws[position] = micro.Rand(i).Uint64()
					position += opts.World
				}
			}
		}
		states = append(states, l.State())
	}
	return draws, states
}

func TestBatchRandDependsOnlyOnSeedAndPosition(t *testing.T) {
	indexed := ids(5).Shuffle(1).Repeat(loader.Forever)
	want, atOne := drawByPosition(t, indexed, loader.Options{World: 1, Batch: 24})
	wantNext, _ := drawByPosition(t, indexed, loader.Options{World: 1, Batch: 24}, atOne...)
	reseeded, _ := drawByPosition(t, indexed, loader.Options{World: 1, Batch: 24, Seed: 1})
	testutil.Equal(t, len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(want, wantNext, reseeded))))), 72)

	for _, src := range []loader.Source[int64]{indexed, indexed.ShuffleWindow(3, 1)} {
		got, states := drawByPosition(t, src, loader.Options{World: 4, Batch: 8, Workers: 2})
		testutil.Equal(t, got, want)
		got, _ = drawByPosition(t, src, loader.Options{World: 3, Schedule: batching.Schedule{Final: 12, Micro: 2}}, states...)
		testutil.Equal(t, got, wantNext)
	}
}

func TestBatchRandKeepsItsNumbersBesideASkippedSample(t *testing.T) {
	whole := next(t, open(t, ids(4), loader.Options{Batch: 4}))
	l := open(t, ids(4), loader.Options{Batch: 4, Tail: loader.PadTail})
	testutil.Must(t, l.SkipSamples(iterstate.Sample{ID: 1}))
	b := next(t, l)
	testutil.Equal(t, b.Data, []int64{0, 2, 3, 3})
	testutil.Equal(t, b.Rand(1).Uint64(), whole.Rand(2).Uint64())
	if b.Rand(3).Uint64() == b.Rand(2).Uint64() {
		t.Error("the pad has the numbers of the sample that it copies")
	}
}
