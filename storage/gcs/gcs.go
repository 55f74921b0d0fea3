// Package gcs is the [storage.Backend] for Google Cloud Storage. It is also a
// [storage.Cloner] and a [storage.Sweeper].
//
// It uses Google's application default credentials, which must allow reading, writing,
// listing and deleting objects. Without any, a public bucket can be read. If
// STORAGE_EMULATOR_HOST is set, all requests go there, without credentials.
//
// A large file is sent as hidden objects of 8 MiB, eight at once, which the service then
// joins. Requests are repeated, and open files behave, as in package s3.
package gcs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"google.golang.org/api/option"
	api "google.golang.org/api/storage/v1"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

func init() {
	storage.Register("gs", Open)
	storage.Register("gcs", Open)
}

// quiet replaces the SDK's logger, which a variable can set to print tokens.
var quiet = slog.New(slog.DiscardHandler)

// Open returns the Backend for a URL of the form gs://bucket/prefix. The prefix is optional
// and is not percent-decoded.
//
// Open sends no request, so a missing bucket fails the first use.
func Open(ctx context.Context, url string) (storage.Backend, error) {
	b := new(backend)
	transport := remote.NewTransport()
	endpoint := os.Getenv("STORAGE_EMULATOR_HOST")
	if endpoint == "" {
		transport = authorize(transport, &b.login, defaultCredentials)
	}
	return b.open(ctx, url, endpoint, transport)
}

// A backend is a bucket.Backend, and the bucket.Service below it.
type backend struct {
	*bucket.Backend
	objects *api.ObjectsService
	bucket  string
	login   bucket.Login
}

// open takes an empty endpoint for Google's.
func (b *backend) open(ctx context.Context, url, endpoint string, transport remote.Transport) (storage.Backend, error) {
	scheme, location, _ := strings.Cut(url, "://")
	name, prefix, _ := strings.Cut(location, "/")
	if scheme != "gs" && scheme != "gcs" || name == "" || strings.ContainsAny(name, "@?#: ") {
		// The URL is not repeated, since it may hold a password.
		return nil, errors.New("gcs: the URL is not of the form gs://bucket/prefix, with credentials in the environment")
	}
	opts := []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: storedBytes(transport)}), option.WithLogger(quiet)}
	if endpoint != "" {
		if !storage.IsURL(endpoint) {
			endpoint = "http://" + endpoint
		}
		opts = append(opts, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/storage/v1/"))
	}
	service, err := api.NewService(ctx, opts...)
	if err != nil {
		return nil, fmt.Errorf("gcs: %w", remote.Describe(err))
	}
	b.objects, b.bucket = service.Objects, name
	if b.Backend, err = bucket.New(b, b.login.Policy(describe), "gs://"+name, prefix, bucket.DefaultParts); err != nil {
		return nil, fmt.Errorf("gcs: %w", err)
	}
	return b, nil
}

// storedBytes has a download accept gzip. The service would otherwise decompress an object
// that was stored with that encoding, and ignore the range.
func storedBytes(send remote.Transport) remote.Transport {
	return func(req *http.Request) (*http.Response, error) {
		if req.URL.Query().Get("alt") == "media" {
			req = req.Clone(req.Context())
			req.Header.Set("Accept-Encoding", "gzip")
		}
		return send(req)
	}
}

func (b *backend) Sweep(ctx context.Context, dir string) error { return b.SweepScratch(ctx, dir) }
