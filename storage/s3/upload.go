package s3

import (
	"bytes"
	"context"
	"net/http"
	"sync"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// An upload is a multipart upload.
type upload struct {
	backend *backend
	target  bucket.Target
	id      *string

	mu    sync.Mutex
	parts map[int]types.CompletedPart
}

func (b *backend) StartUpload(ctx context.Context, t bucket.Target) (bucket.Upload, error) {
	if b.dialect.google && t.Exclusive {
		u, err := b.startUpload(ctx, t.Scratch("whole"))
		return stagedUpload{u, t}, err
	}
	return b.startUpload(ctx, t)
}

func (b *backend) startUpload(ctx context.Context, t bucket.Target) (*upload, error) {
	in := &s3.CreateMultipartUploadInput{Bucket: b.bucket, Key: &t.Key, Metadata: metadata(t)}
	if b.dialect.express {
		in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32
	}
	out, err := b.client.CreateMultipartUpload(ctx, in)
	if err != nil {
		return nil, err
	}
	return &upload{backend: b, target: t, id: out.UploadId, parts: map[int]types.CompletedPart{}}, nil
}

func (u *upload) SendPart(ctx context.Context, number int, data []byte) error {
	b := u.backend
	sum := b.dialect.checksum(data)
	out, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: b.bucket, Key: &u.target.Key, UploadId: u.id, PartNumber: new(int32(number)),
		Body: bytes.NewReader(data), ContentMD5: sum.md5, ChecksumCRC32: sum.crc32,
	}, hashOnce)
	if err == nil {
		u.note(number, out.ETag, sum.crc32)
	}
	return err
}

// hashOnce spares a part the SHA-256 that the SDK adds over plain HTTP. The signature covers its checksum.
var hashOnce = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func (u *upload) note(number int, etag, crc32 *string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.parts[number] = types.CompletedPart{PartNumber: new(int32(number)), ETag: etag, ChecksumCRC32: crc32}
}

func (u *upload) Finish(ctx context.Context, parts int) error {
	b, list := u.backend, &types.CompletedMultipartUpload{}
	for i := range parts {
		list.Parts = append(list.Parts, u.parts[i+1])
	}
	return b.Publish(ctx, u.target, func(ctx context.Context) error {
		in := &s3.CompleteMultipartUploadInput{Bucket: b.bucket, Key: &u.target.Key, UploadId: u.id, MultipartUpload: list}
		_, err := b.client.CompleteMultipartUpload(ctx, in, b.dialect.condition(u.target))
		if err != nil && describe(err).Status == http.StatusConflict {
			return bucket.ErrStartAgain
		}
		return err
	})
}

func (u *upload) Clean(ctx context.Context, finished bool) error {
	if finished {
		return nil
	}
	return u.backend.abort(ctx, &u.target.Key, u.id)
}
