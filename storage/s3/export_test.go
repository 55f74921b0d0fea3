package s3

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

const (
	HeadSize    = remote.HeadSize
	MinPartSize = minPartSize
)

// Hurry shortens the pauses between attempts, and the silence that ends one.
func Hurry(b storage.Backend, stall time.Duration) {
	retry := b.(*backend).Policy()
	retry.FirstPause, retry.MaxPause, retry.Stall = time.Millisecond, time.Millisecond, stall
}

// SetCopySize makes Clone copy in parts without a file of over 5 GiB.
func SetCopySize(b storage.Backend, size int64) { b.(*backend).copySize = size }

// OpenAt is Open with all connections going to one address, so that no host's name is looked up.
func OpenAt(ctx context.Context, address, url string, opts Options) (storage.Backend, error) {
	return open(ctx, url, opts, func(t *http.Transport) {
		t.Proxy = nil
		t.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	})
}
