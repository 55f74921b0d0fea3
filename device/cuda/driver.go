package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/cuda/libcuda"
)

// A driver is the [device.Driver] of one GPU. It holds a reference to that GPU's
// primary context, which it shares with the CUDA runtime and all that is built on it.
type driver struct {
	api     *libcuda.API
	gpu     libcuda.Device
	context libcuda.Context
	name    string
}

func newDriver(api *libcuda.API, ordinal int) (*driver, error) {
	d := &driver{api: api}
	if err := api.DeviceGet(&d.gpu, int32(ordinal)); err != nil {
		return nil, err
	}
	name := make([]byte, 256)
	if err := api.DeviceGetName(&name[0], int32(len(name)), d.gpu); err != nil {
		return nil, err
	}
	d.name = fmt.Sprintf("cuda:%d (%s)", ordinal, unix.ByteSliceToString(name))
	if err := api.PrimaryCtxRetain(&d.context, d.gpu); err != nil {
		return nil, translate(err)
	}
	return d, nil
}

func (d *driver) String() string { return d.name }

// Close drops the reference. A reset would destroy what other libraries hold.
func (d *driver) Close() error { return d.api.PrimaryCtxRelease(d.gpu) }

// Do makes the context current while f runs. A context is current on a thread,
// and goroutines wander between threads, so every call goes through here. The
// thread is left as it was found.
func (d *driver) Do(f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.api.CtxPushCurrent(d.context); err != nil {
		return err
	}
	defer func() {
		if popErr := d.api.CtxPopCurrent(new(libcuda.Context)); popErr != nil {
			err = errors.Join(err, popErr)
		}
	}()
	return f()
}

// call is Do for calls of our own. While the trainer captures a CUDA graph, an allocation
// or a query on any thread would invalidate the capture, unless the thread's mode is relaxed.
func (d *driver) call(f func() error) error {
	return translate(d.Do(func() (err error) {
		mode := libcuda.CaptureRelaxed
		if err := d.api.ThreadExchangeStreamCaptureMode(&mode); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, d.api.ThreadExchangeStreamCaptureMode(&mode)) }()
		return f()
	}))
}

func translate(err error) error {
	if libcuda.Is(err, libcuda.OutOfMemory) {
		return fmt.Errorf("%w: %w", device.ErrOutOfMemory, err)
	}
	return err
}

func (d *driver) Alloc(size int) (device.Ptr, error) {
	var p libcuda.DevicePtr
	err := d.call(func() error { return d.api.MemAlloc(&p, libcuda.Size(size)) })
	return device.Ptr(p), err
}

func (d *driver) Free(p device.Ptr) error {
	return d.call(func() error { return d.api.MemFree(libcuda.DevicePtr(p)) })
}

func (d *driver) AllocPinned(size int) ([]byte, error) {
	var p unsafe.Pointer
	err := d.call(func() error { return d.api.MemHostAlloc(&p, libcuda.Size(size), libcuda.MemHostAllocPortable) })
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(p), size), nil
}

func (d *driver) FreePinned(b []byte) error {
	return d.call(func() error { return d.api.MemFreeHost(address(b)) })
}

func address(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

func (d *driver) NewStream() (device.Stream, error) {
	var s libcuda.Stream
	err := d.call(func() error { return d.api.StreamCreate(&s, libcuda.StreamNonBlocking) })
	return device.Stream(s), err
}

func (d *driver) DestroyStream(s device.Stream) error {
	return d.call(func() error { return d.api.StreamDestroy(libcuda.Stream(s)) })
}

func (d *driver) Upload(s device.Stream, to device.Ptr, from []byte) error {
	return d.call(func() error {
		return d.api.MemcpyHtoDAsync(libcuda.DevicePtr(to), address(from), libcuda.Size(len(from)), libcuda.Stream(s))
	})
}

func (d *driver) Download(s device.Stream, to []byte, from device.Ptr) error {
	return d.call(func() error {
		return d.api.MemcpyDtoHAsync(address(to), libcuda.DevicePtr(from), libcuda.Size(len(to)), libcuda.Stream(s))
	})
}

func (d *driver) NewEvent() (device.Event, error) {
	// Without the first flag, Wait would spin on a core that the loader needs.
	const flags = libcuda.EventBlockingSync | libcuda.EventDisableTiming
	var e libcuda.Event
	err := d.call(func() error { return d.api.EventCreate(&e, flags) })
	return device.Event(e), err
}

func (d *driver) DestroyEvent(e device.Event) error {
	return d.call(func() error { return d.api.EventDestroy(libcuda.Event(e)) })
}

func (d *driver) Record(s device.Stream, e device.Event) error {
	return d.call(func() error { return d.api.EventRecord(libcuda.Event(e), libcuda.Stream(s)) })
}

func (d *driver) Await(s device.Stream, e device.Event) error {
	return d.call(func() error { return d.api.StreamWaitEvent(libcuda.Stream(s), libcuda.Event(e), 0) })
}

func (d *driver) Happened(e device.Event) (happened bool, err error) {
	err = d.call(func() error {
		err := d.api.EventQuery(libcuda.Event(e))
		happened = err == nil
		if libcuda.Is(err, libcuda.NotReady) {
			return nil
		}
		return err
	})
	return happened, err
}

func (d *driver) Wait(e device.Event) error {
	return d.call(func() error { return d.api.EventSynchronize(libcuda.Event(e)) })
}
