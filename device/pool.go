package device

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// blockUnit is what the size of a block is a multiple of.
const blockUnit = 256

// A block is an allocation of the device's memory, or of pinned memory.
type block struct {
	pool *pool
	size int
	ptr  Ptr
	host []byte
	// idle happens when the work that was queued on the block has ended.
	idle Event
}

// A pool reuses blocks, since allocating and freeing them stalls a device.
//
// It grows only when no cached block fits, and first trims the cache to the most
// that was ever in use. So it holds about twice its peak at worst, whatever sizes are
// asked for. It never waits for a block to be put back.
type pool struct {
	dev    *Device
	pinned bool
	limit  int64

	// resizing is held while blocks are allocated or freed, which can be slow.
	resizing sync.Mutex

	mu     sync.Mutex
	cached []*block // the oldest first
	held   Usage
	peak   int64
	closed bool
}

func (p *pool) usage() Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held
}

// forStream returns a block that work queued on s from now on may use.
func (p *pool) forStream(s Stream, size int) (*block, error) {
	b, err := p.get(size)
	if err != nil {
		return nil, err
	}
	if err := p.dev.driver.Await(s, b.idle); err != nil {
		b.putBack()
		return nil, err
	}
	return b, nil
}

// forHost returns a block that the host may use now.
func (p *pool) forHost(ctx context.Context, size int) (*block, error) {
	b, err := p.get(size)
	if err == nil {
		err = p.dev.wait(ctx, b.idle, b.putBack)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// get returns a block on which work may still be queued.
func (p *pool) get(size int) (*block, error) {
	size = (max(size, 1) + blockUnit - 1) / blockUnit * blockUnit
	if b := p.reuse(size); b != nil {
		return b, nil
	}
	p.resizing.Lock()
	defer p.resizing.Unlock()
	if b := p.reuse(size); b != nil { // It was put back during the wait.
		return b, nil
	}
	over := func() bool { return p.limit > 0 && p.held.InUse+p.held.Cached+int64(size) > p.limit }
	p.trim(func() bool { return over() || p.held.Cached > p.peak })

	b, err := p.grow(size)
	if errors.Is(err, ErrOutOfMemory) && p.usage().Cached > 0 {
		if b := p.reuse(size); b != nil {
			return b, nil
		}
		p.trim(always)
		b, err = p.grow(size)
	}
	if errors.Is(err, ErrOutOfMemory) {
		err = fmt.Errorf("allocating %d bytes of %s, with %d in use (release batches, or prefetch fewer): %w", size, p, p.usage().InUse, err)
	}
	return b, err
}

func (p *pool) String() string {
	if p.pinned {
		return "pinned memory"
	}
	return "device memory"
}

// reuse takes the smallest cached block that fits, unless half of it would be wasted.
func (p *pool) reuse(size int) *block {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := -1
	for i, b := range p.cached {
		if b.size >= size && b.size/2 < size && (best < 0 || b.size < p.cached[best].size) {
			best = i
		}
	}
	if best < 0 {
		return nil
	}
	b := p.cached[best]
	p.cached = slices.Delete(p.cached, best, best+1)
	p.held.Cached -= int64(b.size)
	p.count(b)
	return b
}

func (p *pool) count(b *block) {
	p.held.InUse += int64(b.size)
	p.peak = max(p.peak, p.held.InUse)
}

func (p *pool) grow(size int) (b *block, err error) {
	if held := p.usage(); p.limit > 0 && held.InUse+held.Cached+int64(size) > p.limit {
		return nil, fmt.Errorf("%w: the options allow %d", ErrOutOfMemory, p.limit)
	}
	driver := p.dev.driver
	b = &block{pool: p, size: size}
	if b.idle, err = driver.NewEvent(); err != nil {
		return nil, err
	}
	if p.pinned {
		b.host, err = driver.AllocPinned(size)
	} else {
		b.ptr, err = driver.Alloc(size)
	}
	if err != nil {
		p.dev.destroy(b.idle)
		return nil, err
	}
	p.dev.addRef()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count(b)
	return b, nil
}

func always() bool { return true }

// trim frees cached blocks, the oldest first, while more returns true. more is called under
// mu. The caller holds resizing.
func (p *pool) trim(more func() bool) {
	for {
		p.mu.Lock()
		if len(p.cached) == 0 || !more() {
			p.mu.Unlock()
			return
		}
		b := p.cached[0]
		p.cached = slices.Delete(p.cached, 0, 1)
		p.held.Cached -= int64(b.size)
		p.mu.Unlock()
		b.free()
	}
}

func (p *pool) release() {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	p.trim(always)
}

// close frees the cache, and has blocks freed when they are put back.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.release()
}

// busyUntil notes that the work queued on s so far uses the block. That work must include, or
// wait for, the work that was noted before.
func (b *block) busyUntil(s Stream) {
	d := b.pool.dev
	d.fail(d.driver.Record(s, b.idle))
}

// putBack ends the caller's use of a block.
func (b *block) putBack() {
	p := b.pool
	p.mu.Lock()
	p.held.InUse -= int64(b.size)
	closed := p.closed
	if !closed {
		p.cached = append(p.cached, b)
		p.held.Cached += int64(b.size)
	}
	p.mu.Unlock()
	if closed {
		b.free()
	}
}

func (b *block) free() {
	d := b.pool.dev
	d.fail(d.driver.Wait(b.idle))
	if b.pool.pinned {
		d.fail(d.driver.FreePinned(b.host))
	} else {
		d.fail(d.driver.Free(b.ptr))
	}
	d.destroy(b.idle)
	d.unref()
}
