package fetch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/cairn/cairn/storage/internal/remote"
)

// A Link is the address of a file. It remembers where that redirects to, and asks again when the
// target fails, as a signed one does once it has expired.
type Link struct {
	client *Client
	url    *url.URL
	target atomic.Pointer[url.URL]
}

// Link returns the link for an address at the client's server.
func (c *Client) Link(u *url.URL) *Link { return &Link{client: c, url: u} }

// Get is [Client.Get] for the file.
func (l *Link) Get(ctx context.Context, r remote.Range) (Answer, error) {
	if target := l.target.Load(); target != nil {
		a, err := l.client.Get(ctx, target, r)
		if err == nil {
			return a, nil
		}
		// A server that is busy would only be asked twice.
		failure := remote.As(err)
		if failure != nil && failure.Transient && failure.Status/100 == 4 {
			return a, err
		}
		l.target.CompareAndSwap(target, nil)
		if failure == nil || failure.Transient {
			return a, err
		}
	}
	a, err := l.client.Get(ctx, l.url, r)
	if err == nil && a.URL != l.url {
		l.target.Store(a.URL)
	}
	return a, err
}

// Reply returns the answer to a request for a range of a file's version. If the server has sent the whole
// file instead, Reply skips to the range.
func (a Answer) Reply(r remote.Range, version string) (remote.Reply, error) {
	reply := remote.Reply{Body: a.Body, ContentRange: a.Header.Get("Content-Range"), ContentLength: a.ContentLength, Version: version}
	if a.IsPart() {
		reply.ContentLength = -1 // It is not the file's.
	} else if reply.ContentRange == "" && r.Start > 0 && a.ContentLength > r.Start {
		if _, err := io.CopyN(io.Discard, a.Body, r.Start); err != nil {
			_ = a.Body.Close()
			return reply, err
		}
		reply.ContentRange = fmt.Sprintf("bytes %d-%d/%d", r.Start, a.ContentLength-1, a.ContentLength)
	}
	return reply, nil
}

// IsPart reports whether the server has honoured a range.
func (a Answer) IsPart() bool { return a.StatusCode == http.StatusPartialContent }
