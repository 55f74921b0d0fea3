package s3

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

func (b *backend) Clone(ctx context.Context, from, to string) error {
	return b.CloneBy(ctx, from, to, func(ctx context.Context, source string, o bucket.Object, t bucket.Target) error {
		// Google copies an object of any size, and no parts.
		if o.Size > b.copySize && !b.dialect.google {
			return b.copyInParts(ctx, source, o, t)
		}
		return b.copyWhole(ctx, source, t)
	})
}

func (b *backend) copySource(key string) *string {
	return new(httpbinding.EscapePath(*b.bucket+"/"+key, false))
}

func (b *backend) copyWhole(ctx context.Context, source string, t bucket.Target) error {
	return b.Publish(ctx, t, func(ctx context.Context) error {
		_, err := b.client.CopyObject(ctx, &s3.CopyObjectInput{
			Bucket: b.bucket, Key: &t.Key, CopySource: b.copySource(source), Metadata: metadata(t), MetadataDirective: types.MetadataDirectiveReplace,
		}, b.dialect.condition(t))
		return err
	})
}

func (b *backend) copyInParts(ctx context.Context, source string, o bucket.Object, t bucket.Target) error {
	var u *upload
	err := b.Policy().Do(ctx, func(ctx context.Context) (err error) {
		u, err = b.startUpload(ctx, t)
		return err
	})
	if err != nil {
		return err
	}
	return b.Assemble(ctx, u, int((o.Size+b.copySize-1)/b.copySize), func(ctx context.Context, number int) error {
		start := int64(number-1) * b.copySize
		out, err := send(ctx, b.Policy().LongRunning(), b.client.UploadPartCopy, &s3.UploadPartCopyInput{
			Bucket: b.bucket, Key: &t.Key, UploadId: u.id, PartNumber: new(int32(number)), CopySource: b.copySource(source),
			CopySourceIfMatch: &o.Version, CopySourceRange: new(remote.Range{Start: start, Length: min(b.copySize, o.Size-start)}.Header()),
		})
		if err != nil {
			return err
		}
		if out.CopyPartResult == nil {
			return &remote.Error{Text: "the service did not confirm the copy"}
		}
		var crc32 *string
		if b.dialect.express {
			crc32 = out.CopyPartResult.ChecksumCRC32
		}
		u.note(number, out.CopyPartResult.ETag, crc32)
		return nil
	})
}
