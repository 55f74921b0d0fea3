package docs

import (
	"context"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/loader"
)

var (
	ctx                context.Context
	run                *cairn.Run
	dev                *device.Device
	src                loader.Source[[]int32]
	seqLen, vocab, dim int
	ptr                device.Ptr
	launchStep         func(device.Stream, device.Ptr) error
)
