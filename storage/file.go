package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/nfs"
)

// smallSize is the size up to which a file is read as it is opened. On NFS an open file does
// not outlive its name, and small files are the ones that are replaced while others poll them.
const smallSize = 64 << 10

func (f *folder) open(path string) (File, error) {
	handle, err := nfs.Open(f.fs, path)
	if err != nil {
		return nil, err
	}
	info, err := handle.Stat()
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a folder: %w", path, fs.ErrNotExist)
	}
	switch {
	case err != nil:
		return nil, errors.Join(err, handle.Close())
	case info.Size() <= smallSize:
		return readSmall(handle, info.Size())
	}
	large := file{handle, f.fs, path, info.Size()}
	if f.lockReads {
		return &lockedFile{file: large}, nil
	}
	return large, nil
}

type smallFile struct{ *bytes.Reader }

func readSmall(handle afero.File, size int64) (File, error) {
	data := make([]byte, size)
	_, err := io.ReadFull(handle, data)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err := errors.Join(err, handle.Close()); err != nil {
		return nil, err
	}
	return smallFile{bytes.NewReader(data)}, nil
}

func (f smallFile) ReadAt(p []byte, off int64) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return f.Reader.ReadAt(p, off)
}

func (smallFile) Close() error { return nil }

type file struct {
	afero.File
	fs   afero.Fs
	path string
	size int64
}

func (f file) Size() int64 { return f.size }

// ReadAt fails with fs.ErrNotExist once another machine has removed the file.
func (f file) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.File.ReadAt(p, off)
	if !errors.Is(err, syscall.ESTALE) {
		return n, err
	}
	nfs.Revalidate(f.fs, f.path)
	if _, missing := f.fs.Stat(f.path); errors.Is(missing, fs.ErrNotExist) {
		return n, missing
	}
	return n, err
}

// A lockedFile gives afero's files the ReadAt of package io. Those of MemMapFs
// move a shared offset, and do not report a short read as io.EOF.
type lockedFile struct {
	file
	mu sync.Mutex
}

func (f *lockedFile) ReadAt(p []byte, off int64) (int, error) {
	if off >= f.size && len(p) > 0 {
		return 0, io.EOF
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	n, err := f.file.ReadAt(p, off)
	if n < len(p) && err == nil {
		err = io.EOF
	}
	return n, err
}
