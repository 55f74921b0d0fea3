package dataset

import (
	"context"
	"fmt"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/loader"
)

// ShardStride separates the ids of a stream's files: sample n of file f, both
// counted from 0, has the id f×ShardStride + n. In other sets, ids count up from 0.
const ShardStride = shard.Stride

// A Set is the samples of some files, for loader.From. It is safe for concurrent
// use. Close it after the loaders that read it.
type Set[T any] struct {
	set  shard.Sharded[T]
	info loader.DatasetInfo // the inner set's, and what a format adds to it
}

func newSet[T any](opts Options, open shard.OpenFunc[T]) (*Set[T], error) {
	s, err := shard.Open[*Set[T]]("dataset", datafile.Options(opts), open)
	if err != nil {
		return nil, err
	}
	return &Set[T]{shard.Sharded[T]{Set: s}, s.DatasetInfo()}, nil
}

func wrap(err error) error { return fmt.Errorf("dataset: %w", err) }

// Len returns the number of samples, or -1 if the set is a stream. A loader then
// reads each file from its start, and shuffles with ShuffleShards and ShuffleWindow.
func (s *Set[T]) Len() int64 { return s.set.Len() }

// Get returns the sample with an id. A stream has to read its file up to that sample.
func (s *Set[T]) Get(ctx context.Context, id int64) (T, error) { return s.set.Get(ctx, id) }

// GetBatch implements [loader.BatchGetter].
func (s *Set[T]) GetBatch(ctx context.Context, ids []int64, out []T) error {
	return s.set.GetBatch(ctx, ids, out)
}

// Fingerprint covers the format, its options and all of the content, but no path. It reads
// every file whose hash is not cached yet. A loader does not call it, and so starts at once.
func (s *Set[T]) Fingerprint() string { return s.set.Fingerprint() }

// DatasetInfo implements [loader.Describer].
func (s *Set[T]) DatasetInfo() loader.DatasetInfo { return s.info }

// Files returns the names of the files, in order. Each file is a shard and a block.
func (s *Set[T]) Files() []string { return s.set.Files() }

// BlockEnds implements [loader.Blocked].
func (s *Set[T]) BlockEnds() []int64 { return s.set.BlockEnds() }

// Shards implements [loader.Sharded].
func (s *Set[T]) Shards() int { return s.set.Shards() }

// ShardSizes implements [loader.Measured].
func (s *Set[T]) ShardSizes() (sizes []int64, exact bool) { return s.set.ShardSizes() }

// OpenShard implements [loader.Sharded], also for a set that is not a stream.
func (s *Set[T]) OpenShard(ctx context.Context, shard int, skip int64) (loader.ShardReader[T], error) {
	return s.set.OpenShard(ctx, shard, skip)
}

// Close closes the files. It may be called again.
func (s *Set[T]) Close() error { return s.set.Close() }
