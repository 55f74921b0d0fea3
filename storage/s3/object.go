package s3

import (
	"bytes"
	"context"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

// nonceKey is the metadata entry for a target's nonce.
const nonceKey = "cairn-nonce"

func metadata(t bucket.Target) map[string]string { return map[string]string{nonceKey: t.Nonce} }

func (b *backend) GetObject(ctx context.Context, key string, r remote.Range, version string) (remote.Reply, error) {
	out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.bucket, Key: &key, Range: optional(r.Header()), IfMatch: optional(version)})
	if err != nil {
		return remote.Reply{}, err
	}
	reply := remote.Reply{Body: out.Body, ContentRange: aws.ToString(out.ContentRange), ContentLength: -1, Version: aws.ToString(out.ETag), Nonce: out.Metadata[nonceKey]}
	if out.ContentLength != nil {
		reply.ContentLength = *out.ContentLength
	}
	return reply, nil
}

// StatObject is not a HEAD request, whose 404 is the same for a missing bucket.
func (b *backend) StatObject(ctx context.Context, key string) (bucket.Object, error) {
	reply, err := b.GetObject(ctx, key, remote.Range{Length: 1}, "")
	if err != nil && describe(err).Status == http.StatusRequestedRangeNotSatisfiable {
		reply, err = b.GetObject(ctx, key, remote.Range{}, "") // An empty object has no range.
	}
	if err != nil {
		return bucket.Object{}, err
	}
	defer reply.Body.Close()
	_, _ = reply.Body.Read(make([]byte, 1)) // The connection can then be used again.
	size, err := reply.ObjectSize(0)
	return bucket.Object{Size: size, Version: reply.Version, Nonce: reply.Nonce}, err
}

func (b *backend) PutObject(ctx context.Context, t bucket.Target, data []byte) error {
	sum := b.dialect.checksum(data)
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: b.bucket, Key: &t.Key, Metadata: metadata(t), Body: bytes.NewReader(data), ContentMD5: sum.md5, ChecksumCRC32: sum.crc32,
	}, b.dialect.condition(t))
	return err
}
