// Package s3 is the [storage.Backend] for Amazon S3 and compatible services.
// It is also a [storage.Cloner] and a [storage.Sweeper].
//
// The service must be strongly consistent and honour If-None-Match on writes.
// One that ignores the header lets several racing calls of Create succeed.
// The credentials must allow reading, writing, listing and deleting objects,
// and listing and aborting multipart uploads.
// Without credentials, requests are unsigned, so a public bucket can be read.
//
// Some services speak a dialect of S3. It is known by the endpoint, or by the
// URL's scheme if the endpoint has a name of your own:
//
//	s3+gcs://      Google Cloud Storage, with an HMAC key
//	s3+oss://      Alibaba Cloud OSS
//	s3+virtual://  CoreWeave, and any service that wants the bucket in the host's name
//
// A directory bucket of S3 Express is known by its name.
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
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

const defaultRegion = "us-east-1"

func init() {
	for scheme := range dialects {
		storage.Register(scheme, func(ctx context.Context, url string) (storage.Backend, error) { return Open(ctx, url, Options{}) })
	}
}

// Open returns the Backend for a URL of the form s3://bucket/prefix, configured
// by the standard AWS environment variables and files. The prefix is optional
// and is not percent-decoded. A custom endpoint, such as AWS_ENDPOINT_URL, is
// addressed in path style unless its dialect forbids that, and the region
// defaults to us-east-1.
//
// Open sends nothing to the bucket, so a missing one fails the first use.
func Open(ctx context.Context, url string, opts Options) (storage.Backend, error) {
	return open(ctx, url, opts, func(t *http.Transport) { t.MaxIdleConnsPerHost = remote.IdleConnections })
}

func open(ctx context.Context, url string, opts Options, tune func(*http.Transport)) (storage.Backend, error) {
	scheme, location, _ := strings.Cut(url, "://")
	if _, ok := dialects[scheme]; !ok {
		return nil, errors.New("s3: the URL is not of the form s3://bucket/prefix")
	}
	name, prefix, _ := strings.Cut(location, "/")
	cfg, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(defaultRegion), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("s3: reading the AWS configuration: %w", describe(err))
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		if client, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
			o.HTTPClient = client.WithTransportOptions(tune)
		}
	})
	return newBackend(client, scheme, name, prefix, opts)
}

// New returns the Backend for the objects of bucket below prefix, which may be
// empty. It works on a copy of client with its own retry and checksum settings,
// and sends no request.
func New(client *s3.Client, bucket, prefix string, opts Options) (storage.Backend, error) {
	if client == nil {
		return nil, errors.New("s3: the client is nil")
	}
	return newBackend(client, schemeOf(client.Options()), bucket, prefix, opts)
}

// A backend is a bucket.Backend, and the bucket.Service below it.
type backend struct {
	*bucket.Backend
	client   *s3.Client
	bucket   *string
	dialect  dialect
	login    bucket.Login
	copySize int64 // the most that one request copies
}

func newBackend(client *s3.Client, scheme, name, prefix string, opts Options) (storage.Backend, error) {
	if name == "" || strings.ContainsAny(name, "/@?# ") {
		// The name is not repeated, since it may be a URL's password.
		return nil, errors.New("s3: the bucket's name is empty or malformed: want s3://bucket/prefix, with credentials and endpoint in the environment")
	}
	parts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	b := &backend{bucket: &name, dialect: chooseDialect(scheme, client.Options().BaseEndpoint, name), copySize: bucket.MaxPartSize}
	b.client = s3.New(client.Options(), b.adapt)
	if b.Backend, err = bucket.New(b, b.login.Policy(describe), scheme+"://"+name, prefix, parts); err != nil {
		return nil, fmt.Errorf("s3: %w", err)
	}
	return b, nil
}

func (b *backend) adapt(o *s3.Options) {
	// The SDK retries neither a body that breaks off nor anything at all once
	// an outage has used up its quota.
	o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
	// Many services refuse the SDK's trailing checksums.
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	o.HTTPClient = remote.Transport(o.HTTPClient.Do)
	b.dialect.adapt(o)
	allowUnsigned(o, &b.login)
}

// setSigner also drops the schemes that the SDK has built around the old signer.
func setSigner(o *s3.Options, signer s3.HTTPSignerV4) { o.HTTPSignerV4, o.AuthSchemes = signer, nil }

// send is Policy.Do for a method of the client that has no body to rewind or to read.
func send[In, Out any](ctx context.Context, p remote.Policy, method func(context.Context, In, ...func(*s3.Options)) (Out, error), in In) (out Out, err error) {
	err = p.Do(ctx, func(ctx context.Context) error {
		out, err = method(ctx, in)
		return err
	})
	return out, err
}

// optional leaves an empty field out of a request.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
