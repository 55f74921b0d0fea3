package storage

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/spf13/afero"
)

// FromAfero returns the Backend for the folder root of fsys. It is as durable
// as the Sync and as atomic as the Rename of fsys.
//
// afero has no way to create a file only if it is absent, so only one process
// at a time may write to the folder. Files can be cloned only if fsys has a
// method like [os.Link].
func FromAfero(fsys afero.Fs, root string) Backend {
	var link func(from, to string) error
	if linker, ok := fsys.(interface{ Link(from, to string) error }); ok {
		link = linker.Link
	}
	return &folder{
		link:      link,
		fs:        fsys,
		root:      filepath.Clean(root),
		lockReads: true,
		stage: func(path string) (staged, error) {
			tmp := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+rand.Text())
			f, err := fsys.OpenFile(tmp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
			if err != nil {
				return nil, err
			}
			return &aferoStaged{File: f, fs: fsys, tmp: tmp, dest: path}, nil
		},
	}
}

// aferoRenames makes "check, then rename" one step. It is shared by all back
// ends because two of them may wrap the same file system.
var aferoRenames sync.Mutex

type aferoStaged struct {
	afero.File
	fs            afero.Fs
	tmp, dest     string
	closed, moved bool
}

func (s *aferoStaged) replace() error {
	return s.publish(func() error { return nil })
}

func (s *aferoStaged) create() error {
	return s.publish(func() error {
		_, err := s.fs.Stat(s.dest)
		if err == nil {
			return fs.ErrExist
		}
		return ignoreMissing(err)
	})
}

func (s *aferoStaged) publish(allowed func() error) error {
	s.closed = true
	if err := errors.Join(s.Sync(), s.Close()); err != nil {
		return err
	}
	aferoRenames.Lock()
	defer aferoRenames.Unlock()
	if err := allowed(); err != nil {
		return err
	}
	err := s.fs.Rename(s.tmp, s.dest)
	s.moved = err == nil
	return err
}

func (s *aferoStaged) discard() {
	if !s.closed {
		_ = s.Close()
	}
	if !s.moved {
		_ = s.fs.Remove(s.tmp)
	}
}
