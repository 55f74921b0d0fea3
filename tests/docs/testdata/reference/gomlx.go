package docs

import (
	"context"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/loader"
)

var (
	ctx     context.Context
	run     *cairn.Run
	src     loader.Source[[2]float32]
	collate func(gomlx.Batch, [][2]float32) (gomlx.Batch, error)
	opts    gomlx.Options

	backend   backends.Backend
	variables *mlcontext.Context
	model     train.ModelFn
	loss      train.LossFn
	ds        train.Dataset

	_ *tensors.Tensor
	_ optimizers.Interface
)
