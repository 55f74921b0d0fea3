package s3

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cairn/cairn/storage/internal/remote"
)

// maxBatch is the limit of S3 on the keys that one request deletes.
const maxBatch = 1000

func (b *backend) DeleteObject(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.bucket, Key: &key})
	return err
}

func (b *backend) DeleteBatches(ctx context.Context, keys []string) (left []string, err error) {
	var objects []types.ObjectIdentifier
	for _, key := range keys {
		// The XML of a batch would mangle some characters that do not print.
		if b.dialect.google || strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			left = append(left, key)
		} else {
			objects = append(objects, types.ObjectIdentifier{Key: &key})
		}
	}
	for batch := range slices.Chunk(objects, maxBatch) {
		if err := b.Policy().Do(ctx, func(ctx context.Context) error { return b.deleteBatch(ctx, batch) }); err != nil {
			return nil, err
		}
	}
	return left, nil
}

func (b *backend) deleteBatch(ctx context.Context, batch []types.ObjectIdentifier) error {
	in := &s3.DeleteObjectsInput{Bucket: b.bucket, Delete: &types.Delete{Objects: batch, Quiet: new(true)}}
	out, err := b.client.DeleteObjects(ctx, in, func(o *s3.Options) {
		// Older services demand Content-MD5, which the SDK no longer sends.
		if !b.dialect.express {
			o.APIOptions = append(o.APIOptions, smithyhttp.AddContentChecksumMiddleware)
		}
	})
	if err != nil {
		return err
	}
	// The request as a whole succeeds even if every key fails.
	for _, failure := range out.Errors {
		if code := aws.ToString(failure.Code); code != "NoSuchKey" {
			text := fmt.Sprintf("%s: %s: %s", aws.ToString(failure.Key), code, aws.ToString(failure.Message))
			return &remote.Error{Text: text, Code: code, Transient: transientCode(code)}
		}
	}
	return nil
}
