package pebblefs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/afero"
)

// FromAfero returns fsys as a file system for pebble. It has no locks.
func FromAfero(fsys afero.Fs) vfs.FS { return aferoFS{fsys} }

type aferoFS struct{ afero.Fs }

func (a aferoFS) open(name string, flag int) (vfs.File, error) {
	f, err := a.OpenFile(name, flag, 0o666)
	if err != nil {
		return nil, err
	}
	return aferoFile{f}, nil
}

func (a aferoFS) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	return a.open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

func (a aferoFS) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	return a.open(name, os.O_RDONLY)
}

func (a aferoFS) OpenDir(name string) (vfs.File, error) { return a.open(name, os.O_RDONLY) }

func (a aferoFS) OpenReadWrite(name string, _ vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	return a.open(name, os.O_RDWR|os.O_CREATE)
}

func (a aferoFS) ReuseForWrite(old, name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	if err := a.Rename(old, name); err != nil {
		return nil, err
	}
	return a.OpenReadWrite(name, c)
}

func (a aferoFS) List(dir string) ([]string, error) {
	infos, err := afero.ReadDir(a.Fs, dir)
	var names []string
	for _, info := range infos {
		names = append(names, info.Name())
	}
	return names, err
}

func (a aferoFS) Stat(name string) (vfs.FileInfo, error) { return withDevice(a.Fs.Stat(name)) }

func (aferoFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
func (aferoFS) Link(string, string) error      { return errors.ErrUnsupported }
func (aferoFS) PathBase(path string) string    { return filepath.Base(path) }
func (aferoFS) PathDir(path string) string     { return filepath.Dir(path) }
func (aferoFS) PathJoin(elem ...string) string { return filepath.Join(elem...) }
func (aferoFS) Unwrap() vfs.FS                 { return nil }

func (aferoFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{}, vfs.ErrUnsupported
}

type aferoFile struct{ afero.File }

func (f aferoFile) Stat() (vfs.FileInfo, error)  { return withDevice(f.File.Stat()) }
func (f aferoFile) SyncData() error              { return f.Sync() }
func (aferoFile) SyncTo(int64) (bool, error)     { return false, nil }
func (aferoFile) Preallocate(int64, int64) error { return nil }
func (aferoFile) Prefetch(int64, int64) error    { return nil }
func (aferoFile) Fd() uintptr                    { return vfs.InvalidFd }

type fileInfo struct{ fs.FileInfo }

func (fileInfo) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }

func withDevice(info fs.FileInfo, err error) (vfs.FileInfo, error) {
	if err != nil {
		return nil, err
	}
	return fileInfo{info}, nil
}
