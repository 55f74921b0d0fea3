package docs

import (
	"context"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/loader"
)

type (
	Row   struct{ Text string }
	Param struct{ Trainable bool }
)

var (
	ctx                context.Context
	run                *cairn.Run
	lr, loss           float64
	tokens             int
	batch              loader.Batch[[]Row]
	val                *loader.Loader[[]Row]
	meanLoss           func([]Row) float64
	params             []*Param
	trainDiscriminator func() error
)
