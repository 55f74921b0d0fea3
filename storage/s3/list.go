package s3

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// The SDK decodes any page of XML or HTML, or none, as an empty listing.
var errNoListing = errors.New("the answer is not an S3 listing: check the endpoint")

func (b *backend) ListObjects(ctx context.Context, q bucket.Query, token string) (keys []string, next string, err error) {
	// XML cannot carry every name, hence the encoding.
	in := &s3.ListObjectsV2Input{Bucket: b.bucket, Prefix: &q.Prefix, EncodingType: types.EncodingTypeUrl, ContinuationToken: optional(token)}
	if q.Shallow {
		in.Delimiter = new("/")
	}
	page, err := b.client.ListObjectsV2(ctx, in)
	switch {
	case err != nil:
		return nil, "", err
	case page.IsTruncated == nil:
		return nil, "", errNoListing
	case *page.IsTruncated:
		next = aws.ToString(page.NextContinuationToken)
		if next == "" {
			return nil, "", bucket.ErrNoNextPage
		}
	}
	keys, err = pageKeys(page)
	return keys, next, err
}

func pageKeys(page *s3.ListObjectsV2Output) (keys []string, err error) {
	for _, object := range page.Contents {
		keys = append(keys, aws.ToString(object.Key))
	}
	for _, folder := range page.CommonPrefixes {
		keys = append(keys, aws.ToString(folder.Prefix))
	}
	if page.EncodingType != types.EncodingTypeUrl {
		return keys, nil
	}
	for i, key := range keys {
		if keys[i], err = url.QueryUnescape(key); err != nil {
			return nil, fmt.Errorf("the service listed the key %q: %w", key, err)
		}
	}
	return keys, nil
}
