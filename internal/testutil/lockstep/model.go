// Package lockstep is a data-parallel trainer for tests: a model whose weights depend on every
// sample and its step, and an all-reduce between processes.
package lockstep

import (
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// Batch is the global batch size, and the length of the sharded tensor.
const Batch = 12

// A Replica is one rank's part of a model of integers, which unlike floats add up to the same
// at any world size.
type Replica struct {
	Total []uint64 // replicated
	Shard []uint64
	First int // the shard's offset
}

// NewReplica returns a rank's part of an untrained model.
func NewReplica(rank, world int) *Replica {
	return &Replica{make([]uint64, 1), make([]uint64, Batch/world), rank * Batch / world}
}

// Tensors returns the item to track.
func (r *Replica) Tensors() checkpoint.Tensors {
	return checkpoint.Tensors{
		"total": checkpoint.TensorOf(r.Total),
		"shard": checkpoint.TensorOf(r.Shard, len(r.Shard)).ShardOf([]int{Batch}, []int{r.First}),
	}
}

// Update takes a step with the result of [AllReduce].
func (r *Replica) Update(gradient uint64) {
	r.Total[0] = r.Total[0]*31 + gradient
	for i := range r.Shard {
		r.Shard[i] += r.Total[0] * uint64(r.First+i+1)
	}
}

func gradientOf(b loader.Batch[[]uint64]) (sum uint64) {
	for i, sample := range b.Data {
		sum += sample * b.Rand(i).Uint64()
	}
	return sum
}

// Indexed returns endless data.
func Indexed() loader.Source[uint64] {
	samples := make([]uint64, 100)
	for i := range samples {
		samples[i] = uint64(i)
	}
	return loader.FromSlice(samples).Shuffle(1).Repeat(loader.Forever)
}

// Stream returns endless data that runs in lanes, and whose samples also depend on their positions.
func Stream() loader.Source[uint64] {
	kept := Indexed().Filter(func(id uint64) bool { return id%7 != 0 })
	return loader.Map(kept.ShuffleWindow(5, 1), func(s loader.Sample, id uint64) (uint64, error) { return id * uint64(s.Position+1), nil })
}

// Unbroken returns what a rank must hold after some steps. It computes that in one
// process, without a run.
func Unbroken(t testing.TB, src loader.Source[uint64], steps int64, rank, world int) *Replica {
	data, err := loader.New(src, loader.Options{Batch: Batch})
	testutil.Must(t, err)
	defer data.Close()
	r := NewReplica(rank, world)
	for range steps {
		b, err := data.Next(t.Context())
		testutil.Must(t, err)
		r.Update(gradientOf(b))
	}
	return r
}
