package datafile

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Memo is an LRU cache of decoded blocks. It stays within Options.MemoryBytes, except that it always
// keeps the newest block. It is safe for concurrent use.
type Memo[K comparable, V any] struct {
	group *Group
	// loading holds the blocks that are being loaded within MemoryBytes too, by the size of the largest so far.
	loading *semaphore.Weighted
	largest atomic.Int64

	mu      sync.Mutex
	entries map[K]*memoEntry[K, V]
	recent  list.List // of the entries that are loaded, the latest first
	size    int64
	// dropped is the size of all evicted blocks, and droppedSamples the samples read from them.
	dropped, droppedSamples int64
	warned                  bool
}

type memoEntry[K comparable, V any] struct {
	key     K
	loaded  chan struct{}
	element *list.Element // nil if the load failed
	value   V
	// err is for those who have waited. If it is nil after a failure, which was the caller's own, they try again.
	err     error
	size    int64
	samples int
}

// NewMemo returns an empty memo.
func NewMemo[K comparable, V any](g *Group) *Memo[K, V] {
	return &Memo[K, V]{group: g, loading: semaphore.NewWeighted(g.MemoryBytes), entries: make(map[K]*memoEntry[K, V])}
}

// Get returns the block with a key. Unless the block is cached or being loaded, Get calls load, which
// also returns the size in bytes. samples is how many the caller will read from the block, so that Get
// can warn of an order that wastes most of the decoding.
func (m *Memo[K, V]) Get(ctx context.Context, key K, samples int, load func() (V, int64, error)) (v V, err error) {
	for {
		m.mu.Lock()
		e, ok := m.entries[key]
		if !ok {
			e = &memoEntry[K, V]{key: key, loaded: make(chan struct{})}
			m.entries[key] = e
		} else if e.element != nil {
			m.recent.MoveToFront(e.element)
		}
		e.samples += samples
		m.mu.Unlock()
		if !ok {
			return m.load(ctx, e, load)
		}
		select {
		case <-ctx.Done():
			return v, ctx.Err()
		case <-e.loaded:
		}
		if e.element != nil || e.err != nil {
			return e.value, e.err
		}
	}
}

func (m *Memo[K, V]) load(ctx context.Context, e *memoEntry[K, V], load func() (V, int64, error)) (v V, err error) {
	ok := false
	defer func() { // also on a panic
		m.mu.Lock()
		defer m.mu.Unlock()
		defer close(e.loaded)
		if !ok {
			delete(m.entries, e.key)
			return
		}
		e.element, m.size = m.recent.PushFront(e), m.size+e.size
		m.largest.Store(max(m.largest.Load(), e.size))
		m.trim()
	}()
	room := min(cmp.Or(m.largest.Load(), m.group.MemoryBytes/2), m.group.MemoryBytes)
	if err := m.loading.Acquire(ctx, room); err != nil {
		return v, err
	}
	defer m.loading.Release(room)
	e.value, e.size, err = load()
	ok = err == nil
	if ctx.Err() == nil {
		e.err = err
	}
	return e.value, err
}

func (m *Memo[K, V]) trim() {
	for m.size > m.group.MemoryBytes && m.recent.Len() > 1 {
		e, _ := m.recent.Remove(m.recent.Back()).(*memoEntry[K, V])
		delete(m.entries, e.key)
		m.size -= e.size
		m.dropped, m.droppedSamples = m.dropped+e.size, m.droppedSamples+int64(e.samples)
	}
	if m.dropped > 8*m.group.MemoryBytes && m.dropped > max(m.droppedSamples, 32)*(256<<10) && !m.warned {
		m.warned = true
		m.group.Logger.Warn("each sample costs the decoding of more than 256 KiB: unless samples are that large, use ShuffleBlocks in place of Shuffle, or raise MemoryBytes")
	}
}
