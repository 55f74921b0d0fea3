package httpfs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"

	"github.com/cairn/cairn/storage/internal/remote"
)

// A download is a whole file from one answer, in a temporary file that has no name. Its version is its hash.
type download struct {
	*os.File
	size   int64
	hash   string
	header http.Header
}

func (d *download) Size() int64 { return d.size }

func (d *download) Version() string { return d.hash }

func (r *resource) snapshot(ctx context.Context) (*download, error) {
	file, err := os.CreateTemp("", "cairn-download-")
	if err != nil {
		return nil, fmt.Errorf("downloading %s: %w", r.name, &remote.Error{Text: err.Error() + ": set TMPDIR"})
	}
	d := &download{File: file}
	err = os.Remove(file.Name())
	if err == nil {
		err = r.policy.Do(ctx, func(ctx context.Context) error { return r.copyTo(ctx, d) })
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("downloading %s: %w", r.name, err), file.Close())
	}
	return d, nil
}

func (r *resource) copyTo(ctx context.Context, d *download) error {
	a, err := r.link.Get(ctx, remote.Range{})
	if err != nil {
		return err
	}
	defer a.Body.Close()
	if a.IsPart() || a.ContentLength < 0 && len(a.TransferEncoding) == 0 {
		return &remote.Error{Text: "the server does not say where the file ends, so a lost connection would cut it unnoticed", Status: a.StatusCode}
	}
	hash := sha256.New()
	d.size, err = io.Copy(io.MultiWriter(io.NewOffsetWriter(d.File, 0), hash), a.Body)
	if _, local := errors.AsType[*os.PathError](err); local {
		return &remote.Error{Text: err.Error() + ": set TMPDIR"}
	} else if err != nil {
		return &remote.Error{Text: "the answer broke off: " + err.Error(), Transient: true}
	}
	d.hash, d.header = fmt.Sprintf("%x", hash.Sum(nil)), a.Header
	return d.Truncate(d.size) // An earlier attempt may have met a longer version.
}

// A rangelessFile is at a server that ignores ranges. The first read beyond its start downloads it.
type rangelessFile struct {
	*remote.File
	ctx      context.Context // ReadAt takes none
	resource *resource

	mu    sync.Mutex
	whole *download
}

func (f *rangelessFile) ReadAt(p []byte, off int64) (int, error) {
	if off+int64(len(p)) <= remote.HeadSize {
		return f.File.ReadAt(p, off)
	}
	whole, err := f.downloaded()
	if err != nil {
		return 0, err
	}
	return whole.ReadAt(p, off)
}

// DropHead declines, since only Close frees the download.
func (*rangelessFile) DropHead() bool { return false }

func (f *rangelessFile) downloaded() (*download, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.whole != nil {
		return f.whole, nil
	}
	whole, err := f.resource.snapshot(f.ctx)
	if err != nil {
		return nil, err
	}
	if whole.size != f.Size() || f.resource.version(whole.header) != f.Version() {
		return nil, errors.Join(fmt.Errorf("reading %s: the file was replaced after it was opened", f.resource.name), whole.Close())
	}
	f.whole = whole
	return whole, nil
}

func (f *rangelessFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.whole == nil {
		return nil
	}
	return f.whole.Close()
}
