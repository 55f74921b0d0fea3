package s3

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/guard"
)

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
		return &requestError{text: fmt.Sprintf("the connection was silent for %v", limit), transient: true}
	}
	return err
}

// A watchedClient reports the traffic of both bodies to watch.
type watchedClient struct{ s3.HTTPClient }

func (c watchedClient) Do(req *http.Request) (*http.Response, error) {
	progress, ok := req.Context().Value(progressKey{}).(func())
	if !ok {
		return c.HTTPClient.Do(req)
	}
	if req.Body != nil && req.Body != http.NoBody {
		req = req.Clone(req.Context())
		req.Body = watchedBody{req.Body, progress}
	}
	resp, err := c.HTTPClient.Do(req)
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
