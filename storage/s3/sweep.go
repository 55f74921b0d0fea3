package s3

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cairn/cairn/storage/internal/bucket"
)

func (b *backend) Sweep(ctx context.Context, dir string) error {
	if b.dialect.google {
		return b.SweepScratch(ctx, dir)
	}
	return b.SweepUploads(ctx, dir)
}

func (b *backend) AbortUploads(ctx context.Context, prefix string) error {
	in := &s3.ListMultipartUploadsInput{Bucket: b.bucket, Prefix: &prefix}
	for {
		page, err := send(ctx, *b.Policy(), b.client.ListMultipartUploads, in)
		if err != nil {
			return err
		}
		// MinIO takes a prefix for a whole key. Without one, it lists the bucket's uploads.
		if in.Prefix != nil && len(page.Uploads) == 0 && fromMinIO(page) {
			in.Prefix = nil
			continue
		}
		for _, u := range page.Uploads {
			// A service that ignores the prefix must not cost others their uploads.
			if key := aws.ToString(u.Key); strings.HasPrefix(key, prefix) {
				if err := b.abort(ctx, u.Key, u.UploadId); err != nil {
					return fmt.Errorf("aborting the upload of %s: %w", key, err)
				}
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			return nil
		}
		if aws.ToString(page.NextKeyMarker) == aws.ToString(in.KeyMarker) &&
			aws.ToString(page.NextUploadIdMarker) == aws.ToString(in.UploadIdMarker) {
			return bucket.ErrNoNextPage
		}
		in.KeyMarker, in.UploadIdMarker = page.NextKeyMarker, page.NextUploadIdMarker
	}
}

func fromMinIO(page *s3.ListMultipartUploadsOutput) bool {
	answer, ok := awsmiddleware.GetRawResponse(page.ResultMetadata).(*smithyhttp.Response)
	return ok && strings.HasPrefix(answer.Header.Get("Server"), "MinIO")
}

func (b *backend) abort(ctx context.Context, key, id *string) error {
	_, err := send(ctx, *b.Policy(), b.client.AbortMultipartUpload, &s3.AbortMultipartUploadInput{Bucket: b.bucket, Key: key, UploadId: id})
	if hasCode(err, "NoSuchUpload") {
		return nil
	}
	return err
}
