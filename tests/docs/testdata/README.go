package docs

import (
	"context"
)

var (
	ctx       context.Context
	weights   []float32
	trainStep func([]float32, []int32) float64
)
