package main

import (
	"math"
	"math/rand/v2"
)

const arms = 3

// A point lies on one arm of a spiral. The network learns to tell which.
type point struct {
	X, Y float32
	Arm  int
}

func spirals() []point {
	rng := rand.New(rand.NewPCG(3, 4))
	points := make([]point, 5000)
	for i := range points {
		arm, radius := i%arms, 0.2+2*rng.Float64()
		y, x := math.Sincos(3*radius + 2*math.Pi*float64(arm)/arms + rng.NormFloat64()/5)
		points[i] = point{float32(radius * x), float32(radius * y), arm}
	}
	return points
}
