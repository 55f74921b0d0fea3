// Package device moves batches to an accelerator ahead of their use, and lets
// checkpoints hold tensors that live there.
//
// Package cuda opens an NVIDIA GPU, and [Host] stands in where there is none.
// cairn computes nothing on a device: [Array.Ptr] and [Device.Stream] are for
// the library that does.
//
// Everything is ordered by one stream, the trainer's. Work that is queued on it
// after a batch was handed out sees that batch. Memory is reused, and tensors are
// saved, after the work that was queued on it before. A program that also uses
// other streams must make the trainer's wait for them before its step ends.
package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

var errClosed = errors.New("it is closed")

// Options configure a [Device]. The zero value is ready to use.
type Options struct {
	// Stream is the trainer's, by default the device's default stream.
	Stream Stream
	// MaxBytes and MaxPinnedBytes bound what is held of the device's memory and
	// of the host's pinned memory, in use or cached. Zero leaves it to the driver.
	MaxBytes, MaxPinnedBytes int64
}

// A Device is an accelerator, with pools of its memory and of pinned host memory.
// Its methods are safe for concurrent use.
type Device struct {
	driver Driver
	// Batches and checkpoints have a stream each, so that neither waits for the other.
	trainer, uploads, downloads Stream
	memory, pinned              *pool

	mu sync.Mutex
	// refs counts the calls, blocks and goroutines that need the driver, plus one until Close.
	// The driver is closed when the count reaches zero.
	refs       int
	goroutines int       // started by background
	idle       sync.Cond // signals that one of the goroutines has ended
	closed     bool
	allocated  map[*region]struct{} // from Alloc
	// failure is the first error that could not be returned to a caller. The order of the
	// streams is then in doubt, so all later calls return it.
	failure error
}

// New returns the device behind a driver. The device closes the driver, and so does New if it
// fails.
func New(driver Driver, opts Options) (*Device, error) {
	if driver == nil {
		return nil, errors.New("device: the driver is nil")
	}
	d := &Device{driver: driver, trainer: opts.Stream, refs: 1, allocated: make(map[*region]struct{})}
	d.idle.L = &d.mu
	d.memory = &pool{dev: d, limit: opts.MaxBytes}
	d.pinned = &pool{dev: d, limit: opts.MaxPinnedBytes, pinned: true}
	if err := d.open(opts); err != nil {
		return nil, d.wrap(errors.Join(err, driver.Close()))
	}
	return d, nil
}

func (d *Device) open(opts Options) (err error) {
	if min(opts.MaxBytes, opts.MaxPinnedBytes) < 0 {
		return fmt.Errorf("MaxBytes (%d) and MaxPinnedBytes (%d) cannot be negative", opts.MaxBytes, opts.MaxPinnedBytes)
	}
	if d.uploads, err = d.driver.NewStream(); err != nil {
		return err
	}
	if d.downloads, err = d.driver.NewStream(); err != nil {
		return errors.Join(err, d.driver.DestroyStream(d.uploads))
	}
	return nil
}

func (d *Device) String() string { return d.driver.String() }

// Stream returns the trainer's stream, on which to queue the work of a step.
func (d *Device) Stream() Stream { return d.trainer }

// Do calls f on a thread on which other libraries can use the device: for CUDA,
// one whose context is current. It returns f's error.
func (d *Device) Do(f func() error) error {
	if err := d.ref(); err != nil {
		return d.wrap(err)
	}
	defer d.unref()
	return d.driver.Do(f)
}

// Sync waits for the work that has been queued on the trainer's stream.
func (d *Device) Sync(ctx context.Context) error {
	return d.use(func() error { return d.drain(ctx, d.trainer) })
}

// Usage is how many bytes a device holds of one kind of memory.
type Usage struct{ InUse, Cached int64 }

// Usage returns the state of both pools.
func (d *Device) Usage() (memory, pinned Usage) { return d.memory.usage(), d.pinned.usage() }

// ReleaseCache frees the memory that is not in use, once the work that was
// queued on it has ended. It suits gc.Options.Release. A failure is returned by
// the calls that follow.
func (d *Device) ReleaseCache() {
	d.memory.release()
	d.pinned.release()
}

// Close waits for the work on the device's memory, and frees the cache and the arrays of
// [Alloc]. Memory that a loader or a checkpoint store still holds is freed when the loader or
// store is closed, so they can be closed in any order. Close may be called again.
func (d *Device) Close() error {
	d.mu.Lock()
	again, allocated := d.closed, slices.Collect(maps.Keys(d.allocated))
	d.closed = true
	d.mu.Unlock()
	if again {
		return nil
	}
	d.fail(d.drain(context.Background(), d.uploads)) // A transfer may be using an array.
	for _, r := range allocated {
		r.free()
	}
	d.memory.close()
	d.pinned.close()
	d.awaitBackground()
	d.unref()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wrap(d.failure)
}

// use runs f while the driver is open, and says in its error which device failed.
func (d *Device) use(f func() error) error {
	if err := d.ref(); err != nil {
		return d.wrap(err)
	}
	defer d.unref()
	return d.wrap(f())
}

func (d *Device) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("device: %s: %w", d, err)
}

// ref keeps the driver open until unref. It fails if the device is closed or has failed.
func (d *Device) ref() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errClosed
	}
	if d.failure == nil {
		d.refs++
	}
	return d.failure
}

// addRef is ref for a caller that holds a reference already.
func (d *Device) addRef() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refs++
}

func (d *Device) unref() {
	d.mu.Lock()
	d.refs--
	last := d.refs == 0
	d.mu.Unlock()
	if last {
		d.fail(errors.Join(d.driver.DestroyStream(d.uploads), d.driver.DestroyStream(d.downloads), d.driver.Close()))
	}
}

// fail keeps an error, if there is one, for the calls that follow.
func (d *Device) fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = cmp.Or(d.failure, err)
}
