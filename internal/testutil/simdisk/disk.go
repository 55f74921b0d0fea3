// Package simdisk is a file system for tests that can fail at any operation
// and lose, at a power cut, whatever was not synced.
//
// It promises no more than POSIX does. Syncing a file saves its content but
// not its name; syncing a folder saves its entries only; unsynced changes,
// deletions included, survive in any combination; and what a failed sync held
// is never written.
package simdisk

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/afero"
)

// An Op is a file operation that is about to happen.
type Op struct {
	Name string // open, create, read, write, sync, close, stat, list, mkdir, rename or remove
	Path string
}

func (op Op) String() string { return op.Name + " " + op.Path }

// Mutates reports whether the operation can change what a power cut leaves.
func (op Op) Mutates() bool {
	return slices.Contains([]string{"create", "write", "sync", "mkdir", "rename", "remove"}, op.Name)
}

// A Disk is an afero.Fs in memory. It is safe for concurrent use.
type Disk struct {
	mu        sync.Mutex
	root      *node
	intercept func(Op) error
	free      int64 // negative for no limit
	written   int64
}

var _ afero.Fs = (*Disk)(nil)

// New returns an empty disk.
func New() *Disk { return &Disk{root: newDir(), free: -1} }

// Intercept has f called before each operation, perhaps concurrently. If f
// returns an error the operation fails with it, and a write is cut in half.
// f may call Clone and PowerCut. A nil f ends the interception.
func (d *Disk) Intercept(f func(Op) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.intercept = f
}

// SetFree lets n more bytes be written before writes fail with ENOSPC. A
// negative n lifts the limit.
func (d *Disk) SetFree(n int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free = n
}

// Files returns the size of each file by its path.
func (d *Disk) Files() map[string]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	sizes := make(map[string]int)
	var walk func(string, *node)
	walk = func(name string, n *node) {
		if !n.isDir() {
			sizes[name] = len(n.data)
		}
		for base, child := range n.entries {
			walk(path.Join(name, base), child)
		}
	}
	walk("/", d.root)
	return sizes
}

// do runs one operation under the lock, handing it the injected fault, if any.
func (d *Disk) do(op, name string, run func(fault error) error) error {
	d.mu.Lock()
	intercept := d.intercept
	d.mu.Unlock()
	var fault error
	if intercept != nil {
		fault = intercept(Op{op, clean(name)})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := run(fault); err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// try is do for the operations that a fault prevents altogether.
func (d *Disk) try(op, name string, run func() error) error {
	return d.do(op, name, func(fault error) error {
		if fault != nil {
			return fault
		}
		return run()
	})
}

// at is try for the operations on one entry of a folder. n is nil if the
// folder has no such entry.
func (d *Disk) at(op, name string, run func(dir *node, base string, n *node) error) error {
	return d.try(op, name, func() error {
		dir, n := d.root, d.root
		var base string
		for base = range strings.FieldsFuncSeq(clean(name), func(r rune) bool { return r == '/' }) {
			if n == nil {
				return syscall.ENOENT
			}
			if !n.isDir() {
				return syscall.ENOTDIR
			}
			dir, n = n, n.entries[base]
		}
		return run(dir, base, n)
	})
}

func clean(name string) string { return path.Join("/", name) }

// Name implements afero.Fs.
func (d *Disk) Name() string { return "simdisk" }

// Create implements afero.Fs.
func (d *Disk) Create(name string) (afero.File, error) {
	return d.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// Open implements afero.Fs.
func (d *Disk) Open(name string) (afero.File, error) { return d.OpenFile(name, os.O_RDONLY, 0) }

// OpenFile implements afero.Fs.
func (d *Disk) OpenFile(name string, flag int, _ fs.FileMode) (f afero.File, err error) {
	op := "open"
	if flag&os.O_CREATE != 0 {
		op = "create"
	}
	err = d.at(op, name, func(dir *node, base string, n *node) error {
		switch {
		case n == nil && flag&os.O_CREATE == 0:
			return syscall.ENOENT
		case n == nil:
			n = &node{}
			dir.link(change{base: n})
		case flag&os.O_EXCL != 0:
			return syscall.EEXIST
		case flag&os.O_TRUNC != 0:
			n.write(write{truncate: true})
		}
		f = &file{disk: d, node: n, name: name}
		return nil
	})
	return f, err
}

// Mkdir implements afero.Fs.
func (d *Disk) Mkdir(name string, _ fs.FileMode) error {
	return d.at("mkdir", name, func(dir *node, base string, n *node) error {
		if n != nil {
			return syscall.EEXIST
		}
		dir.link(change{base: newDir()})
		return nil
	})
}

// MkdirAll implements afero.Fs.
func (d *Disk) MkdirAll(name string, perm fs.FileMode) error {
	err := d.Mkdir(name, perm)
	if os.IsNotExist(err) {
		if err = d.MkdirAll(path.Dir(clean(name)), perm); err == nil {
			err = d.Mkdir(name, perm)
		}
	}
	if os.IsExist(err) {
		return nil
	}
	return err
}

// Remove implements afero.Fs.
func (d *Disk) Remove(name string) error {
	return d.at("remove", name, func(dir *node, base string, n *node) error {
		switch {
		case n == nil:
			return syscall.ENOENT
		case len(n.entries) > 0:
			return syscall.ENOTEMPTY
		}
		dir.link(change{base: nil})
		return nil
	})
}

// RemoveAll implements afero.Fs, with one operation for each entry.
func (d *Disk) RemoveAll(name string) error {
	var children []string
	err := d.at("list", name, func(_ *node, _ string, n *node) error {
		if n != nil {
			children = slices.Sorted(maps.Keys(n.entries))
		}
		return nil
	})
	for _, child := range children {
		if err := d.RemoveAll(path.Join(name, child)); err != nil {
			return err
		}
	}
	if err == nil {
		err = d.Remove(name)
	}
	if os.IsNotExist(err) {
		return nil
	}
	return err
}

// Rename implements afero.Fs within one folder, where it is atomic.
func (d *Disk) Rename(from, to string) error {
	return d.at("rename", to, func(dir *node, base string, old *node) error {
		n := dir.entries[path.Base(from)]
		switch {
		case path.Dir(clean(from)) != path.Dir(clean(to)):
			return syscall.EXDEV
		case n == nil:
			return syscall.ENOENT
		case old != nil && len(old.entries) > 0:
			return syscall.ENOTEMPTY
		}
		dir.link(change{path.Base(from): nil, base: n})
		return nil
	})
}

// Link makes a hard link.
func (d *Disk) Link(from, to string) error {
	var target *node
	if err := d.at("stat", from, func(_ *node, _ string, n *node) error { target = n; return nil }); err != nil {
		return err
	}
	return d.at("create", to, func(dir *node, base string, n *node) error {
		switch {
		case target == nil:
			return syscall.ENOENT
		case n != nil:
			return syscall.EEXIST
		}
		dir.link(change{base: target})
		return nil
	})
}

// Written returns how many bytes have been written to the disk.
func (d *Disk) Written() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.written
}

// Stat implements afero.Fs.
func (d *Disk) Stat(name string) (fi fs.FileInfo, err error) {
	err = d.at("stat", name, func(_ *node, base string, n *node) error {
		if n == nil {
			return syscall.ENOENT
		}
		fi = n.info(base)
		return nil
	})
	return fi, err
}

// Chmod is not supported.
func (d *Disk) Chmod(string, fs.FileMode) error { return syscall.ENOTSUP }

// Chown is not supported.
func (d *Disk) Chown(string, int, int) error { return syscall.ENOTSUP }

// Chtimes is not supported.
func (d *Disk) Chtimes(string, time.Time, time.Time) error { return syscall.ENOTSUP }
