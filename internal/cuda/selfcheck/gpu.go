package selfcheck

import (
	"context"
	"errors"
	"time"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/cuda"
	"github.com/cairn/cairn/internal/cuda/kernels"
	"github.com/cairn/cairn/internal/cuda/libcuda"
)

// An Array holds a batch or the weights.
type Array = *device.Array[uint32]

// A GPU is a CUDA device with kernels. It uses the device as any other CUDA
// library would: by its pointers and its stream, inside Do.
type GPU struct {
	*device.Device
	api     *libcuda.API
	kernels *kernels.Kernels
}

// With opens a GPU, calls f, and closes it.
func With(opts cuda.Options, f func(*GPU) error) error {
	dev, err := cuda.Open(opts)
	if err != nil {
		return err
	}
	return errors.Join(On(dev, f), dev.Close())
}

// On calls f with the kernels loaded on a CUDA device.
func On(dev *device.Device, f func(*GPU) error) (err error) {
	g := &GPU{Device: dev}
	if g.api, err = libcuda.Load(libcuda.Name); err != nil {
		return err
	}
	if err := g.Do(func() (err error) {
		g.kernels, err = kernels.Load(g.api)
		return err
	}); err != nil {
		return err
	}
	return errors.Join(f(g), g.Sync(context.Background()), g.Do(g.kernels.Unload))
}

func (g *GPU) stream() libcuda.Stream { return libcuda.Stream(g.Stream()) }

// spin keeps the trainer's stream busy for that long.
func (g *GPU) spin(d time.Duration) error {
	return g.Do(func() error { return g.kernels.Spin(g.stream(), d) })
}

// Step queues a step of training. It reads the batch at once, which shows a copy
// that is late, and again after a pause, which shows a buffer that is reused or
// weights that are saved too early.
func (g *GPU) Step(weights, batch Array) error {
	fold := func() error {
		return g.kernels.Fold(g.stream(), libcuda.DevicePtr(weights.Ptr()), libcuda.DevicePtr(batch.Ptr()), uint32(batch.Len()))
	}
	return g.Do(func() error { return errors.Join(fold(), g.kernels.Spin(g.stream(), 2*time.Millisecond), fold()) })
}
