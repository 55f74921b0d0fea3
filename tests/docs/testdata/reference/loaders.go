package docs

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/loader"
)

type (
	Row struct{ Text string }
	Enc []int32
)

var (
	ctx                   context.Context
	t                     *testing.T
	rows                  []Row
	encode                func(Row, *rand.Rand) (Enc, error)
	weights               []float32
	trainStep             func([]float32, []int32)
	backward              func(Enc, *rand.Rand)
	src, web, code, maths loader.Source[Row]
	encoded               loader.Source[Enc]
	data, other           *loader.Loader[[]Enc]
	opts                  loader.Options
	batch                 loader.Batch[[]Enc]
)
