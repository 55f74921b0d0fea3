package datafile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/simd"
	"github.com/cairn/cairn/storage"
)

// A File is a file of a group. It must not change, since it is closed and reopened whenever the process
// is short of descriptors. It is safe for concurrent use.
type File struct {
	// Name is for messages, and Path is within the group's store.
	Name, Path string
	Size       int64
	// Digest is a hash of the size and of a few pieces of the content.
	Digest uint64
	// Compression is set by the format, if the file is compressed as a whole.
	Compression Compression
	// Marker is set by a format whose records can be read from the middle of the file.
	Marker Marker

	group  *Group
	cached cachedFile // if the file is remote

	// mu is read-locked while the handle is in use.
	mu     sync.RWMutex
	handle storage.File // nil while the file is closed
	opened *stamp       // as the file was first seen

	// used is set by each read, and cleared by the group's handles.
	used atomic.Bool
	// unchecked is set by each read, and cleared by [Group.Unchanged].
	unchecked atomic.Bool
	// sum is the hash of all the content, or 0 until that is known.
	sum atomic.Uint64
	// mapped is the address of the file's memory map, while it has one.
	mapped atomic.Uintptr
}

func (f *File) stamp() stamp {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return *f.opened
}

// setStamp records how the file was first seen.
func (f *File) setStamp(s stamp) {
	f.Size, f.opened = s.size, &s
	if c := f.group.cache; c != nil {
		c.admit(f, s)
	}
}

// Fill reads len(p) bytes, which must lie within the file.
func (f *File) Fill(ctx context.Context, p []byte, offset int64) error {
	return f.fill(ctx, p, offset, false)
}

// fillInOrder is Fill for a reader that will want the bytes that follow too.
func (f *File) fillInOrder(ctx context.Context, p []byte, offset int64) error {
	return f.fill(ctx, p, offset, true)
}

func (f *File) fill(ctx context.Context, p []byte, offset int64, sequential bool) error {
	if offset < 0 || int64(len(p)) > f.Size-offset {
		return fmt.Errorf("%s is cut off: it has %d bytes, but %d are needed at offset %d", f.Name, f.Size, len(p), offset)
	}
	if c := f.group.cache; c != nil {
		return c.fill(ctx, f, p, offset, sequential)
	}
	return f.readUncached(ctx, p, offset)
}

// ReadAll returns the whole file.
func (f *File) ReadAll(ctx context.Context) ([]byte, error) {
	content := make([]byte, f.Size)
	if err := f.Fill(ctx, content, 0); err != nil {
		return nil, err
	}
	return content, f.checkNotLFSPointer(content)
}

// Prefetch starts to load a part of a mapped file into the processor's cache, so that the reads of a
// batch do not wait for memory one after another.
func (f *File) Prefetch(offset, size int64) {
	if base := f.mapped.Load(); base != 0 {
		// After ten cache lines the processor goes on by itself.
		simd.Prefetch(base+uintptr(offset), int(min(size, 640)))
	}
}

// View passes use the bytes at each offset, without a copy. They must be neither changed nor kept. View
// reports false if the file is not mapped or the read went wrong. The caller must then discard what use
// has seen, and call Fill for the bytes or the error.
func (f *File) View(offsets []int64, size int64, use func(i int, raw []byte)) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	local, ok := f.handle.(*localFile)
	if !ok {
		return false
	}
	f.markUsed()
	return local.view(offsets, size, use)
}

// markUsed loads before it stores, since a store would evict the flags from other cores' caches.
func (f *File) markUsed() {
	if !f.used.Load() {
		f.used.Store(true)
	}
	if !f.unchecked.Load() {
		f.unchecked.Store(true)
	}
}

// Peek returns up to n bytes from an offset. It is for headers, which are not
// worth fetching a whole block.
func (f *File) Peek(ctx context.Context, offset int64, n int) ([]byte, error) {
	p := make([]byte, max(min(int64(n), f.Size-offset), 0))
	return p, f.peek(ctx, p, offset)
}

func (f *File) peek(ctx context.Context, p []byte, offset int64) error {
	if c := f.group.cache; c != nil {
		return c.peek(ctx, f, p, offset)
	}
	return f.readUncached(ctx, p, offset)
}

// readUncached bypasses the cache of remote blocks.
func (f *File) readUncached(ctx context.Context, p []byte, offset int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if f.group.cache == nil {
		return f.read(p, offset)
	}
	leave, err := f.group.gate.enter(ctx, int64(len(p)))
	if err != nil {
		return err
	}
	// The read may go on after ctx has ended, so it has memory of its own and keeps its place at the gate.
	own, leave := make([]byte, len(p)), sync.OnceFunc(leave)
	err = f.group.interruptibly(ctx, func() error {
		defer leave()
		return f.read(own, offset)
	})
	if errors.Is(err, ErrClosed) {
		leave()
	}
	if err != nil {
		return err
	}
	copy(p, own)
	return nil
}

func (f *File) read(p []byte, offset int64) error {
	if err := f.openAndRead(p, offset); err != nil {
		return &ReadError{err}
	}
	return nil
}

func (f *File) openAndRead(p []byte, offset int64) error {
	f.mu.RLock()
	if f.handle != nil {
		defer f.mu.RUnlock()
		return f.readOpen(p, offset)
	}
	f.mu.RUnlock()

	f.mu.Lock()
	err := f.openHandle()
	if err == nil && f.group.Remote() && offset+int64(len(p)) > startSize {
		f.markUsed()
		f.mu.Unlock() // Other reads need not wait for this request.
		return f.openAndRead(p, offset)
	}
	defer f.mu.Unlock()
	if err != nil {
		return err
	}
	return f.readOpen(p, offset)
}

func (f *File) readOpen(p []byte, offset int64) error {
	f.markUsed()
	if len(p) == 0 {
		return nil
	}
	switch n, err := f.handle.ReadAt(p, offset); {
	case n == len(p):
		return nil
	case err == nil || err == io.EOF || err == io.ErrUnexpectedEOF: //nolint:errorlint // A lost connection may wrap them.
		return f.shrunk(offset + int64(n))
	default:
		return fmt.Errorf("%s: at offset %d: %w", f.Name, offset, err)
	}
}

func (f *File) openHandle() error {
	g := f.group
	if f.handle != nil {
		return nil
	}
	if g.ctx.Err() != nil {
		return ErrClosed
	}
	h, err := g.store.Open(g.ctx, f.Path)
	if err != nil {
		return err
	}
	switch now := stampOf(h); {
	case f.opened == nil:
		f.setStamp(now)
	case now.size < f.Size:
		return errors.Join(f.shrunk(now.size), h.Close())
	case now.size != f.Size || now.version != f.opened.version:
		return errors.Join(fmt.Errorf("%s has been changed since it was opened", f.Name), h.Close())
	}
	if local, ok := h.(*localFile); ok {
		local.address = &f.mapped
	}
	f.handle = h
	g.handles.admit(f)
	return nil
}

func (f *File) shrunk(offset int64) error {
	return fmt.Errorf("%s has shrunk from %d bytes since it was opened: nothing at offset %d", f.Name, f.Size, offset)
}

func (f *File) closeHandle() error {
	h := f.handle
	if h == nil {
		return nil
	}
	f.handle = nil
	return h.Close()
}

// ReaderAt returns the file as a reader that works for as long as ctx lasts.
func (f *File) ReaderAt(ctx context.Context) io.ReaderAt { return contextReader{ctx, f, f.Fill} }

// Reader returns the file from an offset on. It is not buffered.
func (f *File) Reader(ctx context.Context, offset int64) *io.SectionReader {
	return io.NewSectionReader(contextReader{ctx, f, f.fillInOrder}, offset, f.Size-offset)
}

type contextReader struct {
	ctx  context.Context
	file *File
	fill func(ctx context.Context, p []byte, offset int64) error
}

func (b contextReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= b.file.Size {
		return 0, io.EOF
	}
	n := int(min(int64(len(p)), b.file.Size-max(offset, 0)))
	if err := b.fill(b.ctx, p[:n], offset); err != nil {
		return 0, &ReadError{err}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// A ReadError is a failure to get a file's bytes, as opposed to a fault in them.
// It names the file.
type ReadError struct{ Err error }

func (e *ReadError) Error() string { return e.Err.Error() }

// Is keeps a loader from taking it for a bad sample.
func (*ReadError) Is(target error) bool { return target == guard.ErrUnread }

func (e *ReadError) Unwrap() error { return e.Err }
