package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestTheGradientMatchesFiniteDifferences(t *testing.T) {
	weights, p := initialWeights(), spirals()[7]
	gradient, unused := make([]float32, len(weights)), make([]float32, len(weights))
	sameMask := func() *rand.Rand { return rand.New(rand.NewPCG(5, 6)) }
	backpropagate(weights, gradient, p, sameMask())

	const h = 1.0 / 1024
	for i, w := range weights {
		weights[i] = w + h
		above := backpropagate(weights, unused, p, sameMask())
		weights[i] = w - h
		below := backpropagate(weights, unused, p, sameMask())
		weights[i] = w
		if want := (above - below) / (2 * h); math.Abs(float64(gradient[i]-want)) > 0.005 {
			t.Errorf("weight %d has the gradient %v, but should have %v", i, gradient[i], want)
		}
	}
	backpropagate(weights, unused, p, rand.New(rand.NewPCG(7, 8)))
	if slices.Equal(unused, gradient) {
		t.Error("another dropout mask gives the same gradient")
	}
}

func TestFixedSums(t *testing.T) {
	sum := make(fixedSums, 1)
	for _, term := range []float32{1 << 23, 0.25, -(1 << 23)} { // As floats, these add up to 0.
		testutil.Must(t, sum.add(term))
	}
	testutil.Equal(t, sum.means(2), []float32{0.125})
	for _, term := range []float32{-1e9, float32(math.NaN())} {
		testutil.WantError(t, sum.add(term), "diverged")
	}
}

func TestRanksThatMPIDoesNotSeeAreRefused(t *testing.T) {
	t.Setenv("RANK", "0")
	t.Setenv("WORLD_SIZE", "2")
	testutil.WantError(t, train(t.Context(), communicator{size: 1}, t.TempDir(), 1), "2 ranks, but MPI sees 1")
}
