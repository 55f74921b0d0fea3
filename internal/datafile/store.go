package datafile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/storage"
)

// A store is the half of [storage.Backend] that reads. All files of a group come from
// its store, which is Options.Storage itself, [mounts] or a [fileSystem].
type store interface {
	Open(ctx context.Context, path string) (storage.File, error)
	List(ctx context.Context, dir string) ([]storage.Entry, error)
}

// A stamp is what a store says about a file without reading it.
type stamp struct {
	size int64
	// version is an ETag or the modification time. ctime is the time of the inode's last
	// change: a chmod moves it too, but unlike version it cannot be set back. Each is
	// empty if the store does not have it.
	version, ctime string
}

func stampOf(f storage.File) stamp {
	switch f := f.(type) {
	case interface{ fileStamp() stamp }:
		return f.fileStamp()
	case versionedFile:
		return stamp{size: f.Size(), version: f.Version()}
	}
	return stamp{size: f.Size()}
}

type versionedFile interface {
	storage.File
	storage.Versioned
}

// Size implements part of [storage.File], for the files that embed their stamp.
func (s stamp) Size() int64 { return s.size }

func (s stamp) fileStamp() stamp { return s }

// hash returns 0 if the stamp may stay the same when the file changes.
func (s stamp) hash() uint64 {
	if s.version == "" {
		return 0
	}
	return max(xxh3.HashString(fmt.Sprintln(s.size, s.version, s.ctime)), 1)
}

func (g *Group) stat(ctx context.Context, path string) (stamp, error) {
	if fsys, ok := g.store.(fileSystem); ok {
		return fsys.stat(path)
	}
	f, err := g.store.Open(ctx, path)
	if err != nil {
		return stamp{}, err
	}
	return stampOf(f), f.Close()
}

// isDir fails with fs.ErrNotExist if nothing is at the path. If that is only because the store cannot list
// folders, the error is also errors.ErrUnsupported.
func (g *Group) isDir(ctx context.Context, path string) (bool, error) {
	if fsys, ok := g.store.(fileSystem); ok {
		return fsys.isDir(path)
	}
	if path != "." {
		if _, err := g.stat(ctx, path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) {
			return false, err
		}
	}
	entries, err := g.store.List(ctx, path)
	if errors.Is(err, errors.ErrUnsupported) {
		return false, errors.Join(fs.ErrNotExist, err)
	}
	if len(entries) == 0 && (err == nil || errors.Is(err, fs.ErrInvalid)) {
		err = fmt.Errorf("%s: %w", g.Name(path), fs.ErrNotExist)
	}
	return err == nil, err
}

// Name returns a path as messages show it.
func (g *Group) Name(path string) string {
	switch store, name := g.backendOf(path); {
	case store.Backend == nil:
		return path
	case name == ".":
		return store.String()
	default:
		return store.String() + "/" + name
	}
}

// location returns a name for a path that does not depend on the working directory.
// Its hash is part of the stored format.
func (g *Group) location(path string) string {
	fsys, ok := g.store.(fileSystem)
	if !ok {
		return g.Name(path)
	}
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	return fsys.fs.Name() + ":" + path
}
