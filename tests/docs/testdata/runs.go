package docs

import (
	"context"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

var (
	ctx     context.Context
	err     error
	run     *cairn.Run
	src     loader.Source[[]int32]
	data    *loader.Loader[[][]int32]
	hub     storage.Backend
	weights checkpoint.Tensors
)
