package inspect

import (
	"context"
	"errors"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// despitePruning looks again if a live job has pruned what a look had chosen.
func despitePruning[T any](look func() (T, error)) (result T, err error) {
	for range 100 {
		if result, err = look(); !errors.Is(err, catalog.ErrGone) {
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

// launchNames returns the names of a supervisor's records, oldest first.
func launchNames(ctx context.Context, b storage.Backend) (names []string, err error) {
	entries, err := b.List(ctx, rundir.LaunchesDir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name, ".json") {
			names = append(names, path.Join(rundir.LaunchesDir, e.Name))
		}
	}
	return names, err
}
