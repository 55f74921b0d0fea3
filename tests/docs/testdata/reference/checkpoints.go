package docs

import (
	"context"

	"github.com/cairn/cairn/checkpoint"
)

var (
	ctx     context.Context
	tensors checkpoint.Tensors
)
