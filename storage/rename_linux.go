package storage

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// onFUSE reports whether a path, which need not exist, is served by a program rather than by the kernel.
func onFUSE(path string) bool {
	var info unix.Statfs_t
	for unix.Statfs(path, &info) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return info.Type == unix.FUSE_SUPER_MAGIC
}

// renameIfAbsent fails with fs.ErrExist if to is taken, and with errors.ErrUnsupported unless
// the kernel can vouch for that. A FUSE server may ignore the flag, or check only its own cache of a bucket.
func renameIfAbsent(from, to string) error {
	if onFUSE(to) {
		return errors.ErrUnsupported
	}
	switch err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE); {
	case errors.Is(err, unix.EINVAL):
		return errors.ErrUnsupported
	case err != nil:
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
