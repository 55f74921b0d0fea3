package datafile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"sync"
	"syscall"

	"github.com/spf13/afero"
	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/storage"
)

// A fileSystem is the store of the operating system or of Options.FS.
//
// Package storage's own back ends will not do here. They refuse absolute paths, ".." and
// hidden names, and they hide the times and the descriptor that stamps and memory maps need.
type fileSystem struct{ fs afero.Fs }

func (s fileSystem) Open(_ context.Context, path string) (storage.File, error) {
	if _, err := s.stat(path); err != nil { // Opening a pipe would block.
		return nil, err
	}
	f, err := s.fs.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	var stat unix.Stat_t
	if f, ok := f.(*os.File); ok && unix.Fstat(int(f.Fd()), &stat) == nil {
		return newLocalFile(f, stampFrom(info, fmt.Sprint(stat.Ctim.Nano()))), nil
	}
	return &aferoFile{File: f, stamp: stampFrom(info, "")}, nil
}

func (s fileSystem) List(_ context.Context, dir string) ([]storage.Entry, error) {
	infos, err := afero.NewIOFS(s.fs).ReadDir(dir)
	entries := make([]storage.Entry, len(infos))
	for i, info := range infos {
		entries[i] = storage.Entry{Name: info.Name(), IsDir: info.IsDir()}
		if info.Type()&fs.ModeSymlink != 0 {
			// A broken link counts as a file, and fails if it is opened.
			entries[i].IsDir, _ = s.isDir(path.Join(dir, info.Name()))
		}
	}
	return entries, err
}

func (s fileSystem) isDir(path string) (bool, error) {
	info, err := s.fs.Stat(path)
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		err = &fs.PathError{Op: "stat", Path: path, Err: fs.ErrNotExist}
	}
	return err == nil && info.IsDir(), err
}

func (s fileSystem) stat(path string) (stamp, error) {
	info, err := s.fs.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	if !info.Mode().IsRegular() {
		return stamp{}, fmt.Errorf("%s is not a regular file, so it could not be read again after a resume", path)
	}
	var stat unix.Stat_t
	if _, ok := s.fs.(*afero.OsFs); ok && unix.Stat(path, &stat) == nil {
		return stampFrom(info, fmt.Sprint(stat.Ctim.Nano())), nil
	}
	return stampFrom(info, ""), nil
}

func stampFrom(info fs.FileInfo, ctime string) stamp {
	if info.ModTime().IsZero() {
		return stamp{info.Size(), "", ctime}
	}
	return stamp{info.Size(), fmt.Sprint(info.ModTime().UnixNano()), ctime}
}

// An aferoFile reads under a lock, because ReadAt moves a shared offset in some of afero's files.
type aferoFile struct {
	afero.File
	stamp
	mu sync.Mutex
}

func (f *aferoFile) ReadAt(p []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.File.ReadAt(p, offset)
}
