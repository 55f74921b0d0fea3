package main

import (
	"math"

	"github.com/cairn/cairn/checkpoint"
)

const (
	learningRate = 0.003
	beta1, beta2 = 0.9, 0.999
	epsilon      = 1e-8
)

// A shard is the range of the weights that one rank updates.
type shard struct{ offset, size int }

// split cuts n weights into a shard for each rank. Their sizes differ by at most one.
func split(n, world int) []shard {
	shards := make([]shard, world)
	for rank := range shards {
		from, to := n*rank/world, n*(rank+1)/world
		shards[rank] = shard{from, to - from}
	}
	return shards
}

// An adam is one rank's shard of the Adam optimizer, as in stage 1 of ZeRO.
type adam struct {
	shard
	total int       // the number of weights in all shards
	m, v  []float32 // the moments
}

func newAdam(total int, own shard) *adam {
	return &adam{own, total, make([]float32, own.size), make([]float32, own.size)}
}

// tensors says where the rank's moments lie within the whole, so that a resume on another
// world size can give each rank its new shard.
func (a *adam) tensors() checkpoint.Tensors {
	whole, offset := []int{a.total}, []int{a.offset}
	return checkpoint.Tensors{
		"m": checkpoint.TensorOf(a.m).ShardOf(whole, offset),
		"v": checkpoint.TensorOf(a.v).ShardOf(whole, offset),
	}
}

// update changes the rank's shard of the weights, given the gradient of that shard.
// It takes the step from the run, so it has no counter to save.
func (a *adam) update(weights, gradient []float32, step int64) {
	bias1, bias2 := 1-math.Pow(beta1, float64(step)), 1-math.Pow(beta2, float64(step))
	for i, g := range gradient {
		a.m[i] = beta1*a.m[i] + (1-beta1)*g
		a.v[i] = beta2*a.v[i] + (1-beta2)*g*g
		m, v := float64(a.m[i])/bias1, float64(a.v[i])/bias2
		weights[a.offset+i] -= float32(learningRate * m / (math.Sqrt(v) + epsilon))
	}
}
