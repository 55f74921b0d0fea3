package docs

import (
	"context"

	"github.com/gomlx/compute"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/loader"
)

var (
	ctx     context.Context
	run     *cairn.Run
	src     loader.Source[[2]float32]
	collate func(gomlx.Batch, [][2]float32) (gomlx.Batch, error)
	opts    gomlx.Options

	backend compute.Backend
	store   *model.Store
	network train.ModelFn
	loss    train.LossFn
	ds      train.Dataset

	_ *tensors.Tensor
	_ optimizer.Interface
	_ checkpoint.Tensors
)
