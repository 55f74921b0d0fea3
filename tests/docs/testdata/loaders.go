package docs

import (
	"context"
	"math/rand/v2"

	"github.com/cairn/cairn/loader"
)

type (
	Row    struct{ Text string }
	Enc    []int32
	Matrix struct{ Cells []int32 }
)

var (
	ctx    context.Context
	rows   []Row
	encode func(Row, *rand.Rand) (Enc, error)
	l2     *loader.Loader[[]Enc]
	src    loader.Source[[]int32]
	opts   loader.Options
	batch  loader.Batch[[]Enc]
)
