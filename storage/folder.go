package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
)

// A folder is the Backend over a file system. The operating system and afero
// share all of it but the way in which a temporary file gets its final name.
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
	if err := f.makeDir(filepath.Dir(path)); err != nil {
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
	if err = f.makeDir(filepath.Dir(path)); err == nil {
		err = f.link(source, path)
	}
	if err == nil {
		err = durable.SyncDir(f.fs, filepath.Dir(path))
	}
	return writeError(path, err)
}

func (f *folder) makeDir(dir string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.durable == nil || len(f.durable) > maxRemembered {
		f.durable = make(map[string]bool)
	}
	return durable.MkdirAll(f.fs, dir, f.durable)
}

func (f *folder) Open(ctx context.Context, name string) (File, error) {
	path, err := f.path(ctx, "open", name)
	if err != nil {
		return nil, err
	}
	handle, err := f.fs.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := handle.Stat()
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a folder: %w", path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, errors.Join(err, handle.Close())
	}
	if f.lockReads {
		return &lockedFile{file: file{handle, info.Size()}}, nil
	}
	return file{handle, info.Size()}, nil
}

type file struct {
	afero.File
	size int64
}

func (f file) Size() int64 { return f.size }

func (f *folder) List(ctx context.Context, dir string) ([]Entry, error) {
	path, err := f.root, ctx.Err()
	if dir != "." {
		path, err = f.path(ctx, "list", dir)
	}
	if err != nil {
		return nil, err
	}
	infos, err := afero.ReadDir(f.fs, path)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	var entries []Entry
	for _, info := range infos {
		if !strings.HasPrefix(info.Name(), ".") {
			entries = append(entries, Entry{Name: info.Name(), IsDir: info.IsDir()})
		}
	}
	return entries, nil
}

func (f *folder) Delete(ctx context.Context, name string) error {
	path, err := f.path(ctx, "delete", name)
	if err != nil {
		return err
	}
	if err := ignoreMissing(f.fs.Remove(path)); err != nil {
		return err
	}
	return ignoreMissing(durable.SyncDir(f.fs, filepath.Dir(path)))
}

func (f *folder) DeleteAll(ctx context.Context, dir string) error {
	path, err := f.path(ctx, "delete", dir)
	if err != nil {
		return err
	}
	return f.fs.RemoveAll(path)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
