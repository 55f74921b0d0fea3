package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/nfs"
)

// A folder is the Backend over a file system. The operating system and afero
// share all of it but the way in which a temporary file gets its final name.
//
// Other machines may share the folder, so each method revalidates the names that it is
// about to use, and announces those that it has changed.
type folder struct {
	fs    afero.Fs
	root  string
	stage func(path string) (staged, error)
	link  func(from, to string) error // nil if there are no hard links
	// lockReads is set where ReadAt may share one offset among its callers.
	lockReads bool

	mu sync.Mutex
	// durable holds the folders whose own entries are known to be synced. A folder that merely exists
	// may not be: the process that made it may have been killed before the sync.
	durable map[string]bool
}

// maxRemembered bounds folder.durable. Forgetting costs only a sync.
const maxRemembered = 1024

func (f *folder) String() string { return f.root }

func (f *folder) path(ctx context.Context, op, name string) (string, error) {
	if err := CheckName(op, name); err != nil {
		return "", err
	}
	return filepath.Join(f.root, filepath.FromSlash(name)), ctx.Err()
}

func (f *folder) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return f.write(ctx, name, write, staged.replace)
}

func (f *folder) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return f.write(ctx, name, write, staged.create)
}

func (f *folder) write(ctx context.Context, name string, write func(io.Writer) error, publish func(staged) error) error {
	path, err := f.path(ctx, "write", name)
	if err != nil {
		return err
	}
	if err := f.makeDirFor(path); err != nil {
		return writeError(path, err)
	}
	return writeError(path, f.commit(ctx, path, write, publish))
}

func (f *folder) Clone(ctx context.Context, from, to string) error {
	source, err := f.path(ctx, "clone", from)
	if err != nil {
		return err
	}
	path, err := f.path(ctx, "clone", to)
	if err != nil {
		return err
	}
	if f.link == nil {
		return errors.ErrUnsupported
	}
	nfs.Revalidate(f.fs, source)
	if err = f.makeDirFor(path); err == nil {
		err = f.link(source, path)
	}
	if err == nil {
		err = f.syncName(path)
	}
	return writeError(path, err)
}

// syncName makes a change to the name of path durable, and visible to other machines.
func (f *folder) syncName(path string) error {
	nfs.Announce(f.fs, filepath.Dir(path))
	return durable.SyncDir(f.fs, filepath.Dir(path))
}

// makeDirFor creates the folder of path.
func (f *folder) makeDirFor(path string) error {
	nfs.Revalidate(f.fs, path)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.durable == nil || len(f.durable) > maxRemembered {
		f.durable = make(map[string]bool)
	}
	return durable.MkdirAll(f.fs, filepath.Dir(path), f.durable)
}

func (f *folder) Open(ctx context.Context, name string) (File, error) {
	path, err := f.path(ctx, "open", name)
	if err != nil {
		return nil, err
	}
	return nfs.Read(f.fs, path, func() (File, error) { return f.open(path) })
}

func (f *folder) List(ctx context.Context, dir string) ([]Entry, error) {
	path, err := f.root, ctx.Err()
	if dir != "." {
		path, err = f.path(ctx, "list", dir)
	}
	if err != nil {
		return nil, err
	}
	found, err := nfs.ReadDir(f.fs, path)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	var entries []Entry
	for _, e := range found {
		if !strings.HasPrefix(e.Name(), ".") {
			entries = append(entries, Entry{Name: e.Name(), IsDir: e.IsDir()})
		}
	}
	return entries, nil
}

func (f *folder) Delete(ctx context.Context, name string) error {
	path, err := f.path(ctx, "delete", name)
	if err != nil {
		return err
	}
	nfs.Revalidate(f.fs, path)
	if err := ignoreMissing(f.fs.Remove(path)); err != nil {
		return err
	}
	return ignoreMissing(f.syncName(path))
}

func (f *folder) DeleteAll(ctx context.Context, dir string) error {
	path, err := f.path(ctx, "delete", dir)
	if err != nil {
		return err
	}
	return nfs.RemoveAll(f.fs, path)
}

// Sweep removes the temporary files that killed writers have left. Those of NFS itself stand for files that are still open.
func (f *folder) Sweep(ctx context.Context, dir string) error {
	path, err := f.path(ctx, "sweep", dir)
	if err != nil {
		return err
	}
	found, err := nfs.ReadDir(f.fs, path)
	for _, e := range found {
		switch hidden := strings.HasPrefix(e.Name(), "."); {
		case e.IsDir() && !hidden:
			err = errors.Join(err, f.Sweep(ctx, dir+"/"+e.Name()))
		case !e.IsDir() && hidden && !strings.HasPrefix(e.Name(), ".nfs"):
			err = errors.Join(err, ignoreMissing(f.fs.Remove(filepath.Join(path, e.Name()))))
		}
	}
	return ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
