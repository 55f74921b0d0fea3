// Package nfs makes a folder that several machines share behave as a local one does.
//
// An NFS client caches what each name in a folder stands for, or that it is absent, and
// the folder's listing. It trusts all that for as long as the folder's change attribute
// stays the same, and asks the server for that attribute only every 30 to 60 seconds, or
// when the folder is opened. See "Directory entry caching" in nfs(5), and
// nfs_check_verifier and nfs_lookup_verify_inode in Linux's fs/nfs/dir.c.
//
// So a reader calls [Revalidate] before it uses a name, and a writer calls [Announce] after
// it has changed one. Both are harmless on other file systems.
package nfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/spf13/afero"
)

// Revalidate makes the next use of path see what other machines have done to it: created,
// replaced or removed it or any folder above it. It costs one request if the folder of path
// exists. Errors are left for that use to report.
func Revalidate(fsys afero.Fs, path string) {
	dir := filepath.Dir(path)
	if dir == path || !errors.Is(reopen(fsys, dir), fs.ErrNotExist) {
		return
	}
	// The folder's own absence may be what is cached.
	Revalidate(fsys, dir)
	_ = reopen(fsys, dir)
}

// RevalidateAll also sees that a folder above path has been renamed. It costs a request for
// each of them.
func RevalidateAll(fsys afero.Fs, path string) {
	if dir := filepath.Dir(path); dir != path {
		RevalidateAll(fsys, dir)
		_ = reopen(fsys, dir)
	}
}

func reopen(fsys afero.Fs, dir string) error {
	d, err := fsys.OpenFile(dir, syscall.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return d.Close()
}

// staleTries bounds Read, in case the export itself is stale.
const staleTries = 20

// Read revalidates path and calls read, which is to open it. It does so again if read fails
// with ESTALE, as it does when another machine replaces or removes a file that is open here.
func Read[T any](fsys afero.Fs, path string, read func() (T, error)) (result T, err error) {
	for range staleTries {
		Revalidate(fsys, path)
		if result, err = read(); !errors.Is(err, syscall.ESTALE) {
			break
		}
	}
	return result, err
}
