package docs

import (
	"context"

	"github.com/cairn/cairn/checkpoint"
)

var (
	ctx     context.Context
	store   *checkpoint.Store
	step    int64
	state   checkpoint.State
	tensors checkpoint.Tensors
	model   interface {
		views() (checkpoint.Tensors, error)
		adopt(map[string]checkpoint.RawTensor) error
	}
)
