package rundir

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/cairn/cairn/storage"
)

// A Folder tells a run's folder from a copy of it, which names the same store.
type Folder struct {
	Host  string `json:"host"`
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

// FolderAt describes the folder at an absolute path. It is zero if there is none.
func FolderAt(path string) (f Folder) {
	info, err := os.Stat(path)
	if err != nil {
		return f
	}
	f.Host, _ = os.Hostname()
	f.Path = path
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		f.Inode = stat.Ino
	}
	return f
}

// CheckNoCopy fails if the identity lies in a copy of its folder, and the original is
// still in its place. A folder that was moved passes.
func (id *Identity) CheckNoCopy(ctx context.Context, here Folder) error {
	if id.Folder.Path == "" || sameFile(id.Folder.Path, here.Path) {
		return nil
	}
	original, err := storage.Dir(id.Folder.Path)
	if err != nil {
		return nil //nolint:nilerr // There is no such folder.
	}
	if other, _ := Read[Identity](ctx, original, IdentityName); other == nil || other.ID != id.ID || other.Storage != id.Storage {
		return nil
	}
	return fmt.Errorf("%s is a copy of %s, which owns the checkpoints in %s: use that folder, or remove it if this one replaces it",
		here.Path, id.Folder.Path, id.Storage)
}

// CheckOwner is CheckNoCopy, but also fails if the original is out of sight on another machine.
func (id *Identity) CheckOwner(ctx context.Context, here Folder) error {
	if was := id.Folder; was.Path != "" && was.Host != here.Host && was.Inode != here.Inode {
		return fmt.Errorf("%s comes from %s on %s, which owns the checkpoints in %s: if it was moved, launch the job from here once, or name that store itself",
			here.Path, was.Path, was.Host, id.Storage)
	}
	return id.CheckNoCopy(ctx, here)
}

func sameFile(a, b string) bool {
	x, err := os.Stat(a)
	y, other := os.Stat(b)
	return err == nil && other == nil && os.SameFile(x, y)
}
