// Package batching says how large each batch of a job is, and how many there are.
//
// A [Schedule] gives the batch size as training goes on, and a [Job] is sized
// before it starts.
package batching

import (
	"fmt"
	"math/bits"
)

// A Schedule is a global batch size that is constant, or that ramps up in
// equal stages. It depends only on the samples consumed, so it has no state to
// save and is the same at any world size.
//
// Its other methods require that Check has passed.
type Schedule struct {
	// Final is the size after the ramp.
	Final int
	// The size rises from Start by Increment at a time, and reaches Final after
	// Samples samples. If Samples is zero there is no ramp.
	Start, Increment int
	Samples          int64
	// Micro is how many samples a rank takes in one pass, for gradient
	// accumulation. Zero means its whole share of the batch.
	Micro int
}

func (s Schedule) constant() bool { return s.Samples == 0 || s.Start == s.Final }

// Check reports whether every stage can be shared out in whole micro-batches
// among that many ranks.
func (s Schedule) Check(world int) error {
	switch {
	case s.Final < 1 || world < 1:
		return fmt.Errorf("batching: the batch size (%d) and the world size (%d) must be positive", s.Final, world)
	case s.Micro < 0 || s.Samples < 0:
		return fmt.Errorf("batching: Micro (%d) and Samples (%d) cannot be negative", s.Micro, s.Samples)
	case s.constant():
		return s.checkSize(s.Final, world)
	case s.Start < 1 || s.Start > s.Final || s.Increment < 1 || (s.Final-s.Start)%s.Increment != 0:
		return fmt.Errorf("batching: steps of %d do not lead from a batch of %d up to %d", s.Increment, s.Start, s.Final)
	}
	// What divides the first two stages divides them all.
	if err := s.checkSize(s.Start, world); err != nil {
		return err
	}
	return s.checkSize(s.Start+s.Increment, world)
}

func (s Schedule) checkSize(size, world int) error {
	if size%world != 0 {
		return fmt.Errorf("batching: a global batch of %d cannot be shared among %d ranks", size, world)
	}
	if s.Micro > 0 && size/world%s.Micro != 0 {
		return fmt.Errorf("batching: a global batch of %d on %d ranks is not a whole number of micro-batches of %d", size, world, s.Micro)
	}
	return nil
}

// Size returns the size of the global batch that follows that many samples.
func (s Schedule) Size(consumed int64) int {
	if s.constant() || consumed >= s.Samples {
		return s.Final
	}
	stages := uint64((s.Final - s.Start) / s.Increment)
	hi, lo := bits.Mul64(uint64(max(consumed, 0)), stages)
	stage, _ := bits.Div64(hi, lo, uint64(s.Samples))
	return s.Start + int(stage)*s.Increment
}

// MicroBatches returns how many passes each rank makes over its share of the
// batch that follows that many samples.
func (s Schedule) MicroBatches(consumed int64, world int) int {
	if s.Micro == 0 {
		return 1
	}
	return s.Size(consumed) / world / s.Micro
}
