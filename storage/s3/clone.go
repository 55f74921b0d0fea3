package s3

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/cairn/cairn/storage/internal/remote"
)

func (b *backend) Clone(ctx context.Context, from, to string) error {
	source, err := b.key("clone", from)
	if err != nil {
		return err
	}
	key, err := b.key("clone", to)
	if err != nil {
		return err
	}
	err = b.clone(ctx, source, newTarget(key, true))
	if remote.Answered(err, http.StatusNotImplemented) {
		err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return b.failed("cloning "+b.url(source)+" to", key, err)
}

func (b *backend) clone(ctx context.Context, source string, t target) error {
	v, err := b.stat(ctx, source)
	if err != nil {
		return err
	}
	// Fewer services honour If-None-Match on a copy than on an upload.
	if _, err := b.stat(ctx, t.key); err == nil {
		return fs.ErrExist
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	source = httpbinding.EscapePath(b.bucket+"/"+source, false)
	if v.Size > b.copySize {
		return b.cloneInParts(ctx, source, v, t)
	}
	return b.publish(ctx, t, b.retry.LongRunning(), func(ctx context.Context) error {
		_, err := b.client.CopyObject(ctx, &s3.CopyObjectInput{
			Bucket: &b.bucket, Key: &t.key, CopySource: &source, IfNoneMatch: t.ifNoneMatch(),
			Metadata: t.metadata(), MetadataDirective: types.MetadataDirectiveReplace,
		})
		return err
	})
}

func (b *backend) cloneInParts(ctx context.Context, source string, v remote.Object, t target) error {
	u, err := b.startUpload(ctx, t)
	if err != nil {
		return err
	}
	defer u.close(ctx)
	for off := int64(0); off < v.Size; off += b.copySize {
		// A copy takes no memory here, but waits its turn like any other part.
		err := u.add(b.parts.size, func(ctx context.Context, number int32) (etag *string, err error) {
			out, err := send(ctx, b.retry.LongRunning(), b.client.UploadPartCopy, &s3.UploadPartCopyInput{
				Bucket: &b.bucket, Key: &t.key, UploadId: u.id, PartNumber: &number,
				CopySource: &source, CopySourceIfMatch: &v.Version, CopySourceRange: new(remote.Range{Start: off, Length: min(b.copySize, v.Size-off)}.Header()),
			})
			if err != nil {
				return nil, err
			}
			if out.CopyPartResult == nil {
				return nil, &remote.Error{Text: "the service did not confirm the copy"}
			}
			return out.CopyPartResult.ETag, nil
		})
		if err != nil {
			return err
		}
	}
	return u.complete(ctx)
}
