package docs

import (
	"context"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/loader"
)

var (
	ctx      context.Context
	run      *cairn.Run
	data     *loader.Loader[[][]int32]
	lr, loss float64
	tokens   int
)
