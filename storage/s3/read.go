package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/storage"
)

// headSize is how much Open fetches. Records that fit cost one request, and
// are read whole however often they are replaced.
const headSize = 256 << 10

var errReplaced = &requestError{text: "the file was replaced after it was opened"}

// A version is an object as one request saw it.
type version struct {
	size  int64
	etag  string
	nonce string
	head  []byte
}

func (b *backend) Open(ctx context.Context, name string) (storage.File, error) {
	key, err := b.key("open", name)
	if err != nil {
		return nil, err
	}
	v, err := b.peek(ctx, key, headSize)
	if err != nil {
		return nil, b.failed("opening", key, err)
	}
	return &file{ctx: ctx, backend: b, key: key, version: v}, nil
}

// stat is not a HEAD request, whose 404 is the same for a missing bucket.
func (b *backend) stat(ctx context.Context, key string) (version, error) {
	return b.peek(ctx, key, 1)
}

// peek returns the current version of an object with up to n of its bytes.
func (b *backend) peek(ctx context.Context, key string, n int64) (v version, err error) {
	in := &s3.GetObjectInput{Bucket: &b.bucket, Key: &key, Range: byteRange(0, n)}
	get := func(ctx context.Context) error {
		out, err := b.client.GetObject(ctx, in)
		if err != nil {
			return err
		}
		defer out.Body.Close()
		size, err := objectSize(out, 0)
		if err != nil {
			return err
		}
		v = version{size: size, etag: aws.ToString(out.ETag), nonce: out.Metadata[nonceKey], head: make([]byte, min(n, size))}
		_, err = readBody(out.Body, v.head)
		return err
	}
	if err = b.retry.do(ctx, get); answered(err, http.StatusRequestedRangeNotSatisfiable) {
		in.Range = nil // An empty object has no range.
		err = b.retry.do(ctx, get)
	}
	return v, err
}

type file struct {
	ctx     context.Context // ReadAt takes none
	backend *backend
	key     string
	version
}

func (f *file) Size() int64 { return f.size }

func (f *file) Version() string { return f.etag }

func (f *file) Close() error { return nil }

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	if off < 0 {
		return 0, f.backend.failed("reading", f.key, fmt.Errorf("offset %d: %w", off, fs.ErrInvalid))
	}
	want := int(min(int64(len(p)), max(f.size-off, 0)))
	if off < int64(len(f.head)) {
		n = copy(p, f.head[off:])
	}
	for n < want {
		err := f.backend.retry.do(f.ctx, func(ctx context.Context) error {
			got, err := f.fetch(ctx, p[n:want], off+int64(n))
			n += got
			if got > 0 {
				return nil // A body that made progress uses up no attempt.
			}
			return err
		})
		if answered(err, http.StatusPreconditionFailed) || answered(err, http.StatusRequestedRangeNotSatisfiable) {
			err = errReplaced
		}
		if err != nil {
			return n, f.backend.failed("reading", f.key, err)
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// fetch reads into p with one request.
func (f *file) fetch(ctx context.Context, p []byte, off int64) (int, error) {
	if f.etag == "" {
		return 0, errors.New("the service sends no ETag, so its versions of a file cannot be told apart")
	}
	out, err := f.backend.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &f.backend.bucket, Key: &f.key, Range: byteRange(off, int64(len(p))), IfMatch: &f.etag,
	})
	if err != nil {
		return 0, err
	}
	defer out.Body.Close()
	size, err := objectSize(out, off)
	if err != nil {
		return 0, err
	}
	// The service may have ignored If-Match.
	if size != f.size || strings.Trim(aws.ToString(out.ETag), `"`) != strings.Trim(f.etag, `"`) {
		return 0, errReplaced
	}
	return readBody(out.Body, p)
}

func byteRange(off, n int64) *string { return new(fmt.Sprintf("bytes=%d-%d", off, off+n-1)) }

// objectSize returns the whole object's size, given that the body starts at off.
func objectSize(out *s3.GetObjectOutput, off int64) (int64, error) {
	span := aws.ToString(out.ContentRange)
	if span == "" && off == 0 && out.ContentLength != nil && *out.ContentLength >= 0 {
		return *out.ContentLength, nil
	}
	var first, last, size int64
	if _, err := fmt.Sscanf(span, "bytes %d-%d/%d", &first, &last, &size); err != nil || first != off || size < 0 {
		return 0, fmt.Errorf("asked for the bytes from %d, but the service sent the range %q", off, span)
	}
	return size, nil
}

func readBody(body io.Reader, p []byte) (int, error) {
	n, err := io.ReadFull(body, p)
	if err != nil {
		return n, &requestError{text: "the answer broke off: " + err.Error(), transient: true}
	}
	return n, nil
}
