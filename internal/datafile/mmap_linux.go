package datafile

import (
	"errors"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/simd"
)

const (
	// maxMappedRead is the size from which a system call costs little beside its copy.
	maxMappedRead = 32 << 10
	// A file counts as cached after so many reads in a row that needed no disk.
	mapAfter = 256
	// From then on, one read in so many checks that it still is.
	checkEvery = 256
	// maxMapped bounds the bytes that the process maps, and so its page tables, to 32 MiB.
	maxMapped = 16 << 30
)

var mappedBytes atomic.Int64

// A localFile serves small reads from a memory map while the file is in the page
// cache, which saves most of their time. Otherwise it makes system calls: a
// goroutine that waits for the disk in a page fault holds up the collector, and
// keeps other workers from reading in the meantime.
type localFile struct {
	file *os.File
	fd   int
	stamp

	// cachedReads counts the checks in a row that found their bytes in the page cache.
	cachedReads atomic.Int64
	// unmappable is set once the map has failed, or the file system cannot say what is cached.
	unmappable atomic.Bool
	mapOnce    sync.Once
	data       []byte
	// address is where the owner reads the address of data, without a lock.
	address *atomic.Uintptr
}

func newLocalFile(file *os.File, s stamp) *localFile {
	return &localFile{file: file, fd: int(file.Fd()), stamp: s}
}

func (f *localFile) ReadAt(p []byte, offset int64) (int, error) {
	offsets, size := []int64{offset}, int64(len(p))
	if f.view(offsets, size, func(_ int, raw []byte) { copy(p, raw) }) {
		return len(p), nil
	}
	if f.mappable(offsets, size) && f.readCached(p, offset) {
		return len(p), nil
	}
	return f.file.ReadAt(p, offset)
}

// view implements [File.View].
func (f *localFile) view(offsets []int64, size int64, use func(int, []byte)) bool {
	if !f.mappable(offsets, size) || f.cachedReads.Load() < mapAfter {
		return false
	}
	// Each part has a chance of 1 in checkEvery that its last byte is checked.
	if i := rand.N(checkEvery); i < len(offsets) && !f.readCached(make([]byte, 1), offsets[i]+size-1) {
		return false
	}
	f.mapOnce.Do(f.mapAll)
	if f.data == nil || !f.readMapped(offsets, size, use) {
		f.unmappable.Store(true)
		return false
	}
	return true
}

// mappable reports whether the parts are small enough, and clear of the file's last page.
func (f *localFile) mappable(offsets []int64, size int64) bool {
	// A file that is truncated within a page shows zeros in the rest of that page. readMapped detects
	// this by touching the last page, which faults. A cut within the last page would not.
	lastPage := (f.size - 1) &^ int64(os.Getpagesize()-1)
	return 0 < size && size <= maxMappedRead && slices.Min(offsets) >= 0 && slices.Max(offsets) <= lastPage-size && !f.unmappable.Load()
}

// readCached fills p if its bytes are in the page cache, and updates cachedReads.
func (f *localFile) readCached(p []byte, offset int64) bool {
	switch n, err := unix.Preadv2(f.fd, [][]byte{p}, offset, unix.RWF_NOWAIT); {
	case n == len(p):
		f.cachedReads.Add(1)
		return true
	case err != nil && !errors.Is(err, unix.EAGAIN):
		f.unmappable.Store(true) // as on NFS
	}
	f.cachedReads.Store(0)
	return false
}

func (f *localFile) mapAll() {
	if mappedBytes.Add(f.size) <= maxMapped {
		f.data, _ = unix.Mmap(f.fd, 0, int(f.size), unix.PROT_READ, unix.MAP_SHARED)
	}
	if f.data == nil {
		mappedBytes.Add(-f.size)
	}
	f.address.Store(uintptr(unsafe.Pointer(unsafe.SliceData(f.data))))
}

// readMapped reports false if the file has shrunk or cannot be read.
func (f *localFile) readMapped(offsets []int64, size int64, use func(int, []byte)) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { ok = recover() == nil }()
	for i, offset := range offsets {
		if i+1 < len(offsets) {
			simd.Prefetch(f.address.Load()+uintptr(offsets[i+1]), int(size))
		}
		use(i, f.data[offset:offset+size])
	}
	touch(&f.data[len(f.data)-1])
	return true
}

//go:noinline
func touch(b *byte) byte { return *b }

// Close must not overlap with a read.
func (f *localFile) Close() (err error) {
	if f.data != nil {
		mappedBytes.Add(-f.size)
		f.address.Store(0)
		err, f.data = unix.Munmap(f.data), nil
	}
	return errors.Join(err, f.file.Close())
}
