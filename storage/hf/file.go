package hf

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/fetch"
	"github.com/cairn/cairn/storage/internal/remote"
)

// A blob is a file of the commit. Its version is the Hub's hash of its content, so it outlasts
// commits that leave the file alone.
type blob struct {
	size    int64
	version string
	link    *fetch.Link
}

func (b *backend) link(path string) *fetch.Link {
	return b.client.Link(b.address(b.repo(), "resolve", b.commit, strings.ReplaceAll(url.PathEscape(path), "%2F", "/")))
}

// Open sends no request for a file that it knows, since the Hub limits their rate.
func (b *backend) Open(ctx context.Context, name string) (storage.File, error) {
	if err := storage.CheckName("open", name); err != nil {
		return nil, err
	}
	f := &file{ctx: ctx, backend: b, name: b.String() + "/" + name}
	if known, ok := b.blobs.Load(b.path(name)); ok {
		f.blob = known.(blob)
		return f, nil
	}
	f.link = b.link(b.path(name))
	ranges, err := remote.Open(ctx, b.client.Policy, f.name, f.get)
	if err != nil {
		return nil, err
	}
	f.ranges, f.size = ranges, ranges.Size()
	b.blobs.Store(b.path(name), f.blob)
	return f, nil
}

type file struct {
	blob
	ctx     context.Context // ReadAt takes none
	backend *backend
	name    string

	mu     sync.Mutex
	ranges *remote.File // nil until the first request
}

func (f *file) Size() int64 { return f.size }

func (f *file) Version() string { return f.version }

func (f *file) Close() error { return nil }

func (f *file) ReadAt(p []byte, off int64) (int, error) {
	ranges, err := f.opened()
	if err != nil {
		return 0, err
	}
	return ranges.ReadAt(p, off)
}

// DropHead is that of [remote.File].
func (f *file) DropHead() bool { return f.ranges != nil && f.ranges.DropHead() }

func (f *file) opened() (*remote.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ranges != nil {
		return f.ranges, nil
	}
	ranges, err := remote.Open(f.ctx, f.backend.client.Policy, f.name, f.get)
	if err != nil {
		return nil, err
	}
	if ranges.Size() != f.size {
		return nil, fmt.Errorf("%s is listed with %d bytes, but is served with %d", f.name, f.size, ranges.Size())
	}
	f.ranges = ranges
	return ranges, nil
}

// get ignores the ETags of the hosts that the Hub redirects to, which may differ from one link to the next.
func (f *file) get(ctx context.Context, r remote.Range, _ string) (remote.Reply, error) {
	a, err := f.link.Get(ctx, r)
	if err != nil {
		return remote.Reply{}, err
	}
	if commit := a.HomeHeader.Get("X-Repo-Commit"); commit != "" && commit != f.backend.commit {
		_ = a.Body.Close()
		return remote.Reply{}, &remote.Error{Text: fmt.Sprintf("asked for the commit %s, but the server sent %s", f.backend.commit, commit), Status: a.StatusCode}
	}
	if f.version == "" { // This is the first answer, within Open.
		hash := cmp.Or(a.HomeHeader.Get("X-Linked-Etag"), a.HomeHeader.Get("ETag"))
		f.version = cmp.Or(strings.Trim(strings.TrimPrefix(hash, "W/"), `"`), f.backend.commit+" "+f.name)
	}
	return a.Reply(r, f.version)
}
