package shard

import (
	"context"
	"fmt"
	"io"

	"github.com/cairn/cairn/loader"
)

// Sharded adds the methods by which a loader reads a stream. Sets of columnar formats
// are never streams, and so go without them.
type Sharded[T any] struct{ *Set[T] }

// Shards implements [loader.Sharded].
func (s Sharded[T]) Shards() int { return len(s.shards) }

// ShardSizes implements [loader.Measured].
func (s Sharded[T]) ShardSizes() (sizes []int64, exact bool) {
	exact = !s.isStream || !s.info.Files.Stream
	for _, sh := range s.shards {
		if exact {
			sizes = append(sizes, sh.Samples)
		} else {
			sizes = append(sizes, sh.FileBytes)
		}
	}
	return sizes, exact
}

// OpenShard implements [loader.Sharded].
func (s Sharded[T]) OpenShard(ctx context.Context, shard int, skip int64) (loader.ShardReader[T], error) {
	if shard < 0 || shard >= len(s.shards) || skip < 0 {
		return nil, s.wrap(fmt.Errorf("there is no shard %d among %d, or no sample %d in it", shard, len(s.shards), skip))
	}
	if !s.isStream {
		return &indexedReader[T]{ctx, s.Set, s.starts[shard] + skip, s.starts[shard+1]}, nil
	}
	r, err := s.shards[shard].Stream(ctx, s.starts[shard], skip)
	return r, s.wrap(err)
}

// An indexedReader is the [loader.ShardReader] of a set that is not a stream.
type indexedReader[T any] struct {
	ctx       context.Context
	set       *Set[T]
	next, end int64
}

func (r *indexedReader[T]) Next() (id int64, decode func() (T, error), err error) {
	if r.next >= r.end {
		return 0, nil, io.EOF
	}
	id = r.next
	r.next++
	return id, func() (T, error) { return r.set.Get(r.ctx, id) }, nil
}

func (*indexedReader[T]) Close() error { return nil }
