package datafile

import (
	"context"
	"crypto/rand"
	"fmt"
	"math/bits"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/semaphore"

	"github.com/cairn/cairn/internal/datafile/diskcache"
)

const (
	// Remote files are fetched and cached in blocks of maxBlockSize, unless the cache is small.
	minBlockSize, maxBlockSize = 16 << 10, 4 << 20
	// startSize is how much of a file's start is read from the store without a look at the cache. Stores
	// fetch it as they open the file.
	startSize = 64 << 10
	// fetchPatience is how long a process waits for a block that another is fetching.
	fetchPatience = 2 * time.Minute
)

// A blockCache reads a group's remote files through the machine's cache.
//
// A block is fetched whole if it is read densely, or if all the data is small. Shuffled reads fetch only
// the bytes that they need, since a block takes as long as hundreds of samples. blockcache_fetch.go has the rules.
type blockCache struct {
	disk *diskcache.Cache
	room int64
	size int64 // of a block
	// nonce stands for the version of files that have none, whose blocks no other group may use.
	nonce string

	// blocks and cost are those of the group's files. The blocks of all files are numbered consecutively.
	blocks, cost atomic.Int64
	*folderUse
	fetched atomic.Int64 // the cost of all that was fetched for the cache

	mu sync.Mutex
	// visits holds the blocks that were read of late, each at its number modulo the length.
	visits [256]visit
	// runAtEnd is the run that had led to the end of a file, when that last happened.
	runAtEnd int64
	flights  map[int64]*flight
}

// A folderUse is shared by the groups in this process that use the same folder, such as the parts of a mix.
type folderUse struct {
	allCost atomic.Int64 // of those that are open
	// buffers bounds the blocks in memory, and filling counts those on their way that nobody waits for.
	buffers *semaphore.Weighted
	filling atomic.Int64
}

var usesByFolder sync.Map // of *folderUse

func newBlockCache(disk *diskcache.Cache) *blockCache {
	use, _ := usesByFolder.LoadOrStore(disk.Dir(), &folderUse{buffers: semaphore.NewWeighted(2 * maxInFlight / maxBlockSize)})
	room := disk.Room()
	// A power of two makes processes agree on it although the room varies.
	size := min(max(int64(1)<<bits.Len64(uint64(room/64)), minBlockSize), maxBlockSize)
	return &blockCache{disk: disk, room: room, size: size, nonce: rand.Text(), flights: make(map[int64]*flight), folderUse: use.(*folderUse)}
}

// A cachedFile is what the blockCache knows of a file.
type cachedFile struct {
	// key starts the names of the file's entries, and changes with its content.
	key        string
	firstBlock int64
	// unversioned is set if the entries are useless once the group is closed, and stored if there are any.
	unversioned bool
	stored      atomic.Bool
}

// admit is called once for each file, when its stamp is known.
func (c *blockCache) admit(f *File, s stamp) {
	n := (f.Size + c.size - 1) / c.size
	cost := f.Size/c.size*diskcache.Cost(c.size) + diskcache.Cost(f.Size%c.size)
	c.cost.Add(cost)
	c.allCost.Add(cost)
	f.cached.firstBlock, f.cached.unversioned = c.blocks.Add(n)-n+1, s.version == ""
	if f.cached.unversioned {
		s.version = c.nonce
	}
	f.cached.key = fmt.Sprintf("%q %d %q ", f.group.location(f.Path), f.Size, s.version)
}

// bindToStart adds the first bytes of a file to its key. They cost no request, and tell apart the files
// of stores whose names and versions are less unique than they should be.
func (c *blockCache) bindToStart(ctx context.Context, f *File) error {
	if f.cached.unversioned {
		return nil
	}
	start, err := f.Peek(ctx, 0, 4<<10)
	f.cached.key += fmt.Sprintf("%x ", xxh3.Hash(start))
	return err
}

// fits reports whether blocks are likely to stay until they are used again. Other jobs may take the
// room, which shows in blocks that have to be fetched again.
func (c *blockCache) fits() bool {
	return c.allCost.Load() <= c.room && c.fetched.Load() < 3*c.cost.Load()
}

// A span is the part of a read that lies in one block.
type span struct {
	p []byte
	// start and size are those of the block, and within is the offset of p in it.
	start, size, within int64
}

// eachSpan cuts a read at the ends of blocks, and stops when use reports false.
func (c *blockCache) eachSpan(f *File, p []byte, offset int64, use func(span) bool) bool {
	for len(p) > 0 {
		within := offset % c.size
		n := min(int64(len(p)), c.size-within)
		if !use(span{p[:n], offset - within, min(c.size, f.Size-offset+within), within}) {
			return false
		}
		p, offset = p[n:], offset+n
	}
	return true
}

func (c *blockCache) extent(f *File, start, size int64) *diskcache.Entry {
	return c.disk.Entry(diskcache.Blocks, f.cached.key+strconv.FormatInt(start, 10)+"+"+strconv.FormatInt(size, 10), 0)
}

// fill reads through the cache. A sequential reader will want the rest of each block too.
func (c *blockCache) fill(ctx context.Context, f *File, p []byte, offset int64, sequential bool) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.eachSpan(f, p, offset, func(s span) bool {
		entry, dense := c.extent(f, s.start, s.size), c.visit(f, s, sequential)
		if entry.ReadAt(s.p, s.within, s.size) {
			return true
		}
		if fl := c.flightFor(f, s, dense); fl != nil {
			select {
			case <-fl.done:
				err = fl.err
			case <-ctx.Done():
				err = ctx.Err()
			}
			if err != nil || entry.ReadAt(s.p, s.within, s.size) {
				return err == nil
			}
		}
		err = f.readUncached(ctx, s.p, s.start+s.within)
		return err == nil
	})
	return err
}

// peek reads metadata, such as a footer, which gets an entry of its own in place of its whole block.
func (c *blockCache) peek(ctx context.Context, f *File, p []byte, offset int64) error {
	size := int64(len(p))
	if offset+size <= startSize || size == 0 || f.cached.unversioned {
		return f.readUncached(ctx, p, offset)
	}
	entry := c.extent(f, offset, size)
	if entry.ReadAt(p, 0, size) || c.eachSpan(f, p, offset, func(s span) bool { return c.extent(f, s.start, s.size).ReadAt(s.p, s.within, s.size) }) {
		return nil
	}
	if diskcache.Cost(size) <= c.room {
		err := f.group.interruptibly(ctx, func() error { return c.store(f.group.ctx, f, offset, size) })
		if err != nil || entry.ReadAt(p, 0, size) {
			return err
		}
	}
	return f.readUncached(ctx, p, offset)
}

// close removes the blocks that nobody else can use.
func (c *blockCache) close(files []*File) {
	c.allCost.Add(-c.cost.Swap(0))
	for _, f := range files {
		for start := int64(0); f.cached.unversioned && f.cached.stored.Load() && start < f.Size; start += c.size {
			c.extent(f, start, min(c.size, f.Size-start)).Remove()
		}
	}
}
