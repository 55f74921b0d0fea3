package bucket

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A partPool bounds and recycles the memory of a back end's uploads.
//
// Only parts that are being sent count against the bound, and they always finish. If the parts being
// filled counted too, callbacks that wait for each other could deadlock.
type partPool struct {
	size    int64 // of a part that has not grown
	budget  int64
	sending *semaphore.Weighted

	mu      sync.Mutex
	writers int
	free    [][]byte
}

func newPartPool(parts Parts) *partPool {
	budget := parts.Size * int64(parts.Parallel)
	return &partPool{size: parts.Size, budget: budget, sending: semaphore.NewWeighted(budget)}
}

// admit waits until a part of that size may be sent.
func (p *partPool) admit(ctx context.Context, size int64) (done func(), err error) {
	size = min(size, p.budget)
	if err := p.sending.Acquire(ctx, size); err != nil {
		return nil, err
	}
	return func() { p.sending.Release(size) }, nil
}

func (p *partPool) enter() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writers++
}

// leave frees the buffers when the last writer is done, so that none are held between checkpoints.
func (p *partPool) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writers--
	if p.writers == 0 {
		p.free = nil
	}
}

// get returns an empty buffer with room for size bytes.
func (p *partPool) get(size int64) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.free) - 1
	if size != p.size || last < 0 {
		return make([]byte, 0, size)
	}
	buf := p.free[last]
	p.free = p.free[:last]
	return buf
}

func (p *partPool) put(buf []byte) {
	if int64(cap(buf)) != p.size {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, buf[:0])
}
