package simdisk

import (
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"
)

// A file is an open node. It implements afero.File.
type file struct {
	disk *Disk
	node *node
	name string
	off  int64
}

func (f *file) Name() string { return f.name }

func (f *file) Close() error { return f.disk.try("close", f.name, func() error { return nil }) }

func (f *file) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.off)
	f.off += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.disk.try("read", f.name, func() error {
		n = copy(p, f.node.data[min(int(off), len(f.node.data)):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.off)
	f.off += int64(n)
	return n, err
}

func (f *file) WriteString(s string) (int, error) { return f.Write([]byte(s)) }

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	err := f.disk.do("write", f.name, func(fault error) error {
		if fault != nil {
			p = p[:len(p)/2]
		}
		if free := f.disk.free; free >= 0 {
			if int64(len(p)) > free {
				p, fault = p[:free], syscall.ENOSPC
			}
			f.disk.free -= int64(len(p))
		}
		f.disk.written += int64(len(p))
		f.node.write(write{off: int(off), data: slices.Clone(p)})
		return fault
	})
	return len(p), err
}

func (f *file) Truncate(size int64) error {
	return f.disk.try("write", f.name, func() error {
		f.node.write(write{off: int(size), truncate: true})
		return nil
	})
}

func (f *file) Sync() error {
	return f.disk.do("sync", f.name, func(fault error) error {
		if fault != nil {
			f.node.writes = nil // Linux marks the pages clean all the same.
			return fault
		}
		f.node.sync()
		return nil
	})
}

func (f *file) Seek(int64, int) (int64, error) { return 0, syscall.ENOTSUP }

func (f *file) Stat() (fi fs.FileInfo, err error) {
	err = f.disk.try("stat", f.name, func() error {
		fi = f.node.info(path.Base(f.name))
		return nil
	})
	return fi, err
}

// Readdir returns all entries, whatever the count.
func (f *file) Readdir(int) (infos []fs.FileInfo, err error) {
	err = f.disk.try("list", f.name, func() error {
		for _, name := range slices.Sorted(maps.Keys(f.node.entries)) {
			infos = append(infos, f.node.entries[name].info(name))
		}
		return nil
	})
	return infos, err
}

func (f *file) Readdirnames(count int) ([]string, error) {
	infos, err := f.Readdir(count)
	var names []string
	for _, fi := range infos {
		names = append(names, fi.Name())
	}
	return names, err
}

type info struct {
	name string
	size int64
	mode fs.FileMode
}

func (n *node) info(name string) info {
	if n.isDir() {
		return info{name, 0, fs.ModeDir | 0o777}
	}
	return info{name, int64(len(n.data)), 0o666}
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) Mode() fs.FileMode  { return i.mode }
func (i info) ModTime() time.Time { return time.Time{} }
func (i info) IsDir() bool        { return i.mode.IsDir() }
func (i info) Sys() any           { return nil }
