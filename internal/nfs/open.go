package nfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/afero"
	"golang.org/x/sys/unix"
)

// OpenFile is os.OpenFile for a file that another machine may have to change after this one has died.
//
// An NFSv4 server may delegate a file to a client that opens it, also for the time after it is
// closed. Others who then write, replace or remove the file wait until that client gives it back,
// or its lease runs out. From version 4.1 on, Linux declines the delegation if it opens with
// O_DIRECT: see nfs4_map_atomic_open_share in fs/nfs/nfs4proc.c. The flag is cleared at once.
func OpenFile(path string, flag int, perm fs.FileMode) (*os.File, error) {
	if fileSystem(filepath.Dir(path)) != "nfs4" {
		return os.OpenFile(path, flag, perm)
	}
	file, err := os.OpenFile(path, flag|direct, perm)
	if errors.Is(err, unix.EINVAL) { // as for a folder
		return os.OpenFile(path, flag, perm)
	}
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, flag) // NFS needs no alignment, so the flag only costs speed.
	}
	return file, err
}

// Open is [OpenFile] for reading, on any file system.
func Open(fsys afero.Fs, path string) (afero.File, error) {
	if _, ok := fsys.(*afero.OsFs); !ok {
		return fsys.Open(path)
	}
	file, err := OpenFile(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return file, nil
}
