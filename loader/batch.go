package loader

import (
	"math/rand/v2"

	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A Batch is one rank's part of a global batch. It belongs to its receiver,
// until the receiver calls Release.
type Batch[D any] struct {
	// Data holds the samples, and then any pads.
	Data D
	// IDs holds each sample's id in its data set. Pads have none.
	IDs []int64
	// Sources names the part of a [Mix] or [Concat] that each sample is from,
	// with slashes between the names of nested parts. It is nil if there are no parts.
	Sources []string
	// Pads is how many elements at the end of Data are there only to fill the
	// batch under [PadTail]. Leave them out of losses and scores. They copy a
	// sample, or are zero if the rank had no sample to copy.
	Pads int
	// Bad lists the samples that were left out under [Options.MaxBad].
	Bad []*SampleError
	// Micro is the size of a micro-batch under [Options.Schedule], or 0.
	Micro int

	// Step counts batches from 1, across resumes. In a run, it is the number
	// of the step that the batch belongs to.
	Step int64
	// Last is set if no batch follows.
	Last bool
	// Epoch counts the epochs of [Source.Repeat] that were complete before the batch, and
	// EpochEnds is set if the batch completes an epoch. The parts of a [Mix] have epochs of
	// their own, which [iterstate.State.Progress] gives.
	//
	// Both are the same on all ranks, unless the samples in an epoch cannot be counted, as
	// after a filter. An epoch then ends once all lanes of this rank are past it.
	Epoch     int64
	EpochEnds bool
	// State is where the loader stands once this batch is consumed.
	State iterstate.State
	// Lent is set if Data must be given back, as a GPU's memory must. A run
	// releases such a batch when its step ends, and [Loader.All] when the loop's
	// body does. Whoever calls [Loader.Next] has to call Release.
	Lent bool

	positions []int64 // of the samples, in the global order
	seed      uint64
	block     []int32 // that the samples were cut from, if any
	release   func()
}

// withData returns the batch with data of another type. The literal has no keys, so
// that it stops compiling when Batch gains a field.
func withData[A, B any](b Batch[A], data B) Batch[B] {
	return Batch[B]{data, b.IDs, b.Sources, b.Pads, b.Bad, b.Micro, b.Step, b.Last, b.Epoch, b.EpochEnds, b.State, b.Lent, b.positions, b.seed, b.block, b.release}
}

// Rand returns a new random generator for the ith sample of the batch, as for its dropout
// mask. The numbers depend only on [Options.Seed] and the sample's position in the global
// order. So they are the same at any world size and batch size, and after a resume, and there
// is no generator to save.
//
// Each call starts the same numbers again. All pads get the same ones. The whole batch of a
// [NewBatched] loader is one sample, so use Rand(0) for it.
func (b Batch[D]) Rand(i int) *rand.Rand {
	position := int64(unplaced)
	if i < len(b.positions) {
		position = b.positions[i]
	}
	g := generator{seed: stablehash.Hash(positionTag, b.seed, uint64(position))}
	return Sample{generator: &g}.Rand()
}

// Release lets the loader reuse the memory of Data for a later batch. Nothing
// that Data refers to may be used afterwards. It is optional unless the batch is
// lent, and may be called from any goroutine and more than once.
func (b Batch[D]) Release() {
	if b.release != nil {
		b.release()
	}
}

// MicroBatches splits a batch for gradient accumulation, into parts of b.Micro
// samples that share its memory. A short batch has fewer, or a short last one.
// Only the last part has the batch's Last, EpochEnds and Bad.
func MicroBatches[T any](b Batch[[]T]) (parts []Batch[[]T]) {
	size := b.Micro
	if size == 0 {
		size = len(b.Data)
	}
	for lo := 0; lo < len(b.Data); lo += size {
		hi := min(lo+size, len(b.Data))
		part := Batch[[]T]{
			Data: b.Data[lo:hi:hi], IDs: within(b.IDs, lo, hi), Sources: within(b.Sources, lo, hi),
			Step: b.Step, Epoch: b.Epoch, State: b.State, positions: within(b.positions, lo, hi), seed: b.seed,
		}
		part.Pads = len(part.Data) - len(part.IDs)
		if hi == len(b.Data) {
			part.Last, part.EpochEnds, part.Bad = b.Last, b.EpochEnds, b.Bad
		}
		parts = append(parts, part)
	}
	return parts
}

// within is s[lo:hi], as far as s reaches.
func within[E any](s []E, lo, hi int) []E {
	lo, hi = min(lo, len(s)), min(hi, len(s))
	return s[lo:hi:hi]
}
