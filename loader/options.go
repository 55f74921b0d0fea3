package loader

import (
	"errors"
	"fmt"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/iterstate"
)

// Options configure a [Loader]. The zero value is ready to use. Only Lanes, Seed
// and Version affect the global order and its samples; all the others may change
// at a resume.
type Options struct {
	// Batch is the size of a batch on all ranks together, a multiple of
	// World. The default is one sample for each rank.
	Batch int
	// Schedule takes the place of Batch, for a size that ramps up or for
	// micro-batches. Skipped samples count as consumed.
	Schedule batching.Schedule
	// World is the world size, and this rank takes the positions p with p mod World = Rank. If
	// World is zero, both come from the loader's run, or else there is one rank.
	Rank, World int

	// cairn always reads its own data sets ahead, by about 16 MiB. Your code runs in the background
	// only if you set Workers or Prefetch, and otherwise within Next, on its goroutine. It includes
	// any function in a stage, a collate function, Recorder, OnFetch, and any data but a set whose
	// [DatasetInfo] allows Prefetch, as those of package dataset do.
	//
	// Workers is how many goroutines run your code. With at most one, no two calls of it overlap.
	Workers int
	// Prefetch is how many batches are made ready before they are asked for.
	Prefetch int

	// Tail says what becomes of a last batch that is not full.
	Tail Tail
	// UnevenEnds allows a stream of unknown length on several ranks. Each
	// sample then comes exactly once, but some ranks may get more batches than
	// others, so a step must not wait for another rank.
	UnevenEnds bool
	// MaxBad is how many samples each rank may leave out, over all attempts,
	// because reading or transforming them failed. The batch is then shorter,
	// and no other sample moves. Within a stream, such a failure must be one
	// that happens every time.
	MaxBad int

	// Lanes is the number of lanes of a stream that can be split: 8 by default,
	// or as many as a restored state has. No work is repeated if World divides it.
	Lanes int
	// Seed varies the generators of [Sample.Rand], and the orders within streams.
	Seed uint64
	// Version is part of the fingerprint, so a state with a different Version is refused. A
	// run sees by itself when a function's results change, if they are plain data. Version is
	// for a loader that works alone, and for samples behind pointers.
	Version string
	// Nondeterministic says that the pipeline's functions are meant to give other
	// results when they see a sample again. A run then does not compare them.
	Nondeterministic bool

	// Recorder, if set, is told about each batch before it is handed out.
	Recorder iterstate.Recorder
	// OnFetch, if set, is called when work on a batch begins, with its number.
	// The function that it returns, if any, is called when the work has ended.
	// With prefetching, both run in the background and calls overlap.
	OnFetch func(step int64) (done func(error))
}

// A Tail is a way to treat a short last batch. Under each, all ranks get the
// same number of batches, unless their ends are uneven.
type Tail int

const (
	// DefaultTail is KeepTail on one rank or with uneven ends, else DropTail.
	DefaultTail Tail = iota
	// KeepTail hands out the batch as it is. Some ranks may get no sample.
	KeepTail
	// DropTail leaves the batch out. A run that is extended gets its samples.
	DropTail
	// PadTail fills the batch, and any that has lost a bad sample, with copies
	// of a sample; see [Batch.Pads].
	PadTail
)

// inUse returns how many batches may be in use at a time, apart from those that are read ahead.
func (o Options) inUse() int { return max(min(o.Prefetch, maxParallel), 0) + 2 }

func (o Options) check(world int) error {
	switch {
	case min(o.Batch, o.MaxBad) < 0:
		return fmt.Errorf("the options Batch (%d) and MaxBad (%d) cannot be negative", o.Batch, o.MaxBad)
	case min(o.Workers, o.Prefetch, o.Lanes) < 0 || max(o.Workers, o.Prefetch) > maxParallel || o.Lanes > fingerprint.MaxLanes:
		return fmt.Errorf("the options Workers (%d), Prefetch (%d) and Lanes (%d) must be from 0 to %d", o.Workers, o.Prefetch, o.Lanes, maxParallel)
	case o.Rank < 0 || o.Rank >= world:
		return fmt.Errorf("there is no rank %d at a world size of %d", o.Rank, world)
	case o.Batch != 0 && o.Schedule != batching.Schedule{}:
		return errors.New("set Batch or Schedule, not both")
	case o.Tail < DefaultTail || o.Tail > PadTail:
		return fmt.Errorf("%d is not a Tail", o.Tail)
	}
	return nil
}
