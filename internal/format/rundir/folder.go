package rundir

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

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

// CheckNoCopy fails if the identity lies in a copy of its folder, and the original can be
// found: in its place, or renamed, beside its old place or beside the copy. A folder that
// was moved passes.
func (id *Identity) CheckNoCopy(ctx context.Context, here Folder) error {
	was := id.Folder
	if was.Path == "" || sameFile(was.Path, here.Path) {
		return nil
	}
	candidates := []string{was.Path}
	if was.Inode != here.Inode {
		candidates = append(candidates, slices.DeleteFunc(siblings(was.Path, here.Path), func(path string) bool { return FolderAt(path).Inode != was.Inode })...)
	}
	return id.refuseCopies(ctx, here, candidates)
}

// CheckOwner is CheckNoCopy for a command, which cannot take the store over as an attempt
// does. So it also refuses a folder that may be a copy.
func (id *Identity) CheckOwner(ctx context.Context, here Folder) error {
	switch was := id.Folder; {
	case was.Path == "":
		// Format 1 does not say where the folder was. But the original is older than a copy by its
		// change time, which copying cannot preserve. And among the folders of several ranks,
		// the owner is the one with rank 0's journal.
		return id.refuseCopies(ctx, here, slices.DeleteFunc(siblings(here.Path), func(path string) bool {
			return !slices.Contains(JournalRanks(path), 0) || changed(path) >= changed(here.Path)
		}))
	case was.Host != here.Host && was.Inode != here.Inode:
		return fmt.Errorf("%s comes from %s on %s, which owns the checkpoints in %s: if it was moved, start the job from here once, or name that store itself",
			here.Path, was.Path, was.Host, id.Storage)
	}
	return id.CheckNoCopy(ctx, here)
}

// refuseCopies fails if any of the other folders holds the same run.
func (id *Identity) refuseCopies(ctx context.Context, here Folder, others []string) error {
	for _, path := range others {
		folder, err := storage.Dir(path)
		if err != nil {
			continue
		}
		if other, _ := Read[Identity](ctx, folder, IdentityName); other != nil && other.ID == id.ID && other.Storage == id.Storage {
			return fmt.Errorf("%s is a copy of %s, which owns the checkpoints in %s: use that folder, or remove it if this one replaces it", here.Path, path, id.Storage)
		}
	}
	return nil
}

// siblings returns every entry of the folders that hold the paths.
func siblings(paths ...string) (all []string) {
	for _, path := range paths {
		entries, _ := os.ReadDir(filepath.Dir(path))
		for _, e := range entries {
			all = append(all, filepath.Join(filepath.Dir(path), e.Name()))
		}
	}
	return all
}

// changed returns when the file system last changed the identity in a folder.
func changed(dir string) int64 {
	var stat unix.Stat_t
	_ = unix.Stat(filepath.Join(dir, IdentityName), &stat)
	return stat.Ctim.Nano()
}

func sameFile(a, b string) bool {
	x, err := os.Stat(a)
	y, other := os.Stat(b)
	return err == nil && other == nil && os.SameFile(x, y)
}
