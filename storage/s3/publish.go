package s3

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/cairn/cairn/storage/internal/remote"
)

// nonceKey is the metadata entry by which a writer recognises its own object. The content would not do,
// since another writer may have sent the same bytes.
const nonceKey = "cairn-nonce"

// A target is where one write goes.
type target struct {
	key       string
	nonce     string
	exclusive bool // the key must be free
}

func newTarget(key string, exclusive bool) target {
	return target{key: key, nonce: rand.Text(), exclusive: exclusive}
}

func (t target) metadata() map[string]string { return map[string]string{nonceKey: t.nonce} }

func (t target) ifNoneMatch() *string {
	if t.exclusive {
		return new("*")
	}
	return nil
}

// publish sends the request that makes an object visible. If the answer to a success is lost, the retry
// fails, since the key is taken or the upload is gone. So after a failure that may follow a success,
// publish checks the object's nonce.
func (b *backend) publish(ctx context.Context, t target, retry remote.Policy, request func(context.Context) error) error {
	attempts := 0
	err := retry.Do(ctx, func(ctx context.Context) error {
		attempts++
		return request(ctx)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	// A proxy may have repeated the request, so even a first answer is in doubt.
	taken := t.exclusive && remote.Answered(err, http.StatusPreconditionFailed)
	if attempts == 1 && !taken && !remote.Answered(err, http.StatusNotFound) {
		return err
	}
	found, statErr := b.stat(ctx, t.key)
	switch {
	case statErr != nil && !errors.Is(statErr, fs.ErrNotExist):
		return fmt.Errorf("%w; whether the file was written is unknown: %w", err, statErr)
	case statErr == nil && found.Nonce == t.nonce:
		return nil
	case taken || t.exclusive && statErr == nil:
		return fs.ErrExist
	}
	return err
}
