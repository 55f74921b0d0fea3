// Package s3 is the [storage.Backend] for Amazon S3 and compatible services.
// It is also a [storage.Cloner] and a [storage.Sweeper].
//
// The service must be strongly consistent and honour If-None-Match on writes.
// One that ignores the header lets several racing calls of Create succeed.
// The credentials must allow reading, writing, listing and deleting objects,
// and listing and aborting multipart uploads.
//
// A request that meets throttling, a server error or a broken connection is
// sent up to ten times in about half a minute. A connection counts as broken
// after a minute without traffic, or 15 minutes while the service copies or
// assembles an object.
//
// An open file reads under the context that it was opened with. It never mixes
// two versions: once the object is replaced, reads beyond its first 256 KiB
// fail.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

const (
	scheme        = "s3://"
	defaultRegion = "us-east-1"
)

func init() {
	storage.Register("s3", func(ctx context.Context, url string) (storage.Backend, error) { return Open(ctx, url, Options{}) })
}

// Open returns the Backend for a URL of the form s3://bucket/prefix, configured
// by the standard AWS environment variables and files. The prefix is optional
// and is not percent-decoded. A custom endpoint, such as AWS_ENDPOINT_URL, is
// addressed in path style, and the region defaults to us-east-1.
//
// Open sends nothing to the bucket, so a missing one fails the first use.
func Open(ctx context.Context, url string, opts Options) (storage.Backend, error) {
	location, ok := strings.CutPrefix(url, scheme)
	if !ok {
		return nil, fmt.Errorf("s3: %q is not of the form s3://bucket/prefix", url)
	}
	bucket, prefix, _ := strings.Cut(location, "/")
	cfg, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(defaultRegion))
	if err != nil {
		return nil, fmt.Errorf("s3: reading the AWS configuration: %w", describe(err))
	}
	return New(s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		if client, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
			o.HTTPClient = client.WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = remote.IdleConnections })
		}
	}), bucket, prefix, opts)
}

// New returns the Backend for the objects of bucket below prefix, which may be
// empty. It works on a copy of client with its own retry and checksum settings,
// and sends no request.
func New(client *s3.Client, bucket, prefix string, opts Options) (storage.Backend, error) {
	if client == nil {
		return nil, errors.New("s3: the client is nil")
	}
	if bucket == "" || strings.ContainsAny(bucket, "/@?# ") {
		// The name is not repeated, since it may be a URL's password.
		return nil, errors.New("s3: the bucket's name is empty or malformed: want s3://bucket/prefix, with credentials and endpoint in the environment")
	}
	prefix = strings.TrimSuffix(prefix, "/")
	if prefix != "" {
		if prefix == "." || !fs.ValidPath(prefix) {
			return nil, fmt.Errorf(`s3: the prefix %q must be UTF-8 without empty, "." or ".." elements`, prefix)
		}
		prefix += "/"
	}
	opts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	return &backend{
		client:   s3.New(client.Options(), adapt),
		bucket:   bucket,
		prefix:   prefix,
		parts:    newPartPool(opts),
		retry:    remote.NewPolicy(describe),
		copySize: maxPartSize,
	}, nil
}

func adapt(o *s3.Options) {
	// The SDK retries neither a body that breaks off nor anything at all once
	// an outage has used up its quota.
	o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
	// Many services refuse the SDK's trailing checksums. All know Content-MD5.
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	o.HTTPClient = remote.Transport(o.HTTPClient.Do)
}

type backend struct {
	client   *s3.Client
	bucket   string
	prefix   string // empty, or ends in a slash
	parts    *partPool
	retry    remote.Policy
	copySize int64 // the most that one request copies
}

func (b *backend) String() string { return strings.TrimSuffix(b.url(b.prefix), "/") }

func (b *backend) url(key string) string { return scheme + b.bucket + "/" + key }

func (b *backend) key(op, name string) (string, error) {
	return b.prefix + name, storage.CheckName(op, name)
}

// folder returns what the keys below dir start with.
func (b *backend) folder(op, dir string) (string, error) {
	if dir == "." {
		return b.prefix, nil
	}
	return b.prefix + dir + "/", storage.CheckName(op, dir)
}

// failed names the object that an error is about.
func (b *backend) failed(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, b.url(key), err)
}
