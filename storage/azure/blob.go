package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

// nonceKey is the metadata entry for a target's nonce. It must be an identifier of C#.
const nonceKey = "cairn_nonce"

type metadata = map[string]*string

// lookUp ignores case, which HTTP does not keep.
func lookUp(m metadata, key string) string {
	for name, v := range m {
		if strings.EqualFold(name, key) {
			return value(v)
		}
	}
	return ""
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// isFolder recognises the empty blob that stands for a folder in a hierarchical namespace.
func isFolder(m metadata) bool { return strings.EqualFold(lookUp(m, "hdi_isfolder"), "true") }

var errFolder = &remote.Error{Text: "it is a folder", Status: http.StatusNotFound, Kind: fs.ErrNotExist}

func (b *backend) blob(key string) *blockblob.Client { return b.client.NewBlockBlobClient(key) }

func (b *backend) GetObject(ctx context.Context, key string, r remote.Range, version string) (remote.Reply, error) {
	opts := &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: r.Start, Count: r.Length}}
	if version != "" {
		opts.AccessConditions = &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(version))}}
	}
	out, err := b.blob(key).DownloadStream(ctx, opts)
	switch {
	case err != nil:
		return remote.Reply{}, err
	case out.Body == nil || out.ContentLength == nil:
		return remote.Reply{}, errors.New("the answer is not a blob: check the endpoint")
	case isFolder(out.Metadata):
		_ = out.Body.Close()
		return remote.Reply{}, errFolder
	}
	return remote.Reply{Body: out.Body, ContentRange: value(out.ContentRange), ContentLength: *out.ContentLength, Version: string(value(out.ETag))}, nil
}

func (b *backend) StatObject(ctx context.Context, key string) (bucket.Object, error) {
	out, err := b.blob(key).GetProperties(ctx, nil)
	return bucket.Object{Size: value(out.ContentLength), Version: string(value(out.ETag)), Nonce: lookUp(out.Metadata, nonceKey)}, err
}

func (b *backend) PutObject(ctx context.Context, t bucket.Target, data []byte) error {
	_, err := b.blob(t.Key).Upload(ctx, body(data), &blockblob.UploadOptions{
		Metadata: metadata{nonceKey: &t.Nonce}, AccessConditions: condition(t), TransactionalValidation: checksum(data),
	})
	return err
}

// condition refuses to replace a blob if the target is exclusive.
func condition(t bucket.Target) *blob.AccessConditions {
	if !t.Exclusive {
		return nil
	}
	return &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}
}

func body(data []byte) io.ReadSeekCloser { return streaming.NopCloser(bytes.NewReader(data)) }

// checksum lets the service refuse bytes that were damaged on the way.
func checksum(data []byte) blob.TransferValidationType {
	sum := md5.Sum(data)
	return blob.TransferValidationTypeMD5(sum[:])
}

// DeleteObject takes a key that ends in a slash for a folder's, whose blob has none.
func (b *backend) DeleteObject(ctx context.Context, key string) error {
	name, folder := strings.CutSuffix(key, "/")
	if folder {
		out, err := b.blob(name).GetProperties(ctx, nil)
		if err != nil && !describe(err).Is(fs.ErrNotExist) {
			return err
		}
		if isFolder(out.Metadata) {
			key = name
		}
	}
	_, err := b.blob(key).Delete(ctx, nil)
	if key != name && err != nil && describe(err).Status == http.StatusBadRequest {
		return nil // A name that the service refuses is not there.
	}
	return err
}
