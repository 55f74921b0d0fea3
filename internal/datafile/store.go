package datafile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/spf13/afero"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/storage"
)

// A tree is a file system or a store. Its paths have slashes.
type tree interface {
	// isDir fails with fs.ErrNotExist if nothing is at the path.
	isDir(ctx context.Context, path string) (bool, error)
	list(ctx context.Context, dir string) ([]storage.Entry, error)
	stat(ctx context.Context, path string) (stamp, error)
	open(ctx context.Context, path string) (*handle, error)
	// describe names a path for messages, and locate from any folder.
	describe(path string) string
	locate(path string) string
}

// A handle is an open file. ReadAt may be called concurrently.
type handle struct {
	io.ReaderAt
	io.Closer
	stamp
}

// A stamp is what a tree says of a file without reading it.
type stamp struct {
	size int64
	// version changes when the file is written. touched may change without that,
	// but cannot be set back. Either is empty if the tree does not say.
	version, touched string
}

// hash returns 0 if the stamp may stay the same when the file does not.
func (s stamp) hash() uint64 {
	if s.version == "" {
		return 0
	}
	return max(xxh3.HashString(fmt.Sprintln(s.size, s.version, s.touched)), 1)
}

type aferoTree struct{ fs afero.Fs }

func (t aferoTree) isDir(_ context.Context, path string) (bool, error) {
	info, err := t.fs.Stat(path)
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		err = &fs.PathError{Op: "stat", Path: path, Err: fs.ErrNotExist}
	}
	return err == nil && info.IsDir(), err
}

func (t aferoTree) list(ctx context.Context, dir string) ([]storage.Entry, error) {
	infos, err := afero.NewIOFS(t.fs).ReadDir(dir)
	entries := make([]storage.Entry, len(infos))
	for i, info := range infos {
		entries[i] = storage.Entry{Name: info.Name(), IsDir: info.IsDir()}
		if info.Type()&fs.ModeSymlink != 0 {
			// A broken link counts as a file, and fails if it is opened.
			entries[i].IsDir, _ = t.isDir(ctx, path.Join(dir, info.Name()))
		}
	}
	return entries, err
}

func (t aferoTree) stat(_ context.Context, path string) (stamp, error) {
	info, err := t.fs.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	if !info.Mode().IsRegular() {
		return stamp{}, fmt.Errorf("%s is not a regular file, so it could not be read again after a resume", path)
	}
	s := stampOf(info)
	var stat unix.Stat_t
	if _, ok := t.fs.(*afero.OsFs); ok && unix.Stat(path, &stat) == nil {
		s.touched = fmt.Sprint(stat.Ctim.Nano())
	}
	return s, nil
}

func stampOf(info fs.FileInfo) stamp {
	s := stamp{size: info.Size()}
	if t := info.ModTime(); !t.IsZero() {
		s.version = fmt.Sprint(t.UnixNano())
	}
	return s
}

func (t aferoTree) open(ctx context.Context, path string) (*handle, error) {
	if _, err := t.stat(ctx, path); err != nil { // Opening a pipe would block.
		return nil, err
	}
	f, err := t.fs.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	h := &handle{&inTurns{r: f}, f, stampOf(info)}
	var stat unix.Stat_t
	if f, ok := f.(*os.File); ok && unix.Fstat(int(f.Fd()), &stat) == nil {
		h.ReaderAt, h.touched = f, fmt.Sprint(stat.Ctim.Nano())
	}
	return h, nil
}

func (aferoTree) describe(path string) string { return path }

func (t aferoTree) locate(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	return t.fs.Name() + ":" + path
}

// inTurns is for the files of afero whose ReadAt moves one shared offset.
type inTurns struct {
	mu sync.Mutex
	r  io.ReaderAt
}

func (t *inTurns) ReadAt(p []byte, offset int64) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.r.ReadAt(p, offset)
}

type backendTree struct{ store storage.Backend }

func (t backendTree) isDir(ctx context.Context, name string) (bool, error) {
	if name != "." {
		f, err := t.store.Open(ctx, name)
		if err == nil {
			return false, f.Close()
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) {
			return false, err
		}
	}
	entries, err := t.store.List(ctx, name)
	if len(entries) == 0 && (err == nil || errors.Is(err, fs.ErrInvalid)) {
		err = fmt.Errorf("%s: %w", t.describe(name), fs.ErrNotExist)
	}
	return err == nil, err
}

func (t backendTree) list(ctx context.Context, dir string) ([]storage.Entry, error) {
	return t.store.List(ctx, dir)
}

func (t backendTree) stat(ctx context.Context, name string) (stamp, error) {
	h, err := t.open(ctx, name)
	if err != nil {
		return stamp{}, err
	}
	return h.stamp, h.Close()
}

func (t backendTree) open(ctx context.Context, name string) (*handle, error) {
	f, err := t.store.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	h := &handle{f, f, stamp{size: f.Size()}}
	if v, ok := f.(storage.Versioned); ok {
		h.version = v.Version()
	}
	return h, nil
}

func (t backendTree) describe(name string) string { return t.store.String() + "/" + name }

func (t backendTree) locate(name string) string { return t.describe(name) }
