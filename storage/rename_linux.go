package storage

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// renameIfAbsent fails with fs.ErrExist if to is taken, and with errors.ErrUnsupported unless
// the kernel can vouch for that. A FUSE server may ignore the flag, or check only its own cache of a bucket.
func renameIfAbsent(from, to string) error {
	var info unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(to), &info); err != nil {
		return &os.PathError{Op: "statfs", Path: filepath.Dir(to), Err: err}
	}
	if info.Type == unix.FUSE_SUPER_MAGIC {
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
