package datafile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/storage"
)

// mounts is the store of a group whose patterns are URLs. Each store that they name is a folder at its
// top, so no path holds a password or a signature, and a set may span several stores.
type mounts struct {
	folders map[string]string // by the store's URL
	stores  map[string]mount  // by folder
}

type mount struct {
	storage.Backend
	// query tells apart the files of web addresses that differ in nothing else.
	query string
}

// add opens the store of a URL, unless it is open already, and returns the path that the URL stands for.
func (m *mounts) add(ctx context.Context, url string) (string, error) {
	root, name := storeurl.Split(url)
	if m.folders[root] == "" {
		b, err := storage.Open(ctx, root)
		if err != nil {
			return "", err
		}
		m.folders[root] = fmt.Sprintf("<%d>", len(m.folders))
		m.stores[m.folders[root]] = mount{b, storeurl.Query(root)}
	}
	return m.folders[root] + "/" + name, nil
}

// resolve returns the store that a path is in, and the name there. The store is nil if there is none.
func (m *mounts) resolve(path string) (mount, string) {
	folder, name, _ := strings.Cut(path, "/")
	return m.stores[folder], cmp.Or(name, ".")
}

func (m *mounts) Open(ctx context.Context, path string) (storage.File, error) {
	store, name := m.resolve(path)
	if store.Backend == nil || name == "." {
		return nil, storage.CheckName("open", ".")
	}
	return store.Open(ctx, name)
}

func (m *mounts) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	store, name := m.resolve(dir)
	if store.Backend == nil {
		return nil, nil
	}
	return store.List(ctx, name)
}

// locate turns URLs into paths. It must be called before any file is opened.
func (g *Group) locate(ctx context.Context, patterns []string) (paths []string, err error) {
	switch {
	case !slices.ContainsFunc(patterns, storage.IsURL):
		return patterns, nil
	case g.Storage != nil || g.FS != nil:
		return nil, errors.New("a URL names its own store: leave out Options.Storage and Options.FS, or give a path within them")
	case slices.ContainsFunc(patterns, func(p string) bool { return !storage.IsURL(p) }):
		return nil, errors.New("the paths must all be local, or all be URLs")
	}
	m, ok := g.store.(*mounts)
	if !ok {
		m = &mounts{make(map[string]string), make(map[string]mount)}
		g.useRemote(m)
	}
	paths = make([]string, len(patterns))
	for i, url := range patterns {
		if paths[i], err = m.add(ctx, url); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// backendOf returns the remote store that a path is in, if any, and the name there.
func (g *Group) backendOf(path string) (mount, string) {
	if m, ok := g.store.(*mounts); ok {
		return m.resolve(path)
	}
	return mount{Backend: g.Storage}, path
}
