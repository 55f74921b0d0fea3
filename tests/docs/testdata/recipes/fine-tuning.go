package docs

import (
	"context"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

const vocab = 256

type example struct{ Prompt, Response string }

var (
	ctx       context.Context
	run       *cairn.Run
	m         struct{ base, delta []float32 }
	base      checkpoint.Tensors
	examples  *dataset.Set[example]
	data, val *loader.Loader[[]example]
	batch     loader.Batch[[]example]
	lossOf    func(example) float64
)
