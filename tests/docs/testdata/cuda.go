package docs

import (
	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/loader"
)

var (
	dev    *device.Device
	batch  loader.Batch[*device.Array[int32]]
	launch func(device.Ptr, device.Stream) error
)
