package datafile

import (
	"context"
	"slices"
	"sync"

	"github.com/cairn/cairn/internal/datafile/diskcache"
	"github.com/cairn/cairn/internal/guard"
)

const (
	// maxAhead is how many blocks are fetched ahead of a reader. Twelve hide 30 ms at 600 MB/s.
	maxAhead = 12
	// denseBytes of a block have to be read before the rest is taken to be wanted too.
	denseBytes = 256 << 10
	// aheadShare is the part of a small cache that one reader's blocks may take.
	aheadShare = 16
	// slowFill is the size of data from which the cache is filled one block at a time. Each block takes
	// bandwidth from the samples that are waited for, and the less data there is, the sooner it pays that back.
	slowFill = 8 << 30
)

// A visit is what is known of the recent reads of a block.
type visit struct {
	block int64
	bytes int64
	// run is 0 until the block is read densely, and then counts such blocks in a row up to this one.
	run int64
	// ahead counts the blocks after this one that have been asked for.
	ahead   int64
	fetched bool
}

// A flight is a block on its way into the cache.
type flight struct {
	done  chan struct{}
	err   error
	fills bool // it counts in folderUse.filling
}

func (c *blockCache) blockAt(f *File, offset int64) int64 { return f.cached.firstBlock + offset/c.size }

// visit notes a read. It reports whether the block is read densely, and if that is news, starts
// to fetch the blocks that follow. The longer a reader has gone in order, the more.
func (c *blockCache) visit(f *File, s span, sequential bool) (dense bool) {
	block := c.blockAt(f, s.start)
	c.mu.Lock()
	defer c.mu.Unlock()
	v := &c.visits[block%int64(len(c.visits))]
	if v.block != block {
		*v = visit{block: block}
	}
	again := v.bytes > 0
	v.bytes += int64(len(s.p))
	if v.run > 0 || !sequential && v.bytes < s.size && (!again || v.bytes < min(denseBytes, s.size/2)) {
		return v.run > 0
	}

	v.run = 1
	if before := c.visits[(block-1)%int64(len(c.visits))]; s.start == 0 {
		v.run += c.runAtEnd // The next file goes on at the pace of the last.
	} else if before.block == block-1 {
		v.run, v.ahead = 1+before.run, max(before.ahead-1, 0)
	}
	if s.start+s.size == f.Size {
		c.runAtEnd = v.run - 1
	}
	ahead := 2 * (v.run - 1)
	if !sequential && !c.fits() {
		ahead /= 4 // What lies beyond the reader's block of samples would be fetched in vain.
	}
	for ; v.ahead < min(ahead, maxAhead, c.room/c.size/aheadShare); v.ahead++ {
		if start := s.start + (v.ahead+1)*c.size; start < f.Size && c.disk.Writable() {
			c.launch(f, start)
		}
	}
	return true
}

// launch returns the flight of a block, which it starts if there is none. The caller holds the lock.
func (c *blockCache) launch(f *File, start int64) *flight {
	block := c.blockAt(f, start)
	if fl := c.flights[block]; fl != nil {
		return fl
	}
	fl := &flight{done: make(chan struct{}), err: ErrClosed}
	land := func() {
		delete(c.flights, block)
		close(fl.done)
		if fl.fills {
			c.filling.Add(-1)
		}
	}
	c.flights[block] = fl
	if !f.group.inBackground(func() {
		fl.err = c.store(f.group.ctx, f, start, min(c.size, f.Size-start))
		c.mu.Lock()
		defer c.mu.Unlock()
		land()
	}) {
		land()
	}
	return fl
}

// flightFor returns the flight that a read which has missed is to wait for, or nil if it is to fetch its own
// bytes. Such reads fill a cache that has room in the background.
func (c *blockCache) flightFor(f *File, s span, dense bool) *flight {
	block := c.blockAt(f, s.start)
	c.mu.Lock()
	defer c.mu.Unlock()
	fits, fillers := c.fits(), min(max(slowFill/max(c.allCost.Load(), 1), 1), maxAhead)
	switch {
	case diskcache.Cost(s.size) > c.room || !c.disk.Writable():
	case dense, fits && c.allCost.Load() <= maxInFlight:
		v := &c.visits[block%int64(len(c.visits))]
		if v.block == block && v.fetched && c.flights[block] == nil {
			*v = visit{} // The block has been evicted, and will be again. It has to earn the fetch after this one.
		}
		v.fetched = v.block == block
		return c.launch(f, s.start)
	case fits && c.flights[block] == nil && max(int64(len(c.flights)), c.filling.Load()) < fillers:
		if fl := c.launch(f, s.start); !guard.IsClosed(fl.done) {
			fl.fills = true
			c.filling.Add(1)
		}
	}
	return nil
}

var blockBuffers = sync.Pool{New: func() any { return new([maxBlockSize]byte) }}

// store fills the entry of an extent, unless it is there or another process fills it first.
func (c *blockCache) store(ctx context.Context, f *File, start, size int64) error {
	entry := c.extent(f, start, size)
	claim := entry.Claim(ctx, fetchPatience)
	defer claim.Release()
	if !claim.Stores() || entry.Intact(size) {
		return nil
	}
	leave, err := f.group.gate.enter(ctx, size)
	if err != nil {
		return ErrClosed
	}
	defer leave()
	if c.buffers.Acquire(ctx, 1) != nil {
		return ErrClosed
	}
	defer c.buffers.Release(1)
	buffer := blockBuffers.Get().(*[maxBlockSize]byte)
	defer blockBuffers.Put(buffer)
	content := slices.Grow(buffer[:0], int(size))[:size]
	f.cached.stored.Store(true)
	if err := f.read(content, start); err != nil {
		return err
	}
	c.fetched.Add(diskcache.Cost(size))
	claim.Store(ctx, content)
	return nil
}
