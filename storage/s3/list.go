package s3

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/cairn/cairn/storage"
)

// The SDK decodes any page of XML or HTML, or none, as an empty listing.
var errNoListing = errors.New("the answer is not an S3 listing: check the endpoint")

var errNoNextPage = errors.New("the service cut a listing short without saying where it goes on")

func (b *backend) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	prefix, err := b.folder("list", dir)
	if err != nil {
		return nil, err
	}
	var entries []storage.Entry
	err = b.walk(ctx, prefix, new("/"), func(keys []string) error {
		for _, key := range keys {
			// Some tools mark a folder with an object that has no name in it.
			name, isDir := strings.CutSuffix(key[len(prefix):], "/")
			if name != "" && name[0] != '.' {
				entries = append(entries, storage.Entry{Name: name, IsDir: isDir})
			}
		}
		return nil
	})
	if err != nil {
		return nil, b.failed("listing", prefix, err)
	}
	// The service sorts folders by their names with the slash.
	slices.SortStableFunc(entries, func(a, b storage.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(entries), nil
}

// walk calls visit with each page of the keys that start with prefix. With a
// delimiter, those of a subfolder are one key that ends in it.
func (b *backend) walk(ctx context.Context, prefix string, delimiter *string, visit func(keys []string) error) error {
	// XML cannot carry every name, hence the encoding.
	in := &s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: &prefix, Delimiter: delimiter, EncodingType: types.EncodingTypeUrl}
	for {
		page, err := send(ctx, b.retry, b.client.ListObjectsV2, in)
		if err != nil {
			return err
		}
		keys, err := pageKeys(page, prefix)
		if err != nil {
			return err
		}
		if err := visit(keys); err != nil || !*page.IsTruncated {
			return err
		}
		if next := aws.ToString(page.NextContinuationToken); next == "" || next == aws.ToString(in.ContinuationToken) {
			return errNoNextPage
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

func pageKeys(page *s3.ListObjectsV2Output, prefix string) (keys []string, err error) {
	if page.IsTruncated == nil {
		return nil, errNoListing
	}
	for _, object := range page.Contents {
		keys = append(keys, aws.ToString(object.Key))
	}
	for _, folder := range page.CommonPrefixes {
		keys = append(keys, aws.ToString(folder.Prefix))
	}
	for i, key := range keys {
		if page.EncodingType == types.EncodingTypeUrl {
			if keys[i], err = url.QueryUnescape(key); err != nil {
				return nil, fmt.Errorf("the service listed the key %q: %w", key, err)
			}
		}
		if !strings.HasPrefix(keys[i], prefix) {
			return nil, fmt.Errorf("the service listed the key %q, which is outside the folder", keys[i])
		}
	}
	return keys, nil
}
