// Package kernels holds two small CUDA kernels that stand for a trainer's work
// in checks of a device.
package kernels

import (
	_ "embed"
	"errors"
	"runtime"
	"time"
	"unsafe"

	"github.com/cairn/cairn/internal/cuda/libcuda"
)

//go:embed kernels.ptx
var ptx string

// Kernels are loaded in one context, which must be current for each call.
type Kernels struct {
	api        *libcuda.API
	module     libcuda.Module
	spin, fold libcuda.Function
}

// Load has the driver compile the kernels for the current context's GPU.
func Load(api *libcuda.API) (*Kernels, error) {
	k := &Kernels{api: api}
	if err := api.ModuleLoadData(&k.module, unsafe.Pointer(cString(ptx))); err != nil {
		return nil, err
	}
	if err := errors.Join(
		api.ModuleGetFunction(&k.spin, k.module, cString("spin")),
		api.ModuleGetFunction(&k.fold, k.module, cString("fold")),
	); err != nil {
		return nil, errors.Join(err, k.Unload())
	}
	return k, nil
}

func cString(s string) *byte { return unsafe.StringData(s + "\x00") }

// Unload frees the kernels.
func (k *Kernels) Unload() error { return k.api.ModuleUnload(k.module) }

// Spin queues work that keeps a stream busy for that long.
func (k *Kernels) Spin(s libcuda.Stream, d time.Duration) error {
	return k.launch(k.spin, 1, 1, s, unsafe.Pointer(&d))
}

// Fold queues [FoldOnHost] of count elements in the GPU's memory.
func (k *Kernels) Fold(s libcuda.Stream, weights, batch libcuda.DevicePtr, count uint32) error {
	const threads = 256
	return k.launch(k.fold, count/threads+1, threads, s, unsafe.Pointer(&weights), unsafe.Pointer(&batch), unsafe.Pointer(&count))
}

// FoldOnHost mixes a batch into weights, so that a lost, repeated or misplaced
// batch shows in them for good.
func FoldOnHost(weights, batch []uint32) {
	for i, x := range batch {
		weights[i] = weights[i]*31 + x
	}
}

func (k *Kernels) launch(f libcuda.Function, blocks, threads uint32, s libcuda.Stream, params ...unsafe.Pointer) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for _, p := range params {
		pinner.Pin(p)
	}
	return k.api.LaunchKernel(f, blocks, 1, 1, threads, 1, 1, 0, s, &params[0], nil)
}
