package nfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/spf13/afero"
)

// ReadDir returns the present entries of a folder, sorted by name.
func ReadDir(fsys afero.Fs, dir string) ([]fs.DirEntry, error) {
	return Read(fsys, dir, func() ([]fs.DirEntry, error) {
		// Unlike afero.ReadDir, this asks for no attributes, which would be a request for each entry.
		return afero.NewIOFS(fsys).ReadDir(dir)
	})
}

// RemoveAll removes path and all that is in it. A file that is open on this machine cannot
// be removed: the client renames it to .nfsXXXX until it is closed. That is no error, though
// it leaves the folders above the file behind.
func RemoveAll(fsys afero.Fs, path string) error {
	Revalidate(fsys, path)
	err := fsys.RemoveAll(path)
	if err == nil {
		return nil
	}
	if open, others := leftIn(fsys, path); open && !others {
		return nil
	}
	return err
}

// leftIn reports whether a folder holds, at any depth, files that are removed but open, and others.
func leftIn(fsys afero.Fs, dir string) (open, others bool) {
	entries, err := ReadDir(fsys, dir)
	others = err != nil && !errors.Is(err, fs.ErrNotExist)
	for _, e := range entries {
		isOpen := strings.HasPrefix(e.Name(), ".nfs")
		isOther := !isOpen
		if e.IsDir() {
			isOpen, isOther = leftIn(fsys, filepath.Join(dir, e.Name()))
		}
		open, others = open || isOpen, others || isOther
	}
	return open, others
}
