package gcs

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/http"
	"strconv"

	"google.golang.org/api/googleapi"
	api "google.golang.org/api/storage/v1"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

// nonceKey is the metadata entry for a target's nonce.
const nonceKey = "cairn-nonce"

func newObject(t bucket.Target) *api.Object {
	return &api.Object{Name: t.Key, ContentType: "application/octet-stream", Metadata: map[string]string{nonceKey: t.Nonce}}
}

// condition refuses to replace an object if the target is exclusive.
func condition(t bucket.Target) []googleapi.CallOption {
	if !t.Exclusive {
		return nil
	}
	return []googleapi.CallOption{googleapi.QueryParameter("ifGenerationMatch", "0")}
}

// GetObject takes an object's generation for its version.
func (b *backend) GetObject(ctx context.Context, key string, r remote.Range, version string) (remote.Reply, error) {
	call := b.objects.Get(b.bucket, key).Context(ctx)
	if span := r.Header(); span != "" {
		call.Header().Set("Range", span)
	}
	var opts []googleapi.CallOption
	if version != "" {
		opts = append(opts, googleapi.QueryParameter("ifGenerationMatch", version))
	}
	resp, err := call.Download(opts...)
	if err != nil {
		return remote.Reply{}, aboutObject(err)
	}
	return remote.Reply{
		Body: resp.Body, ContentRange: resp.Header.Get("Content-Range"), ContentLength: resp.ContentLength, Version: resp.Header.Get("X-Goog-Generation"),
	}, nil
}

func (b *backend) StatObject(ctx context.Context, key string) (bucket.Object, error) {
	o, err := b.objects.Get(b.bucket, key).Context(ctx).Do()
	if err != nil {
		return bucket.Object{}, aboutObject(err)
	}
	return bucket.Object{Size: int64(o.Size), Version: strconv.FormatInt(o.Generation, 10), Nonce: o.Metadata[nonceKey]}, nil
}

func (b *backend) PutObject(ctx context.Context, t bucket.Target, data []byte) error {
	o := newObject(t)
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	o.Crc32c = base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
	_, err := b.objects.Insert(b.bucket, o).Media(bytes.NewReader(data), googleapi.ChunkSize(0)).Context(ctx).Do(condition(t)...)
	return err
}

func (b *backend) ListObjects(ctx context.Context, q bucket.Query, token string) (keys []string, next string, err error) {
	call := b.objects.List(b.bucket).Prefix(q.Prefix).Fields("kind", "items/name", "prefixes", "nextPageToken").Context(ctx)
	if q.Shallow {
		call.Delimiter("/")
	}
	if token != "" {
		call.PageToken(token)
	}
	page, err := call.Do()
	switch {
	case isNotFound(err):
		return nil, "", remote.Answer(http.StatusNotFound, "the bucket does not exist")
	case err != nil:
		return nil, "", err
	case page.Kind != "storage#objects":
		return nil, "", errors.New("the answer is not a listing of Google Cloud Storage: check the endpoint")
	}
	for _, o := range page.Items {
		keys = append(keys, o.Name)
	}
	return append(keys, page.Prefixes...), page.NextPageToken, nil
}

func (b *backend) DeleteObject(ctx context.Context, key string) error {
	return aboutObject(b.objects.Delete(b.bucket, key).Context(ctx).Do())
}

func (b *backend) Clone(ctx context.Context, from, to string) error {
	return b.CloneBy(ctx, from, to, func(ctx context.Context, source string, _ bucket.Object, t bucket.Target) error {
		call := b.objects.Rewrite(b.bucket, source, b.bucket, t.Key, newObject(t))
		return b.Publish(ctx, t, func(ctx context.Context) error {
			// The service copies much data in steps.
			for {
				step, err := call.Context(ctx).Do(condition(t)...)
				if err != nil || step.Done {
					return err
				}
				if step.RewriteToken == "" {
					return errors.New("the service did not confirm the copy")
				}
				call.RewriteToken(step.RewriteToken)
			}
		})
	})
}
