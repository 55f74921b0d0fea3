// Package bucket is the [storage.Backend] for any object store. A back end supplies
// the requests of its service, as a [Service], and embeds a [Backend].
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

// A Service is an object store's API for one bucket. Its methods run inside the back end's
// [remote.Policy], so each sends its request once. The error for an absent object is of the kind
// fs.ErrNotExist, and that for an exclusive [Target] whose key is taken has the status 412.
type Service interface {
	// GetObject is a [remote.Get].
	GetObject(ctx context.Context, key string, r remote.Range, version string) (remote.Reply, error)
	StatObject(ctx context.Context, key string) (Object, error)
	PutObject(ctx context.Context, t Target, data []byte) error
	StartUpload(ctx context.Context, t Target) (Upload, error)
	// ListObjects returns the page of keys that a token names, which is empty for the first,
	// and the next page's token, which is empty after the last.
	ListObjects(ctx context.Context, q Query, token string) (keys []string, next string, err error)
	DeleteObject(ctx context.Context, key string) error
}

// An Object is what a service knows of a file.
type Object struct {
	Size           int64
	Version, Nonce string
}

// Parts say how large files are sent. A back end holds one part for each large file that
// is being written, and Parallel more.
type Parts struct {
	Size     int64
	Parallel int
}

// DefaultParts take 96 MiB for four files.
var DefaultParts = Parts{Size: 8 << 20, Parallel: 8}

// A Backend keeps files as the objects below a prefix.
type Backend struct {
	service Service
	policy  remote.Policy
	bucket  string // its URL
	prefix  string // empty, or ends in a slash
	parts   *partPool
}

// New returns the Backend for a prefix, which may be empty, of the bucket with the given URL.
func New(s Service, p remote.Policy, bucketURL, prefix string, parts Parts) (*Backend, error) {
	if storeurl.Conceal(prefix) != prefix {
		return nil, errors.New("the URL holds a signature, which would be stored with the run: put credentials in the environment")
	}
	prefix = strings.TrimSuffix(prefix, "/")
	if prefix != "" {
		if prefix == "." || !fs.ValidPath(prefix) {
			return nil, fmt.Errorf(`the prefix %q must be UTF-8 without empty, "." or ".." elements`, prefix)
		}
		prefix += "/"
	}
	return &Backend{service: s, policy: p, bucket: bucketURL, prefix: prefix, parts: newPartPool(parts)}, nil
}

// Policy is how the back end repeats requests.
func (b *Backend) Policy() *remote.Policy { return &b.policy }

// String returns a URL that opens the same store.
func (b *Backend) String() string { return strings.TrimSuffix(b.url(b.prefix), "/") }

func (b *Backend) url(key string) string { return b.bucket + "/" + key }

func (b *Backend) key(op, name string) (string, error) {
	return b.prefix + name, storage.CheckName(op, name)
}

// folder returns what the keys below dir start with.
func (b *Backend) folder(op, dir string) (string, error) {
	if dir == "." {
		return b.prefix, nil
	}
	return b.prefix + dir + "/", storage.CheckName(op, dir)
}

// failed names the object that an error is about.
func (b *Backend) failed(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, b.url(key), err)
}

// Open implements [storage.Backend].
func (b *Backend) Open(ctx context.Context, name string) (storage.File, error) {
	key, err := b.key("open", name)
	if err != nil {
		return nil, err
	}
	f, err := remote.Open(ctx, b.policy, b.url(key), func(ctx context.Context, r remote.Range, version string) (remote.Reply, error) {
		return b.service.GetObject(ctx, key, r, version)
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Stat returns what the service knows of the object with a key.
func (b *Backend) Stat(ctx context.Context, key string) (o Object, err error) {
	err = b.policy.Do(ctx, func(ctx context.Context) error {
		o, err = b.service.StatObject(ctx, key)
		return err
	})
	return o, err
}
