package diskcache

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The ledger is a file with the bytes that the entries take. A writer locks it, adds its entry and gives
// the entry's file its full size, all before it writes. So a kill leaves the ledger too high at worst,
// and it is counted anew whenever it says that the cache is full.
const ledgerName = "usage"

const (
	defaultLimit = 16 << 30
	// minCost keeps small entries from using up the inodes, of which ext4 has one for each 16 KiB.
	minCost = 16 << 10
	// ledgerPatience is enough for another process to count a large cache.
	ledgerPatience = 30 * time.Second
)

var errTooLarge = errors.New("the cache is too small")

// Cost returns how much of the limit an entry with size bytes of content takes.
func Cost(size int64) int64 { return fileCost(storedSize(size)) }

func fileCost(stored int64) int64 { return max((stored+pageSize-1)/pageSize*pageSize, minCost) }

// Room returns how much the cache can hold for good.
func (c *Cache) Room() int64 {
	ledger, _ := os.ReadFile(filepath.Join(c.dir, ledgerName))
	used, _ := decodeLedger(ledger)
	return afterEviction(c.limitAt(used))
}

// afterEviction leaves a tenth free, so that the entries are seldom counted.
func afterEviction(limit int64) int64 { return limit - limit/10 }

// limitAt returns the cap. The default leaves most of a small disk to others, such as checkpoints.
func (c *Cache) limitAt(used int64) int64 {
	if c.limit > 0 {
		return c.limit
	}
	for dir := c.dir; ; dir = filepath.Dir(dir) {
		var disk unix.Statfs_t
		if unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 {
			free := min(float64(disk.Bavail)*float64(disk.Bsize), 4*defaultLimit)
			return min(defaultLimit, (int64(free)+used)/4)
		}
		if dir == filepath.Dir(dir) {
			return defaultLimit
		}
	}
}

func encodeLedger(used int64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(used)), ^uint64(used))
}

func decodeLedger(data []byte) (used int64, ok bool) {
	if len(data) != 16 || binary.LittleEndian.Uint64(data) != ^binary.LittleEndian.Uint64(data[8:]) {
		return 0, false
	}
	return int64(binary.LittleEndian.Uint64(data)), true
}

// allocate makes room for an entry's file, and gives it its size.
func (c *Cache) allocate(ctx context.Context, f *os.File, stored int64) error {
	ledger, err := os.OpenFile(filepath.Join(c.dir, ledgerName), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer ledger.Close()
	if !lock(ctx, ledger, ledgerPatience) {
		return fmt.Errorf("another process keeps %s locked", ledger.Name())
	}
	var data [16]byte
	n, _ := ledger.ReadAt(data[:], 0)
	used, known := decodeLedger(data[:n])
	limit, cost := c.limitAt(used), fileCost(stored)
	if !known || used+cost > limit {
		if used, limit, err = c.evict(f.Name(), cost); err != nil {
			return err
		}
	}
	if cost > limit {
		return fmt.Errorf("%w: an entry takes %d bytes, and the limit is %d", errTooLarge, cost, limit)
	}
	if _, err := ledger.WriteAt(encodeLedger(used+cost), 0); err != nil {
		return err
	}
	return f.Truncate(stored)
}

type storedEntry struct {
	path string
	cost int64
	used time.Time
}

// evict counts the entries other than the one at a path, and removes the least recently used if that one
// would not fit beside them. Indexes go only as far as they take more than half of the cache.
func (c *Cache) evict(path string, cost int64) (used, limit int64, err error) {
	blocks, blockBytes, err := c.list(Blocks, path)
	if err != nil {
		return 0, 0, err
	}
	indexes, indexBytes, err := c.list(Indexes, path)
	if err != nil {
		return 0, 0, err
	}
	limit = c.limitAt(blockBytes + indexBytes)
	target := afterEviction(limit) - cost
	for cost <= limit && blockBytes+indexBytes > max(target, 0) {
		var oldest storedEntry
		if len(blocks) == 0 || indexBytes > limit/2 {
			oldest, indexes = indexes[0], indexes[1:]
			indexBytes -= oldest.cost
			if oldest.used.After(c.began) {
				c.warn(fmt.Errorf("%w: the indexes in use do not fit in %d bytes", errTooLarge, limit))
			}
		} else {
			oldest, blocks = blocks[0], blocks[1:]
			blockBytes -= oldest.cost
		}
		if err := os.Remove(oldest.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, 0, err
		}
	}
	return blockBytes + indexBytes, limit, nil
}

// list returns the entries of a kind, the least recently used first, and their cost.
func (c *Cache) list(kind Kind, except string) (entries []storedEntry, cost int64, err error) {
	dir := filepath.Join(c.dir, string(kind))
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		// NFS gives a hidden name to a file that was removed while it is open.
		if info, err := file.Info(); err == nil && info.Mode().IsRegular() && path != except && file.Name()[0] != '.' {
			entries = append(entries, storedEntry{path, fileCost(info.Size()), info.ModTime()})
			cost += fileCost(info.Size())
		}
	}
	slices.SortFunc(entries, func(a, b storedEntry) int { return a.used.Compare(b.used) })
	return entries, cost, nil
}
