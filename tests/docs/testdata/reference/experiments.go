package docs

import (
	"context"
	"flag"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
)

var (
	_                         = flag.Parse
	ctx                       context.Context
	run                       *cairn.Run
	store                     *checkpoint.Store
	tensors                   checkpoint.Tensors
	configJSON, tokenizerJSON []byte
)
