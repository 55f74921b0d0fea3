package remote

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/cairn/cairn/internal/guard"
)

// IdleConnections covers parallel parts and reads, which the default of
// package http would make reconnect all the time.
const IdleConnections = 512

// progressKey finds the func() that tells watch of traffic.
type progressKey struct{}

// watch calls request, and cancels it once no byte has moved for the length of
// limit. A deadline would not do: it also ends large transfers on slow links.
func watch(ctx context.Context, limit time.Duration, first bool, request func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(limit, cancel)
	defer timer.Stop()
	err := request(context.WithValue(ctx, progressKey{}, func() {
		timer.Reset(limit)
		if first {
			guard.Moved(ctx)
		}
	}))
	if err != nil && ctx.Err() != nil {
		return &Error{Text: fmt.Sprintf("the connection was silent for %v", limit), Transient: true}
	}
	return err
}

// A Transport sends a request with its function, and reports the traffic of both bodies
// to the [Policy.Do] that the request's context comes from.
type Transport func(*http.Request) (*http.Response, error)

// NewTransport returns a Transport with connections of its own. It keeps to HTTP/1.1, because
// HTTP/2 would put all parallel transfers on one connection, whose rate services cap.
func NewTransport() Transport {
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		MaxIdleConnsPerHost: IdleConnections,
		IdleConnTimeout:     90 * time.Second,
		DisableCompression:  true,
		Protocols:           new(http.Protocols),
	}
	t.Protocols.SetHTTP1(true)
	return t.RoundTrip
}

// Do is RoundTrip, by the name that SDKs know.
func (t Transport) Do(req *http.Request) (*http.Response, error) { return t.RoundTrip(req) }

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	progress, ok := req.Context().Value(progressKey{}).(func())
	if !ok {
		return t(req)
	}
	if req.Body != nil && req.Body != http.NoBody {
		req = req.Clone(req.Context())
		req.Body = watchedBody{req.Body, progress}
	}
	resp, err := t(req)
	if err == nil {
		progress()
		resp.Body = watchedBody{resp.Body, progress}
	}
	return resp, err
}

type watchedBody struct {
	io.ReadCloser
	progress func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.progress()
	}
	return n, err
}
