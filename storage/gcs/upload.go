package gcs

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	api "google.golang.org/api/storage/v1"

	"github.com/cairn/cairn/storage/internal/bucket"
)

const (
	// maxSources is the service's limit on the objects that one request joins.
	maxSources    = 32
	parallelJoins = 8
)

// An upload sends its parts as scratch objects, and has the service join them. A resumable
// upload would need none, but takes its parts only one after another.
type upload struct {
	backend *backend
	target  bucket.Target
}

func (b *backend) StartUpload(_ context.Context, t bucket.Target) (bucket.Upload, error) {
	return upload{b, t}, nil
}

// piece names a part on level 0, and above that an object joined from the level below.
func (u upload) piece(level, number int) bucket.Target {
	return u.target.Scratch(fmt.Sprintf("%d-%d", level, number))
}

func (u upload) SendPart(ctx context.Context, number int, data []byte) error {
	return u.backend.PutObject(ctx, u.piece(0, number), data)
}

func (u upload) Finish(ctx context.Context, parts int) error {
	var pieces []bucket.Target
	for i := range parts {
		pieces = append(pieces, u.piece(0, i+1))
	}
	for level := 1; len(pieces) > maxSources; level++ {
		var joined []bucket.Target
		joins, ctx := errgroup.WithContext(ctx)
		joins.SetLimit(parallelJoins)
		for sources := range slices.Chunk(pieces, maxSources) {
			to := u.piece(level, len(joined)+1)
			joined = append(joined, to)
			joins.Go(func() error { return u.backend.join(ctx, sources, to) })
		}
		if err := joins.Wait(); err != nil {
			return err
		}
		pieces = joined
	}
	return u.backend.join(ctx, pieces, u.target)
}

func (b *backend) join(ctx context.Context, sources []bucket.Target, to bucket.Target) error {
	// Sources that are deleted by a request of their own are kept, and billed, as soft-deleted objects.
	request := &api.ComposeRequest{Destination: newObject(to), DeleteSourceObjects: true}
	for _, source := range sources {
		request.SourceObjects = append(request.SourceObjects, &api.ComposeRequestSourceObjects{Name: source.Key})
	}
	return b.Publish(ctx, to, func(ctx context.Context) error {
		_, err := b.objects.Compose(b.bucket, to.Key, request).Context(ctx).Do(condition(to)...)
		return err
	})
}

func (u upload) Clean(ctx context.Context, _ bool) error {
	return u.backend.DeleteScratch(ctx, u.target)
}
