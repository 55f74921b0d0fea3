package inspect

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
)

// despitePruning calls read again if a live job has pruned a checkpoint under it.
func despitePruning[T any](read func() (T, error)) (result T, err error) {
	for range 100 {
		result, err = read()
		if !errors.Is(err, catalog.ErrGone) {
			break
		}
	}
	return result, err
}

// readEach reads several at a time, since each may be a request to a remote store.
func readEach[K, V any](ctx context.Context, keys []K, read func(context.Context, K) (V, error)) ([]V, error) {
	values := make([]V, len(keys))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(16)
	for i, key := range keys {
		reads.Go(func() (err error) {
			values[i], err = read(ctx, key)
			return err
		})
	}
	return values, reads.Wait()
}
