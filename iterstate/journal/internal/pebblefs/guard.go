// Package pebblefs holds the file systems that stand between pebble and the disk.
package pebblefs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn/cairn/internal/durable"
)

// A Guard is a file system on which no write fails.
//
// pebble ends the process when a write to its log or manifest fails, and cannot
// be used again if it is kept from doing so. A Guard therefore keeps the first
// error to itself, never changes the disk again, and sends new files to memory.
// The disk is left as a crash would leave it. Its owner must check Err after
// each operation, and close the database once it is set.
//
// A Guard also defers the syncs of pebble's log until SyncLog. A commit with
// pebble.Sync then returns when its record has reached the operating system,
// and so survives a kill; with pebble.NoSync it would wait in a buffer.
type Guard struct {
	vfs.FS
	mem    *vfs.MemFS
	err    atomic.Pointer[error]
	log    atomic.Pointer[logFile]
	owned  atomic.Pointer[func() error]
	listed atomic.Pointer[[]string] // pebble has one folder
}

// NewGuard returns a Guard over disk.
func NewGuard(disk vfs.FS) *Guard { return &Guard{FS: disk, mem: vfs.NewMem()} }

// Fail records err, unless it is nil or not the first.
func (g *Guard) Fail(err error) {
	if err != nil {
		first := err
		g.err.CompareAndSwap(nil, &first)
	}
}

// Err returns the first error.
func (g *Guard) Err() error {
	if err := g.err.Load(); err != nil {
		return *err
	}
	return nil
}

// SyncLog makes all that was committed so far durable.
func (g *Guard) SyncLog() error {
	// pebble closes a log, which syncs it, before it creates the next.
	if log := g.log.Load(); log != nil {
		log.syncNow()
	}
	return g.Err()
}

// OwnWhile has the guard fail, rather than create, rename or remove a file, once check does.
// Where locks are not shared, that is all that keeps two processes apart.
func (g *Guard) OwnWhile(check func() error) { g.owned.Store(&check) }

// CheckOwned is Err, after the check of OwnWhile.
func (g *Guard) CheckOwned() error {
	if check := g.owned.Load(); check != nil {
		g.Fail((*check)())
	}
	return g.Err()
}

// change applies op to the disk if that is still allowed.
func (g *Guard) change(op func() error) {
	if g.Err() == nil {
		g.Fail(op())
	}
}

// observe records the error of a read. pebble copes with seeing it, but would
// often report it as corruption.
func (g *Guard) observe(err error) error {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
		g.Fail(err)
	}
	return err
}

// orderMarker syncs the folder before one of pebble's marker files is created
// or removed. pebble expects changes to a folder to reach the disk in order;
// where they do not, a power loss can leave a marker that names a missing
// manifest, or no marker at all.
func (g *Guard) orderMarker(name string) {
	if !strings.HasPrefix(g.PathBase(name), "marker.") {
		return
	}
	g.change(func() error {
		dir, err := g.FS.OpenDir(g.PathDir(name))
		if err != nil {
			return err
		}
		return errors.Join(durable.SyncOpenDir(dir), dir.Close())
	})
}

func (g *Guard) create(name string, onDisk func() (vfs.File, error)) (vfs.File, error) {
	_ = g.CheckOwned()
	g.orderMarker(name)
	var f vfs.File
	g.change(func() error {
		created, err := onDisk()
		if err == nil {
			f = created
		}
		return err
	})
	if f == nil {
		if err := g.mem.MkdirAll(g.PathDir(name), 0o777); err != nil {
			return nil, err
		}
		return g.mem.Create(name, vfs.WriteCategoryUnspecified)
	}
	if strings.HasSuffix(name, ".log") {
		log := &logFile{file: file{f, g}}
		g.log.Store(log)
		return log, nil
	}
	return file{f, g}, nil
}

// Create implements vfs.FS.
func (g *Guard) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return g.create(name, func() (vfs.File, error) { return g.FS.Create(name, c) })
}

// ReuseForWrite implements vfs.FS.
func (g *Guard) ReuseForWrite(old, name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return g.create(name, func() (vfs.File, error) { return g.FS.ReuseForWrite(old, name, c) })
}

// OpenReadWrite implements vfs.FS.
func (g *Guard) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return g.create(name, func() (vfs.File, error) { return g.FS.OpenReadWrite(name, c, opts...) })
}

// Open implements vfs.FS.
func (g *Guard) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if f, err := g.mem.Open(name); err == nil {
		return f, nil
	}
	f, err := g.FS.Open(name, opts...)
	if err != nil {
		return nil, g.observe(err)
	}
	return file{f, g}, nil
}

// OpenDir implements vfs.FS.
func (g *Guard) OpenDir(name string) (vfs.File, error) {
	f, err := g.FS.OpenDir(name)
	if err != nil {
		return nil, g.observe(err)
	}
	return dirFile{file{f, g}}, nil
}

// Stat implements vfs.FS.
func (g *Guard) Stat(name string) (vfs.FileInfo, error) {
	if info, err := g.mem.Stat(name); err == nil {
		return info, nil
	}
	info, err := g.FS.Stat(name)
	return info, g.observe(err)
}

// List implements vfs.FS. If it fails it repeats the last listing, because an
// Open that fails at its second listing leaves a goroutine behind.
func (g *Guard) List(dir string) ([]string, error) {
	names, err := g.FS.List(dir)
	if g.observe(err) == nil {
		g.listed.Store(new(slices.Clone(names)))
	} else if last := g.listed.Load(); last != nil && g.Err() != nil {
		return slices.Clone(*last), nil //nolint:nilerr // The guard has the error.
	}
	return names, err
}

// GetDiskUsage implements vfs.FS, and never asks the disk. A journal's small
// compactions do not need the answer, and pebble reports a failure to get it in
// the same way as a damaged table.
func (*Guard) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{}, vfs.ErrUnsupported
}

// ErrLocked is wrapped by the error of a lock whose file could be opened but not locked.
var ErrLocked = errors.New("its lock is taken")

// Lock implements vfs.FS.
func (g *Guard) Lock(name string) (io.Closer, error) {
	lock, err := g.FS.Lock(name)
	if _, unopened := errors.AsType[*fs.PathError](err); err != nil && !unopened {
		err = fmt.Errorf("%w: %w", ErrLocked, err)
	}
	g.Fail(err)
	return lock, err
}

// rearrange applies a change of names to whichever file system is in use.
func (g *Guard) rearrange(op func(vfs.FS) error) error {
	_ = g.CheckOwned()
	g.change(func() error { return op(g.FS) })
	if g.Err() != nil {
		_ = op(g.mem) // It fails for files that are on the disk only.
	}
	return nil
}

// Remove implements vfs.FS.
func (g *Guard) Remove(name string) error {
	g.orderMarker(name)
	return g.rearrange(func(fsys vfs.FS) error {
		if err := fsys.Remove(name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

// RemoveAll implements vfs.FS.
func (g *Guard) RemoveAll(name string) error {
	return g.rearrange(func(fsys vfs.FS) error { return fsys.RemoveAll(name) })
}

// Rename implements vfs.FS.
func (g *Guard) Rename(from, to string) error {
	return g.rearrange(func(fsys vfs.FS) error { return fsys.Rename(from, to) })
}

// Link implements vfs.FS.
func (g *Guard) Link(from, to string) error {
	return g.rearrange(func(fsys vfs.FS) error { return fsys.Link(from, to) })
}

// MkdirAll implements vfs.FS.
func (g *Guard) MkdirAll(dir string, perm fs.FileMode) error {
	return g.rearrange(func(fsys vfs.FS) error { return fsys.MkdirAll(dir, perm) })
}
