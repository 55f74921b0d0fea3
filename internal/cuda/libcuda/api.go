// Package libcuda binds the part of NVIDIA's driver API that cairn uses, at run
// time and without cgo.
package libcuda

import "unsafe"

type (
	// A Device is a CUdevice: a handle, which need not be the GPU's ordinal.
	Device int32
	// A DevicePtr is a CUdeviceptr.
	DevicePtr uint64
	// A Size is a size_t.
	Size uintptr
	// A Context is a CUcontext.
	Context uintptr
	// A Stream is a CUstream. Zero is the current context's default stream.
	Stream uintptr
	// An Event is a CUevent.
	Event uintptr
	// A Module is a CUmodule.
	Module uintptr
	// A Function is a CUfunction.
	Function uintptr
	// A CaptureMode is a CUstreamCaptureMode.
	CaptureMode uint32
)

// The flags of cuda.h.
const (
	MemHostAllocPortable = 0x1
	StreamNonBlocking    = 0x1
	EventBlockingSync    = 0x1
	EventDisableTiming   = 0x2
)

// CaptureRelaxed lets a thread allocate and query while another captures a graph.
const CaptureRelaxed CaptureMode = 2

// StreamPerThread stands for a stream of the calling thread's own.
const StreamPerThread Stream = 0x2

// API holds the driver's functions, with the parameters that cuda.h gives them.
// A result other than success is an [*Error].
//
// Each tag is the symbol that a C program would link to. Where that ends in _v2,
// the plain name resolves too, to an older function with other parameters or rules.
type API struct {
	GetErrorName   func(r Result, name **byte) error `symbol:"cuGetErrorName"`
	GetErrorString func(r Result, text **byte) error `symbol:"cuGetErrorString"`

	Init           func(flags uint32) error                       `symbol:"cuInit"`
	DeviceGetCount func(count *int32) error                       `symbol:"cuDeviceGetCount"`
	DeviceGet      func(dev *Device, ordinal int32) error         `symbol:"cuDeviceGet"`
	DeviceGetName  func(name *byte, size int32, dev Device) error `symbol:"cuDeviceGetName"`

	PrimaryCtxRetain  func(ctx *Context, dev Device) error `symbol:"cuDevicePrimaryCtxRetain"`
	PrimaryCtxRelease func(dev Device) error               `symbol:"cuDevicePrimaryCtxRelease_v2"`
	CtxPushCurrent    func(ctx Context) error              `symbol:"cuCtxPushCurrent_v2"`
	CtxPopCurrent     func(ctx *Context) error             `symbol:"cuCtxPopCurrent_v2"`

	ThreadExchangeStreamCaptureMode func(mode *CaptureMode) error `symbol:"cuThreadExchangeStreamCaptureMode"`

	// The rest need a context to be current on the calling thread.

	MemAlloc     func(p *DevicePtr, size Size) error                    `symbol:"cuMemAlloc_v2"`
	MemFree      func(p DevicePtr) error                                `symbol:"cuMemFree_v2"`
	MemHostAlloc func(p *unsafe.Pointer, size Size, flags uint32) error `symbol:"cuMemHostAlloc"`
	MemFreeHost  func(p unsafe.Pointer) error                           `symbol:"cuMemFreeHost"`

	MemcpyHtoDAsync func(to DevicePtr, from unsafe.Pointer, size Size, s Stream) error `symbol:"cuMemcpyHtoDAsync_v2"`
	MemcpyDtoHAsync func(to unsafe.Pointer, from DevicePtr, size Size, s Stream) error `symbol:"cuMemcpyDtoHAsync_v2"`

	StreamCreate      func(s *Stream, flags uint32) error         `symbol:"cuStreamCreate"`
	StreamDestroy     func(s Stream) error                        `symbol:"cuStreamDestroy_v2"`
	StreamWaitEvent   func(s Stream, e Event, flags uint32) error `symbol:"cuStreamWaitEvent"`
	StreamSynchronize func(s Stream) error                        `symbol:"cuStreamSynchronize"`

	EventCreate      func(e *Event, flags uint32) error `symbol:"cuEventCreate"`
	EventDestroy     func(e Event) error                `symbol:"cuEventDestroy_v2"`
	EventRecord      func(e Event, s Stream) error      `symbol:"cuEventRecord"`
	EventQuery       func(e Event) error                `symbol:"cuEventQuery"`
	EventSynchronize func(e Event) error                `symbol:"cuEventSynchronize"`

	ModuleLoadData    func(m *Module, image unsafe.Pointer) error   `symbol:"cuModuleLoadData"`
	ModuleUnload      func(m Module) error                          `symbol:"cuModuleUnload"`
	ModuleGetFunction func(f *Function, m Module, name *byte) error `symbol:"cuModuleGetFunction"`

	LaunchKernel func(f Function, gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes uint32, s Stream, params, extra *unsafe.Pointer) error `symbol:"cuLaunchKernel"`
}
