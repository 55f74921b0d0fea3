package selfcheck

import (
	"context"
	"errors"
	"runtime"
	"time"
	"unsafe"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/loader"
)

// A Stopwatch times batches of Size bytes. Each of its results is the mean of
// Steps steps, in a steady state.
type Stopwatch struct {
	GPU         *GPU
	Size, Steps int
}

// depth is how many batches are prefetched: enough workers to zero pinned memory
// as fast as a GPU can take it.
const depth = 8

// Copies are the times that it takes to move a batch, when nothing else is done.
type Copies struct {
	Bare       time.Duration // by the driver's own call, from one pinned buffer
	Prefetched time.Duration // through a loader
}

// Copies times copies that follow one another without a pause.
func (w Stopwatch) Copies(ctx context.Context) (c Copies, err error) {
	nothing := func() error { return nil }
	if c.Bare, err = w.bare(ctx, nothing); err != nil {
		return c, err
	}
	c.Prefetched, err = w.prefetched(ctx, nothing)
	return c, err
}

// Steps are the times of a step that computes and then waits for its result, as
// one that reads its loss does.
type Steps struct {
	Compute    time.Duration // with no batch
	Serial     time.Duration // after a bare copy on the trainer's stream
	Overlapped time.Duration // on a prefetched batch
}

// Hidden returns the part of a copy's time that prefetching saves.
func (s Steps) Hidden() float64 {
	return float64(s.Serial-s.Overlapped) / float64(s.Serial-s.Compute)
}

// Overlap times steps whose kernel runs for that long.
func (w Stopwatch) Overlap(ctx context.Context, kernel time.Duration) (s Steps, err error) {
	compute := func() error { return errors.Join(w.GPU.spin(kernel), w.GPU.Sync(ctx)) }
	if s.Compute, err = w.time(ctx, compute); err != nil {
		return s, err
	}
	if s.Serial, err = w.bare(ctx, compute); err != nil {
		return s, err
	}
	s.Overlapped, err = w.prefetched(ctx, compute)
	return s, err
}

func (w Stopwatch) time(ctx context.Context, step func() error) (time.Duration, error) {
	repeat := func(n int) error {
		for range n {
			if err := errors.Join(ctx.Err(), step()); err != nil {
				return err
			}
		}
		return w.GPU.Sync(ctx)
	}
	if err := repeat(3 * depth); err != nil { // until the pools have grown
		return 0, err
	}
	start := time.Now()
	err := repeat(w.Steps)
	return time.Since(start) / time.Duration(w.Steps), err
}

// bare times steps that copy a batch without cairn, and then call use.
func (w Stopwatch) bare(ctx context.Context, use func() error) (each time.Duration, err error) {
	g, size := w.GPU, libcuda.Size(w.Size)
	err = g.Do(func() (err error) {
		var to libcuda.DevicePtr
		if err := g.api.MemAlloc(&to, size); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, g.api.MemFree(to)) }()
		var from unsafe.Pointer
		if err := g.api.MemHostAlloc(&from, size, 0); err != nil {
			return err
		}
		each, err = w.time(ctx, func() error { return errors.Join(g.api.MemcpyHtoDAsync(to, from, size, g.stream()), use()) })
		return errors.Join(err, g.api.StreamSynchronize(g.stream()), g.api.MemFreeHost(from))
	})
	return each, err
}

// prefetched times steps that take a batch from a loader, and then call use.
func (w Stopwatch) prefetched(ctx context.Context, use func() error) (time.Duration, error) {
	host, err := seeds(loader.Options{Workers: min(runtime.GOMAXPROCS(0), depth), Prefetch: depth})
	if err != nil {
		return 0, err
	}
	data, err := device.Prefetch(w.GPU.Device, host, device.PrefetchOptions{}, func(t *device.Transfer, _ []uint64) (*device.Array[uint8], error) {
		zeros, _, err := device.Stage[uint8](t, w.Size)
		return zeros, err
	})
	if err != nil {
		return 0, err
	}
	defer data.Close()
	return w.time(ctx, func() error {
		b, err := data.Next(ctx)
		if err != nil {
			return err
		}
		defer b.Release()
		return use()
	})
}
