//go:build integration

package fakedriver

import (
	"bytes"
	"runtime"
	"testing"
	"unsafe"

	"github.com/cairn/cairn/internal/cuda/kernels"
	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/internal/testutil"
)

const size = 1024

// A program uses the driver directly. It has one of each thing, and its queued
// work is held back, so that no result depends on timing.
type program struct {
	*libcuda.API
	t       *testing.T
	driver  *Driver
	gpu     libcuda.Device
	context libcuda.Context
	memory  libcuda.DevicePtr
	pinned  unsafe.Pointer
	side    libcuda.Stream
	event   libcuda.Event
	kernels *kernels.Kernels
}

func start(t *testing.T) *program {
	p := &program{t: t, driver: Install(t)}
	var err error
	p.API, err = libcuda.Load(libcuda.Name)
	p.must(err)
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	p.must(p.Init(0))
	p.must(p.DeviceGet(&p.gpu, 0))
	p.must(p.PrimaryCtxRetain(&p.context, p.gpu))
	p.must(p.CtxPushCurrent(p.context))
	p.must(p.MemAlloc(&p.memory, size))
	p.must(p.MemHostAlloc(&p.pinned, size, 0))
	p.must(p.StreamCreate(&p.side, libcuda.StreamNonBlocking))
	p.must(p.EventCreate(&p.event, 0))
	p.kernels, err = kernels.Load(p.API)
	p.must(err)
	p.driver.Hold(true)
	return p
}

func (p *program) must(err error) {
	p.t.Helper()
	testutil.Must(p.t, err)
}

func (p *program) bytes() []byte { return unsafe.Slice((*byte)(p.pinned), size) }

func (p *program) upload() { p.must(p.MemcpyHtoDAsync(p.memory, p.pinned, size, p.side)) }

func (p *program) compute() error { return p.kernels.Fold(0, p.memory, p.memory+size/2, size/8) }

// end cleans up, and returns only the last error, which tells of any before it.
func (p *program) end() error {
	p.driver.Hold(false)
	_ = []error{
		p.StreamSynchronize(0), p.StreamSynchronize(p.side),
		p.kernels.Unload(), p.EventDestroy(p.event), p.StreamDestroy(p.side),
		p.MemFreeHost(p.pinned), p.MemFree(p.memory), p.CtxPopCurrent(nil),
	}
	return p.PrimaryCtxRelease(p.gpu)
}

func TestCopiesAreAsynchronous(t *testing.T) {
	p := start(t)
	sent := bytes.Repeat([]byte("abcd"), size/8)
	front, back := p.bytes()[:size/2], p.bytes()[size/2:]
	copy(front, sent)
	p.must(p.MemcpyHtoDAsync(p.memory, p.pinned, size/2, p.side))
	p.must(p.EventRecord(p.event, p.side))
	p.must(p.StreamWaitEvent(0, p.event, 0))
	p.must(p.MemcpyDtoHAsync(unsafe.Pointer(&back[0]), p.memory, size/2, 0))

	testutil.Equal(t, libcuda.Is(p.EventQuery(p.event), libcuda.NotReady), true)
	testutil.Equal(t, bytes.Equal(back, sent), false)
	p.driver.Hold(false)
	p.must(p.StreamSynchronize(0))
	p.must(p.EventQuery(p.event))
	testutil.Equal(t, back, sent)
	p.must(p.end())
}

func TestBreachesAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		want   string
		breach func(*program)
	}{
		"call without a context": {"cuEventQuery: no context is current", func(p *program) {
			p.must(p.CtxPopCurrent(nil))
			_ = p.EventQuery(p.event)
			p.must(p.CtxPushCurrent(p.context))
		}},
		"call on another thread": {"cuEventQuery: no context is current", func(p *program) {
			done := make(chan error)
			go func() { done <- p.EventQuery(p.event) }()
			testutil.WantError(p.t, <-done, "no context")
		}},
		"upload from pageable memory": {"pageable", func(p *program) {
			_ = p.MemcpyHtoDAsync(p.memory, unsafe.Pointer(new([size]byte)), size, p.side)
		}},
		"download to pageable memory": {"pageable", func(p *program) {
			_ = p.MemcpyDtoHAsync(unsafe.Pointer(new([size]byte)), p.memory, size, p.side)
		}},
		"copy over the end": {"over the end of device memory", func(p *program) {
			_ = p.MemcpyHtoDAsync(p.memory+1, p.pinned, size, p.side)
		}},
		"pinned memory refilled in flight": {"the host changed pinned memory that was in flight", func(p *program) {
			p.upload()
			p.bytes()[size/3]++
		}},
		"pinned memory freed in flight": {"pinned memory is freed while cuMemcpyHtoDAsync_v2 may be using it", func(p *program) {
			p.upload()
			_ = p.MemFreeHost(p.pinned)
		}},
		"device memory freed in flight": {"device memory is freed while the kernel fold may be using it", func(p *program) {
			p.must(p.compute())
			_ = p.MemFree(p.memory)
		}},
		"device memory refilled in flight": {"cuMemcpyHtoDAsync_v2: it races with the kernel fold", func(p *program) {
			p.must(p.compute())
			_ = p.MemcpyHtoDAsync(p.memory+size/2, p.pinned, 1, p.side)
		}},
		"kernel that does not wait for its copy": {"the kernel fold: it races with cuMemcpyHtoDAsync_v2", func(p *program) {
			p.upload()
			_ = p.compute()
		}},
		"wait for an event recorded too early": {"the kernel fold: it races with cuMemcpyHtoDAsync_v2", func(p *program) {
			p.must(p.EventRecord(p.event, p.side))
			p.upload()
			p.must(p.StreamWaitEvent(0, p.event, 0))
			_ = p.compute()
		}},
		"use of freed memory": {"the device address is not allocated", func(p *program) {
			p.must(p.MemFree(p.memory))
			_ = p.compute()
		}},
		"use of a destroyed event": {"no such event", func(p *program) { p.must(p.EventDestroy(p.event)) }},
		"blocking stream":          {"take turns", func(p *program) { _ = p.StreamCreate(new(libcuda.Stream), 0) }},

		"leaked device memory": {"7 bytes of device memory have leaked", func(p *program) { p.must(p.MemAlloc(new(libcuda.DevicePtr), 7)) }},
		"leaked pinned memory": {"9 bytes of pinned memory have leaked", func(p *program) { p.must(p.MemHostAlloc(new(unsafe.Pointer), 9, 0)) }},
		"leaked event":         {"an event has leaked", func(p *program) { p.must(p.EventCreate(new(libcuda.Event), 0)) }},
		"leaked stream": {"a stream has leaked", func(p *program) {
			p.must(p.StreamCreate(new(libcuda.Stream), libcuda.StreamNonBlocking))
		}},
		"leaked module": {"a module has leaked", func(p *program) {
			_, err := kernels.Load(p.API)
			p.must(err)
		}},
		"context left current": {"still current on a thread", func(p *program) {
			p.must(p.CtxPushCurrent(p.context))
			p.t.Cleanup(func() { p.must(p.CtxPopCurrent(nil)) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := start(t)
			c.breach(p)
			testutil.WantError(t, p.end(), "CUDA_ERROR_ILLEGAL_STATE", c.want)
		})
	}
}

func TestLeakedContextIsCaught(t *testing.T) {
	p := start(t)
	p.must(p.PrimaryCtxRetain(&p.context, p.gpu))
	p.must(p.end())
	testutil.WantText(t, p.driver.reset(), "the context of GPU 0 has leaked")
	p.must(p.PrimaryCtxRelease(p.gpu))
}
