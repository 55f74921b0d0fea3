package pebblefs

import (
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn/cairn/internal/durable"
)

// A file is a file on the disk that reports its errors to a Guard.
type file struct {
	vfs.File
	guard *Guard
}

func (f file) Write(p []byte) (int, error) {
	f.guard.change(func() error { _, err := f.File.Write(p); return err })
	return len(p), nil
}

func (f file) WriteAt(p []byte, off int64) (int, error) {
	f.guard.change(func() error { _, err := f.File.WriteAt(p, off); return err })
	return len(p), nil
}

func (f file) Sync() error {
	f.guard.change(f.File.Sync)
	return nil
}

func (f file) SyncData() error {
	f.guard.change(f.File.SyncData)
	return nil
}

// SyncTo and Preallocate are hints, which a journal's small files do not need.
func (file) SyncTo(int64) (bool, error)     { return false, nil }
func (file) Preallocate(int64, int64) error { return nil }

func (f file) Close() error {
	f.guard.Fail(f.File.Close())
	return nil
}

func (f file) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	return n, f.guard.observe(err)
}

func (f file) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.File.ReadAt(p, off)
	return n, f.guard.observe(err)
}

func (f file) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	return info, f.guard.observe(err)
}

type dirFile struct{ file }

func (d dirFile) Sync() error {
	d.guard.change(func() error { return durable.SyncOpenDir(d.File) })
	return nil
}

// A logFile is synced on request and when it is closed. The second matters:
// pebble takes a torn end in any log but the newest for corruption.
type logFile struct {
	file
	mu     sync.Mutex
	closed bool
}

func (*logFile) Sync() error     { return nil }
func (*logFile) SyncData() error { return nil }

// Stat cannot fail either: pebble panics if it cannot learn the size of a log
// that it reuses.
func (l *logFile) Stat() (vfs.FileInfo, error) {
	if info, err := l.file.Stat(); err == nil {
		return info, nil
	}
	return vfs.NewMemFile(nil).Stat()
}

func (l *logFile) syncNow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		_ = l.file.SyncData()
	}
}

func (l *logFile) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	_ = l.file.SyncData()
	return l.file.Close()
}
