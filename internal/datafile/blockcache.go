package datafile

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
)

// blockSize is the unit in which remote files are fetched and cached.
const blockSize = 4 << 20

// A blockCache keeps blocks of remote files in a local file that has no name. So
// it is never stale, and a kill leaves nothing behind.
//
// The blocks of all files are numbered consecutively, and block n has slot n modulo the number of slots.
// If the data fits, each block is fetched once. If not, a block is fetched only when it misses twice in
// a row, as in a sequential pass. Shuffled reads then fetch only the bytes that they need.
type blockCache struct {
	log    *slog.Logger
	size   int64 // of a block
	slots  []slot
	blocks atomic.Int64 // reserved so far

	dir    string
	create sync.Once
	file   *os.File
	broken atomic.Bool
}

type slot struct {
	mu sync.RWMutex
	// block is the block in the slot, and missed the last one that was not found there. Both count from
	// 1.
	block, missed int64
}

func newBlockCache(opts Options) *blockCache {
	// Small caches have small blocks, and huge ones stay within 2^20 slots.
	size := max(min(blockSize, opts.CacheBytes/64), opts.CacheBytes>>20, 1)
	return &blockCache{log: opts.Logger, size: size, slots: make([]slot, opts.CacheBytes/size), dir: opts.CacheDir}
}

// reserve returns the number of the first block of a file.
func (c *blockCache) reserve(size int64) int64 {
	n := (size + c.size - 1) / c.size
	return c.blocks.Add(n) - n + 1
}

func (c *blockCache) fill(ctx context.Context, f *File, p []byte, offset int64) error {
	c.create.Do(func() { c.check(c.createFile()) })
	for len(p) > 0 {
		if c.broken.Load() {
			return f.readUncached(ctx, p, offset)
		}
		n := min(int64(len(p)), c.size-offset%c.size)
		if err := c.fillFromBlock(ctx, f, p[:n], offset); err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

func (c *blockCache) fillFromBlock(ctx context.Context, f *File, p []byte, offset int64) error {
	block, within := f.firstBlock+offset/c.size, offset%c.size
	i := (block - 1) % int64(len(c.slots))
	s := &c.slots[i]
	cached := func() bool {
		if s.block != block {
			return false
		}
		_, err := c.file.ReadAt(p, i*c.size+within)
		return c.check(err)
	}
	s.mu.RLock()
	done := cached()
	s.mu.RUnlock()
	if done {
		return nil
	}

	s.mu.Lock()
	if s.block != block && s.missed != block && c.blocks.Load() > int64(len(c.slots)) {
		s.missed = block
		s.mu.Unlock()
		return f.readUncached(ctx, p, offset)
	}
	defer s.mu.Unlock()
	if cached() {
		return nil
	}
	data, err := f.Peek(ctx, offset-within, int(c.size))
	if err != nil {
		return err
	}
	copy(p, data[within:])
	s.block = 0
	if _, err := c.file.WriteAt(data, i*c.size); c.check(err) {
		s.block = block
	}
	return nil
}

func (c *blockCache) createFile() (err error) {
	if c.dir != "" {
		if err := os.MkdirAll(c.dir, 0o777); err != nil {
			return err
		}
	}
	if c.file, err = os.CreateTemp(c.dir, ".blocks-"); err != nil {
		return err
	}
	return os.Remove(c.file.Name())
}

// check reports whether err is nil. A fault of the local disk turns the cache off.
func (c *blockCache) check(err error) (ok bool) {
	if err != nil && !c.broken.Swap(true) && !errors.Is(err, os.ErrClosed) {
		c.log.Warn("cannot cache remote data, so each read is a request: set CacheDir", "error", err)
	}
	return err == nil
}

func (c *blockCache) close() {
	c.broken.Store(true)
	c.create.Do(func() {})
	if c.file != nil {
		_ = c.file.Close()
	}
}
