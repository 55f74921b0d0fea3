// Package cuda opens an NVIDIA GPU as a [device.Device].
//
// It loads the driver's libcuda.so.1 only when [Open] is called, so a program
// builds without cgo or the CUDA toolkit, and starts on a machine with no GPU. On
// Linux that program is linked dynamically, against the C library.
//
// The device uses the GPU's primary context, as the CUDA runtime does. A
// [device.Ptr] is a CUdeviceptr and a [device.Stream] a CUstream, and any CUDA
// library can use them inside [device.Device.Do], where that context is current.
//
// The package has been tested against a simulated driver, and not yet on a GPU.
// The command cairn-gpu-check tries it on one.
package cuda

import (
	"errors"
	"fmt"
	"os"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/cuda/libcuda"
)

// ErrUnavailable is wrapped by the error of [Open] on a machine that has no
// driver or shows the process no GPU. [device.Host] can stand in then. A driver
// or a GPU that fails gives a different error, so that a job does not fall back
// to the host on a broken machine.
var ErrUnavailable = errors.New("cuda: no GPU is available")

// Options configure a GPU. The zero value is ready to use.
type Options struct {
	// GPU, if set, is the GPU's number among those that the process sees, as in
	// GPU: new(1). By default it is the local rank that torchrun, Open MPI or
	// Slurm has set, or 0 if the process runs alone or sees only one GPU.
	GPU *int

	// A Stream in these options must belong to the GPU's primary context.
	device.Options
}

// Open returns a GPU, which the caller must close. Errors that come from the
// driver, here and later, carry its name for them, such as CUDA_ERROR_NO_DEVICE.
func Open(opts Options) (*device.Device, error) {
	if libcuda.Stream(opts.Stream) == libcuda.StreamPerThread {
		return nil, errors.New("cuda: Options.Stream is CU_STREAM_PER_THREAD, which would be another stream on each of the threads that a goroutine runs on: create a stream instead")
	}
	d, err := openDriver(opts.GPU)
	if err != nil {
		return nil, err
	}
	return device.New(d, opts.Options)
}

func openDriver(named *int) (*driver, error) {
	api, err := libcuda.Load(libcuda.Name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	visible, err := start(api)
	switch {
	case libcuda.Is(err, libcuda.NoDevice), libcuda.Is(err, libcuda.StubLibrary):
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	case err != nil:
		return nil, fmt.Errorf("cuda: the driver cannot start: %w", err)
	case visible == 0:
		return nil, fmt.Errorf("%w: the driver shows none", ErrUnavailable)
	}
	ordinal, err := choose(named, visible, os.Getenv)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	d, err := newDriver(api, ordinal)
	if err != nil {
		return nil, fmt.Errorf("cuda: open GPU %d: %w", ordinal, err)
	}
	return d, nil
}

// start initializes the driver, which may be done again, and counts the GPUs.
func start(api *libcuda.API) (visible int, err error) {
	if err := api.Init(0); err != nil {
		return 0, err
	}
	var count int32
	err = api.DeviceGetCount(&count)
	return int(count), err
}
