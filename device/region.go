package device

import (
	"cmp"
	"context"
	"errors"
	"sync"
)

var errGone = errors.New("the array has been freed, or its batch has been released or not yet handed out")

// A region is the memory of an array.
type region struct {
	dev  *Device
	size int

	// mu is read-locked while work on the memory is being queued.
	mu     sync.RWMutex
	ptr    Ptr
	placed bool
	block  *block // if the memory is from Alloc
}

func (r *region) place(p Ptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ptr, r.placed = p, true
}

func (r *region) address() (Ptr, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if !r.placed {
		return 0, errGone
	}
	return r.ptr, nil
}

// use calls f while the memory and its device are there.
func (r *region) use(f func(Ptr) error) error {
	return r.dev.use(func() error {
		r.mu.RLock()
		defer r.mu.RUnlock()
		if !r.placed {
			return errGone
		}
		return f(r.ptr)
	})
}

// allocate gives a new region memory of its own, filled with zeros. The side
// stream waits for the zeros, or they could overwrite what a program's own transfer
// puts there.
func (r *region) allocate() (err error) {
	d := r.dev
	if r.block, err = d.memory.forStream(d.trainer, r.size); err != nil {
		return err
	}
	r.place(r.block.ptr)
	err = d.write(context.Background(), r.ptr, r.size, func(chunk []byte, _ int) { clear(chunk) })
	r.block.busyUntil(d.trainer)
	if err = cmp.Or(err, d.driver.Await(d.uploads, r.block.idle)); err == nil {
		err = d.track(r)
	}
	if err != nil {
		r.free()
	}
	return err
}

func (r *region) free() {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, b := r.dev, r.block
	r.placed, r.block = false, nil
	if b == nil {
		return
	}
	d.untrack(r)
	d.fail(d.drain(context.Background(), d.downloads)) // A save may be reading it.
	b.busyUntil(d.trainer)
	b.putBack()
}

// track has Close free a region.
func (d *Device) track(r *region) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errClosed
	}
	d.allocated[r] = struct{}{}
	return nil
}

func (d *Device) untrack(r *region) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.allocated, r)
}
