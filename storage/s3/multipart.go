package s3

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// abortTime bounds the clean-up after a failed upload, which may be holding up
// a process that was told to stop. What it leaves is for Sweep.
const abortTime = 5 * time.Second

// An upload is a multipart upload. One goroutine adds its parts, and closes it.
type upload struct {
	backend *backend
	target  target
	id      *string

	ctx       context.Context // ends with the first failed part
	fail      context.CancelCauseFunc
	sending   sync.WaitGroup
	parts     []*types.CompletedPart
	completed bool
}

func (b *backend) startUpload(ctx context.Context, t target) (*upload, error) {
	out, err := send(ctx, b.retry, b.client.CreateMultipartUpload, &s3.CreateMultipartUploadInput{Bucket: &b.bucket, Key: &t.key, Metadata: t.metadata()})
	if err != nil {
		return nil, err
	}
	u := &upload{backend: b, target: t, id: out.UploadId}
	u.ctx, u.fail = context.WithCancelCause(ctx)
	return u, nil
}

// add waits until there is room for size bytes, and sends the next part in the
// background. Its error may be that of an earlier part.
func (u *upload) add(size int64, sendPart func(ctx context.Context, number int32) (etag *string, err error)) error {
	if len(u.parts) == maxParts {
		return fmt.Errorf("the file needs more than %d parts: raise Options.PartSize", maxParts)
	}
	done, err := u.backend.parts.admit(u.ctx, size)
	if err != nil {
		return u.err()
	}
	part := &types.CompletedPart{PartNumber: new(int32(len(u.parts) + 1))}
	u.parts = append(u.parts, part)
	u.sending.Go(func() {
		defer done()
		var err error
		if part.ETag, err = sendPart(u.ctx, *part.PartNumber); err != nil {
			u.fail(partError{*part.PartNumber, err})
		}
	})
	return nil
}

type partError struct {
	number int32
	err    error
}

func (e partError) Error() string { return fmt.Sprintf("part %d: %v", e.number, e.err) }
func (e partError) Unwrap() error { return e.err }

// err returns the first failure of a part, or else the context's error. It does not return a cause that
// the caller gave, which could be mistaken for an error about this file.
func (u *upload) err() error {
	if failure, ok := errors.AsType[partError](context.Cause(u.ctx)); ok {
		return failure
	}
	return u.ctx.Err()
}

func (u *upload) complete(ctx context.Context) error {
	u.sending.Wait()
	if err := u.err(); err != nil {
		return err
	}
	b, list := u.backend, &types.CompletedMultipartUpload{}
	for _, part := range u.parts {
		list.Parts = append(list.Parts, *part)
	}
	err := b.publish(ctx, u.target, b.retry.LongRunning(), func(ctx context.Context) error {
		_, err := b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: &b.bucket, Key: &u.target.key, UploadId: u.id, MultipartUpload: list, IfNoneMatch: u.target.ifNoneMatch(),
		})
		return err
	})
	u.completed = err == nil
	return err
}

// close stops the parts and aborts the upload, unless it was completed.
func (u *upload) close(ctx context.Context) {
	u.fail(nil)
	u.sending.Wait()
	if !u.completed {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTime)
		defer cancel()
		_ = u.backend.abort(ctx, &u.target.key, u.id) // The write's own error says more.
	}
}

func (b *backend) abort(ctx context.Context, key, id *string) error {
	_, err := send(ctx, b.retry, b.client.AbortMultipartUpload, &s3.AbortMultipartUploadInput{Bucket: &b.bucket, Key: key, UploadId: id})
	if hasCode(err, "NoSuchUpload") {
		return nil
	}
	return err
}
