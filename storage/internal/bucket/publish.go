package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/cairn/cairn/storage/internal/remote"
)

// A Target is where one write goes.
type Target struct {
	Key string
	// Nonce goes into the object's metadata, so that the writer can recognise its own object.
	// The content would not do, since another writer may have sent the same bytes.
	Nonce string
	// Exclusive is set if the key must be free.
	Exclusive bool
}

func newTarget(key string, exclusive bool) Target {
	return Target{Key: key, Nonce: rand.Text(), Exclusive: exclusive}
}

// scratchMark starts the name of a scratch object. The dot keeps it out of listings.
const scratchMark = ".cairn-upload-"

// Scratch returns the target of a temporary object that the write needs. It lies in the
// file's folder, so that it goes with that folder, and [Backend.SweepScratch] finds it.
func (t Target) Scratch(name string) Target {
	folder := t.Key[:strings.LastIndexByte(t.Key, '/')+1]
	return Target{Key: folder + scratchMark + t.Nonce + "-" + name, Nonce: t.Nonce}
}

// Publish sends a request that makes an object visible, and may take long. If the answer to
// a success is lost, the retry fails, since the key is taken or the upload is gone. So after
// a failure that may follow a success, Publish checks the object's nonce.
func (b *Backend) Publish(ctx context.Context, t Target, request func(context.Context) error) error {
	return b.publish(ctx, t, b.policy.LongRunning(), request)
}

func (b *Backend) publish(ctx context.Context, t Target, p remote.Policy, request func(context.Context) error) error {
	attempts := 0
	err := p.Do(ctx, func(ctx context.Context) error {
		attempts++
		return request(ctx)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	// A proxy may have repeated the request, so even a first answer is in doubt.
	taken := t.Exclusive && remote.Answered(err, http.StatusPreconditionFailed)
	if attempts == 1 && !taken && !remote.Answered(err, http.StatusNotFound) && !errors.Is(err, ErrStartAgain) {
		return err
	}
	found, statErr := b.Stat(ctx, t.Key)
	switch {
	case statErr != nil && !errors.Is(statErr, fs.ErrNotExist):
		return fmt.Errorf("%w; whether the file was written is unknown: %w", err, statErr)
	case statErr == nil && found.Nonce == t.Nonce:
		return nil
	case taken || t.Exclusive && statErr == nil:
		return fs.ErrExist
	}
	return err
}

// A Copy publishes the object with the key source at a target, without downloading it.
type Copy func(ctx context.Context, source string, o Object, t Target) error

// CloneBy is [storage.Cloner]'s method, for a service that can copy.
func (b *Backend) CloneBy(ctx context.Context, from, to string, copyObject Copy) error {
	source, err := b.key("clone", from)
	if err != nil {
		return err
	}
	key, err := b.key("clone", to)
	if err != nil {
		return err
	}
	err = b.clone(ctx, source, newTarget(key, true), copyObject)
	if remote.Answered(err, http.StatusNotImplemented) {
		err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return b.failed("cloning "+b.url(source)+" to", key, err)
}

func (b *Backend) clone(ctx context.Context, source string, t Target, copyObject Copy) error {
	o, err := b.Stat(ctx, source)
	if err != nil {
		return err
	}
	// Fewer services honour a condition on a copy than on an upload.
	_, err = b.Stat(ctx, t.Key)
	switch {
	case err == nil:
		return fs.ErrExist
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return copyObject(ctx, source, o, t)
}
