package bucket

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// parallelDeletes is how many objects are deleted at once where each takes a request.
const parallelDeletes = 16

// A BatchDeleter is a [Service] that may delete many objects with one request.
type BatchDeleter interface {
	// DeleteBatches deletes keys in their order, and returns those that it cannot put in a batch.
	DeleteBatches(ctx context.Context, keys []string) (left []string, err error)
}

// An Aborter is a [Service] whose unfinished uploads are not among its keys.
type Aborter interface {
	// AbortUploads aborts those whose keys start with prefix.
	AbortUploads(ctx context.Context, prefix string) error
}

// Delete implements storage.Backend.
func (b *Backend) Delete(ctx context.Context, name string) error {
	key, err := b.key("delete", name)
	if err != nil {
		return err
	}
	return b.failed("deleting", key, b.deleteKey(ctx, key))
}

// DeleteAll implements storage.Backend.
func (b *Backend) DeleteAll(ctx context.Context, dir string) error {
	key, err := b.key("delete", dir)
	if err != nil {
		return err
	}
	prefix := key + "/"
	// Uploads go first, or one could finish behind the listing. The files go
	// even if the credentials do not allow an abort.
	abortErr := b.abortUploads(ctx, prefix)
	return b.failed("deleting", prefix, cmp.Or(b.deleteTree(ctx, prefix), abortErr))
}

// SweepUploads is storage.Sweeper's method, for an [Aborter] that makes no scratch objects.
func (b *Backend) SweepUploads(ctx context.Context, dir string) error {
	prefix, err := b.folder("sweep", dir)
	if err != nil {
		return err
	}
	return b.failed("sweeping", prefix, b.abortUploads(ctx, prefix))
}

// SweepScratch is storage.Sweeper's method, for a service that makes scratch objects.
func (b *Backend) SweepScratch(ctx context.Context, dir string) error {
	prefix, err := b.folder("sweep", dir)
	if err != nil {
		return err
	}
	abortErr := b.abortUploads(ctx, prefix)
	err = b.walk(ctx, Query{Prefix: prefix}, func(keys []string) error {
		keys = slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(path.Base(key), scratchMark) })
		return b.deleteKeys(ctx, keys, parallelDeletes)
	})
	return b.failed("sweeping", prefix, cmp.Or(err, abortErr))
}

func (b *Backend) abortUploads(ctx context.Context, prefix string) error {
	if s, ok := b.service.(Aborter); ok {
		return s.AbortUploads(ctx, prefix)
	}
	return nil
}

// deleteTree deletes the files below prefix and then their folders, innermost
// first. Services that have real folders would go on listing the empty ones.
func (b *Backend) deleteTree(ctx context.Context, prefix string) error {
	folders := map[string]bool{prefix: true}
	err := b.walk(ctx, Query{Prefix: prefix}, func(keys []string) error {
		for _, key := range keys {
			for i := len(prefix); i < len(key); i++ {
				if key[i] == '/' {
					folders[key[:i+1]] = true
				}
			}
		}
		return b.deleteKeys(ctx, slices.DeleteFunc(keys, func(key string) bool { return folders[key] }), parallelDeletes)
	})
	if err != nil {
		return err
	}
	keys := slices.Sorted(maps.Keys(folders))
	slices.Reverse(keys)
	return b.deleteKeys(ctx, keys, 1)
}

// DeleteScratch deletes the scratch objects of one write.
func (b *Backend) DeleteScratch(ctx context.Context, t Target) error {
	return b.walk(ctx, Query{Prefix: t.Scratch("").Key}, func(keys []string) error { return b.deleteKeys(ctx, keys, parallelDeletes) })
}

func (b *Backend) deleteKeys(ctx context.Context, keys []string, parallel int) (err error) {
	if s, ok := b.service.(BatchDeleter); ok {
		if keys, err = s.DeleteBatches(ctx, keys); err != nil {
			return err
		}
	}
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(parallel)
	for _, key := range keys {
		deletes.Go(func() error { return b.deleteKey(ctx, key) })
	}
	return deletes.Wait()
}

func (b *Backend) deleteKey(ctx context.Context, key string) error {
	err := b.policy.Do(ctx, func(ctx context.Context) error { return b.service.DeleteObject(ctx, key) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
