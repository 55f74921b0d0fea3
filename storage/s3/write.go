package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"io"
	"io/fs"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// smallFile is the size up to which a file does without a part's buffer.
const smallFile = 1 << 20

func (b *backend) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return b.write(ctx, name, write, false)
}

func (b *backend) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return b.write(ctx, name, write, true)
}

func (b *backend) write(ctx context.Context, name string, write func(io.Writer) error, exclusive bool) error {
	key, err := b.key("write", name)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return b.failed("writing", key, err)
	}
	w := &writer{ctx: ctx, backend: b, target: newTarget(key, exclusive), limit: b.parts.size}
	b.parts.enter()
	defer w.close()
	if err = write(w); err == nil {
		err = w.commit()
	}
	return b.failed("writing", key, err)
}

// A writer collects a file, and turns to a multipart upload once that outgrows
// one part. It remembers its first error, so that a callback which ignores one
// cannot publish a file with a hole in it.
type writer struct {
	ctx     context.Context
	backend *backend
	target  target
	buf     []byte
	limit   int64   // of the part in buf
	upload  *upload // nil while one part is enough
	err     error
}

func (w *writer) Write(p []byte) (n int, err error) {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	for w.err == nil && n < len(p) {
		if int64(len(w.buf)) == w.limit {
			w.err = w.flush()
			continue
		}
		more := int(min(int64(len(p)-n), w.limit-int64(len(w.buf))))
		if int64(cap(w.buf)) < w.limit && (w.upload != nil || len(w.buf)+more > smallFile) {
			w.buf = append(w.backend.parts.get(w.limit), w.buf...)
		}
		w.buf = append(w.buf, p[n:n+more]...)
		n += more
	}
	return n, w.err
}

// flush hands the buffer to the upload as its next part.
func (w *writer) flush() (err error) {
	b := w.backend
	if w.upload == nil {
		if w.upload, err = b.startUpload(w.ctx, w.target); err != nil {
			return err
		}
	}
	u, data := w.upload, w.buf
	w.buf = nil
	err = u.add(w.limit, func(ctx context.Context, number int32) (etag *string, err error) {
		defer b.parts.put(data)
		sum := contentMD5(data)
		err = b.retry.Do(ctx, func(ctx context.Context) error {
			out, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
				Bucket: &b.bucket, Key: &u.target.key, UploadId: u.id, PartNumber: &number,
				Body: bytes.NewReader(data), ContentMD5: sum,
			})
			if err == nil {
				etag = out.ETag
			}
			return err
		})
		return etag, err
	})
	w.limit = partSize(w.backend.parts.size, len(u.parts))
	return err
}

// partSize returns the size of the next part, after sent parts. The file's size is unknown, so parts
// grow late, but fast enough to hold terabytes.
func partSize(first int64, sent int) int64 {
	const steady, step = maxParts / 2, 500
	if sent < steady {
		return first
	}
	return min(first<<(1+(sent-steady)/step), maxPartSize)
}

func (w *writer) commit() error {
	if w.err != nil {
		return w.err
	}
	if w.upload != nil {
		if err := w.flush(); err != nil {
			return err
		}
		return w.upload.complete(w.ctx)
	}
	b, sum := w.backend, contentMD5(w.buf)
	return b.publish(w.ctx, w.target, b.retry, func(ctx context.Context) error {
		_, err := b.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &b.bucket, Key: &w.target.key, Metadata: w.target.metadata(), IfNoneMatch: w.target.ifNoneMatch(),
			Body: bytes.NewReader(w.buf), ContentMD5: sum,
		})
		return err
	})
}

func (w *writer) close() {
	if w.upload != nil {
		w.upload.close(w.ctx)
	}
	w.backend.parts.put(w.buf)
	w.backend.parts.leave()
	// A callback that kept the writer must not reach another file's buffer.
	w.buf, w.err = nil, fs.ErrClosed
}

// contentMD5 lets the service refuse bytes that were damaged on the way.
func contentMD5(data []byte) *string {
	sum := md5.Sum(data)
	return new(base64.StdEncoding.EncodeToString(sum[:]))
}
