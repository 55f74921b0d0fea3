package s3

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

func (b *backend) Open(ctx context.Context, name string) (storage.File, error) {
	key, err := b.key("open", name)
	if err != nil {
		return nil, err
	}
	f, err := remote.Open(ctx, b.retry, b.url(key), b.getter(key))
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (b *backend) stat(ctx context.Context, key string) (remote.Object, error) {
	return remote.Stat(ctx, b.retry, b.getter(key))
}

func (b *backend) getter(key string) remote.Get {
	return func(ctx context.Context, r remote.Range, version string) (remote.Reply, error) {
		out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.bucket, Key: &key, Range: optional(r.Header()), IfMatch: optional(version)})
		if err != nil {
			return remote.Reply{}, err
		}
		reply := remote.Reply{Body: out.Body, ContentRange: aws.ToString(out.ContentRange), ContentLength: -1, Version: aws.ToString(out.ETag), Nonce: out.Metadata[nonceKey]}
		if out.ContentLength != nil {
			reply.ContentLength = *out.ContentLength
		}
		return reply, nil
	}
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// send is Policy.Do for a method of the client that has no body to rewind or to read.
func send[In, Out any](ctx context.Context, p remote.Policy, method func(context.Context, In, ...func(*s3.Options)) (Out, error), in In) (out Out, err error) {
	err = p.Do(ctx, func(ctx context.Context) error {
		out, err = method(ctx, in)
		return err
	})
	return out, err
}
