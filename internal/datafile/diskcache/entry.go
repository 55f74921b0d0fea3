package diskcache

import (
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// An entry's file is a row of pages, each followed by its checksum, so a small read verifies little
// more than it returns. The last page is shorter than the others, and may be empty. A checksum also
// covers the entry's name, version and size, and the page's number.
const (
	pageSize = 4 << 10
	sumSize  = 8
	stride   = pageSize + sumSize
	// chunkPages is how many pages one system call moves.
	chunkPages = 64
)

func storedSize(size int64) int64 { return size + (size/pageSize+1)*sumSize }

var chunks = sync.Pool{New: func() any { return new([chunkPages * stride]byte) }}

// An Entry is the place for one result. It holds one version at a time.
type Entry struct {
	cache *Cache
	kind  Kind
	path  string
	seed  uint64
}

// Entry returns the entry with a name. Only a hash of the name reaches the disk.
func (c *Cache) Entry(kind Kind, name string, version uint64) *Entry {
	hash := xxh3.HashString128(name).Bytes()
	const sep = string(filepath.Separator)
	return &Entry{c, kind, c.dir + sep + string(kind) + sep + hex.EncodeToString(hash[:]), xxh3.HashStringSeed(name, version)}
}

func (e *Entry) checksum(page []byte, number, size int64) uint64 {
	var place [16]byte
	binary.LittleEndian.PutUint64(place[:], uint64(number))
	binary.LittleEndian.PutUint64(place[8:], uint64(size))
	return xxh3.Hash(page) ^ xxh3.HashSeed(place[:], e.seed)
}

// ReadAt fills p from an offset of the content, which has size bytes in all. It reports false, and may
// have written to p, unless those bytes are there and intact.
func (e *Entry) ReadAt(p []byte, offset, size int64) bool {
	return e.openAndRead(p, offset, int64(len(p)), size)
}

// Intact reports whether the entry has all of a content of that size.
func (e *Entry) Intact(size int64) bool { return e.openAndRead(nil, 0, size, size) }

func (e *Entry) openAndRead(p []byte, offset, n, size int64) bool {
	fd, stored, ok := e.open()
	if !ok {
		return false
	}
	defer unix.Close(fd)
	return stored == storedSize(size) && e.read(fd, p, offset, n, size)
}

// Load returns the whole content, or nil unless it is there and intact.
func (e *Entry) Load() []byte {
	fd, stored, ok := e.open()
	if !ok {
		return nil
	}
	defer unix.Close(fd)
	size := stored - (stored/stride+1)*sumSize
	if size < 0 || storedSize(size) != stored {
		return nil
	}
	content := make([]byte, size)
	if !e.read(fd, content, 0, size, size) {
		return nil
	}
	return content
}

// open opens the file and marks it as used. It does without package os, which makes several more
// system calls, since each sample may come this way.
func (e *Entry) open() (fd int, stored int64, ok bool) {
	if !e.cache.readable() {
		return 0, 0, false
	}
	fd, err := unix.Open(e.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return 0, 0, false
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return fd, 0, true
	}
	if now := time.Now(); now.Sub(time.Unix(stat.Mtim.Unix())) > time.Minute {
		_ = os.Chtimes(e.path, now, now) // A read-only cache evicts nothing.
	}
	return fd, stat.Size, true
}

// read verifies n bytes, and copies as many as fit into p.
func (e *Entry) read(fd int, p []byte, offset, n, size int64) bool {
	chunk := chunks.Get().(*[chunkPages * stride]byte)
	defer chunks.Put(chunk)
	number, skip := offset/pageSize, offset%pageSize
	last := max(offset, offset+n-1) / pageSize
	for number <= last {
		pages := chunk[:min(min(last+1-number, chunkPages)*stride, storedSize(size)-number*stride)]
		if got, _ := unix.Pread(fd, pages, number*stride); got != len(pages) {
			return false
		}
		for len(pages) > 0 {
			end := min(len(pages), stride) - sumSize
			if binary.LittleEndian.Uint64(pages[end:]) != e.checksum(pages[:end], number, size) {
				return false
			}
			p = p[copy(p, pages[skip:end]):]
			pages, number, skip = pages[end+sumSize:], number+1, 0
		}
	}
	return true
}

func (e *Entry) write(w io.WriterAt, content []byte) error {
	chunk := chunks.Get().(*[chunkPages * stride]byte)
	defer chunks.Put(chunk)
	size := int64(len(content))
	for first := int64(0); first <= size/pageSize; first += chunkPages {
		pages := chunk[:0]
		for number := first; number < first+chunkPages && number <= size/pageSize; number++ {
			page := content[number*pageSize : min((number+1)*pageSize, size)]
			pages = binary.LittleEndian.AppendUint64(append(pages, page...), e.checksum(page, number, size))
		}
		if _, err := w.WriteAt(pages, first*stride); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the entry, if it can.
func (e *Entry) Remove() {
	if e.cache.readable() {
		_ = os.Remove(e.path)
	}
}
