package s3

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

func (b *backend) Sweep(ctx context.Context, dir string) error {
	prefix, err := b.folder("sweep", dir)
	if err != nil {
		return err
	}
	return b.failed("sweeping", prefix, b.sweep(ctx, prefix))
}

func (b *backend) sweep(ctx context.Context, prefix string) error {
	in := &s3.ListMultipartUploadsInput{Bucket: &b.bucket, Prefix: &prefix}
	for {
		page, err := send(ctx, b.retry, b.client.ListMultipartUploads, in)
		if err != nil {
			return err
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
			return errNoNextPage
		}
		in.KeyMarker, in.UploadIdMarker = page.NextKeyMarker, page.NextUploadIdMarker
	}
}
