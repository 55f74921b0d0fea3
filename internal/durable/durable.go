// Package durable makes changes to folders survive a power loss. Syncing a
// file covers its content only; its name belongs to the folder.
package durable

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/nfs"
)

// SyncDir makes the entries of dir durable.
func SyncDir(fsys afero.Fs, dir string) error {
	d, err := fsys.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(SyncOpenDir(d), d.Close())
}

// SyncOpenDir is SyncDir for a folder that is open. A file system that cannot
// sync folders offers nothing stronger, so its refusal is not an error.
func SyncOpenDir(dir interface{ Sync() error }) error {
	err := dir.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// MkdirAll creates dir and makes the whole path to it durable. It syncs the
// parents of folders that exist too, because whoever made them may have been
// killed first. It skips those in known, and adds to known.
func MkdirAll(fsys afero.Fs, dir string, known map[string]bool) error {
	info, err := fsys.Stat(dir)
	exists := err == nil
	switch {
	case exists && !info.IsDir():
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	case exists && known[dir]:
		return nil
	case !exists && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	delete(known, dir)

	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(fsys, parent, known); err != nil {
			return err
		}
	}
	if !exists {
		if err := fsys.MkdirAll(dir, 0o777); err != nil {
			return err
		}
		nfs.Announce(fsys, parent)
	}
	if parent != dir {
		err := SyncDir(fsys, parent)
		// A folder such as /home may be closed to us, but then we made nothing in it.
		foreign := exists && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS))
		if err != nil && !foreign {
			return err
		}
	}
	known[dir] = true
	return nil
}
