package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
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

func (b *backend) Delete(ctx context.Context, name string) error {
	key, err := b.key("delete", name)
	if err != nil {
		return err
	}
	return b.failed("deleting", key, b.deleteKey(ctx, key))
}

func (b *backend) DeleteAll(ctx context.Context, dir string) error {
	key, err := b.key("delete", dir)
	if err != nil {
		return err
	}
	prefix := key + "/"
	// Uploads go first, or one could finish behind the listing. The files go
	// even if the credentials do not allow a sweep.
	sweepErr := b.sweep(ctx, prefix)
	return b.failed("deleting", prefix, cmp.Or(b.deleteTree(ctx, prefix), sweepErr))
}

// deleteTree deletes the files below prefix and then their folders, innermost
// first. Services that have real folders would go on listing the empty ones.
func (b *backend) deleteTree(ctx context.Context, prefix string) error {
	folders := map[string]bool{prefix: true}
	err := b.walk(ctx, prefix, nil, func(keys []string) error {
		for _, key := range keys {
			for i := len(prefix); i < len(key); i++ {
				if key[i] == '/' {
					folders[key[:i+1]] = true
				}
			}
		}
		return b.deleteKeys(ctx, slices.DeleteFunc(keys, func(key string) bool { return folders[key] }))
	})
	if err != nil {
		return err
	}
	keys := slices.Sorted(maps.Keys(folders))
	slices.Reverse(keys)
	return b.deleteKeys(ctx, keys)
}

func (b *backend) deleteKey(ctx context.Context, key string) error {
	_, err := send(ctx, b.retry, b.client.DeleteObject, &s3.DeleteObjectInput{Bucket: &b.bucket, Key: &key})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (b *backend) deleteKeys(ctx context.Context, keys []string) error {
	var objects []types.ObjectIdentifier
	for _, key := range keys {
		// The XML of a batch would mangle some characters that do not print.
		if !strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			objects = append(objects, types.ObjectIdentifier{Key: &key})
		} else if err := b.deleteKey(ctx, key); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(objects, maxBatch) {
		if err := b.retry.Do(ctx, func(ctx context.Context) error { return b.deleteBatch(ctx, batch) }); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) deleteBatch(ctx context.Context, batch []types.ObjectIdentifier) error {
	in := &s3.DeleteObjectsInput{Bucket: &b.bucket, Delete: &types.Delete{Objects: batch, Quiet: new(true)}}
	// Older services demand Content-MD5, which the SDK no longer sends.
	out, err := b.client.DeleteObjects(ctx, in, s3.WithAPIOptions(smithyhttp.AddContentChecksumMiddleware))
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
