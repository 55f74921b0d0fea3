package httpfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/fetch"
	"github.com/cairn/cairn/storage/internal/remote"
)

// A resource is a file at a server.
type resource struct {
	name    string
	policy  remote.Policy
	link    *fetch.Link
	address string // from addressHash
}

var errUnversioned = &remote.Error{Text: "the server tells no size or version"}

func (r *resource) open(ctx context.Context) (storage.File, error) {
	f, first, err := r.openRanges(ctx)
	if err == nil && isFresh(first.Header) {
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		f, first, err = r.openRanges(ctx)
		if err == nil && isFresh(first.Header) && first.Header.Get("ETag") == "" {
			err = errUnversioned // The time is that of the request.
		}
	}
	var file storage.File = f
	switch {
	case errors.Is(err, errUnversioned):
		file, err = r.snapshot(ctx)
	case err == nil && !first.IsPart() && f.Size() > remote.HeadSize:
		file = &rangelessFile{File: f, ctx: ctx, resource: r}
	}
	if err != nil {
		return nil, err
	}
	if err := r.checkNotPage(file, first.Header); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// openRanges also returns the answer that the file was opened with.
func (r *resource) openRanges(ctx context.Context) (f *remote.File, first fetch.Answer, err error) {
	f, err = remote.Open(ctx, r.policy, r.name, func(ctx context.Context, span remote.Range, version string) (remote.Reply, error) {
		a, err := r.link.Get(ctx, span)
		if err != nil {
			return remote.Reply{}, err
		}
		if version == "" {
			first, err = a, r.checkFirst(a)
		}
		if err != nil {
			_ = a.Body.Close()
			return remote.Reply{}, err
		}
		return a.Reply(span, r.version(a.Header))
	})
	return f, first, err
}

func (r *resource) version(h http.Header) string { return r.address + " " + validator(h) }

func (r *resource) checkFirst(a fetch.Answer) error {
	switch {
	case strings.HasSuffix(a.URL.Path, "/"+path.Base(r.name)+"/"):
		return &remote.Error{Text: "it is a folder", Status: a.StatusCode, Kind: fs.ErrNotExist}
	case validator(a.Header) == "", !a.IsPart() && a.ContentLength < 0, strings.HasSuffix(a.Header.Get("Content-Range"), "/*"):
		return errUnversioned
	}
	return nil
}

var pageStart = regexp.MustCompile(`(?i)^\x{FEFF}?\s*<(!doctype html|html)`)

// checkNotPage refuses what a server sends in place of a file, such as a login form or a page about the
// file. A reader of text or tokens would take it for data.
func (r *resource) checkNotPage(f storage.File, h http.Header) error {
	if !strings.HasPrefix(h.Get("Content-Type"), "text/html") || strings.HasPrefix(strings.ToLower(path.Ext(r.name)), ".htm") {
		return nil
	}
	start := make([]byte, 512)
	n, _ := f.ReadAt(start, 0)
	if !pageStart.Match(start[:n]) {
		return nil
	}
	return fmt.Errorf("%s is a web page, and not a file: use the link that downloads it: %w", r.name, fs.ErrNotExist)
}
