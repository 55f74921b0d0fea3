package datasets

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"reflect"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

// A typedSet is a data set of any format, with the samples that are natural to it.
type typedSet[T any] interface {
	loader.Dataset[T]
	loader.BatchGetter[T]
	loader.Blocked
	loader.Describer
	loader.Fingerprinter
	Files() []string
	io.Closer
}

// A jsonSet is a set whose samples are turned into JSON.
type jsonSet[T any] struct {
	typedSet[T]
	encode func(T) (json.RawMessage, error)
}

func (s jsonSet[T]) DatasetInfo() loader.DatasetInfo { return s.infoAs(reflect.TypeOf(s)) }

// infoAs vouches for the wrapper, which runs none of a user's code.
func (s jsonSet[T]) infoAs(wrapper reflect.Type) loader.DatasetInfo {
	info := s.typedSet.DatasetInfo()
	info.Type, info.Tokens = wrapper, 0
	return info
}

func (s jsonSet[T]) Get(ctx context.Context, id int64) (json.RawMessage, error) {
	return s.convert(id, func() (T, error) { return s.typedSet.Get(ctx, id) })
}

func (s jsonSet[T]) GetBatch(ctx context.Context, ids []int64, out []json.RawMessage) error {
	typed := make([]T, len(ids))
	err := s.typedSet.GetBatch(ctx, ids, typed)
	for i := 0; i < len(ids) && err == nil; i++ {
		out[i], err = s.encode(typed[i])
	}
	return err
}

func (s jsonSet[T]) convert(id int64, get func() (T, error)) (json.RawMessage, error) {
	sample, err := get()
	if err != nil {
		return nil, err
	}
	text, err := s.encode(sample)
	if err != nil {
		return nil, fmt.Errorf("sample %d: %w", id, err)
	}
	return text, nil
}

// A shardedJSONSet is a jsonSet that can be read file by file.
type shardedJSONSet[T any] struct {
	jsonSet[T]
	set *dataset.Set[T]
}

func asJSON[T any](s *dataset.Set[T], encode func(T) (json.RawMessage, error)) samples {
	return shardedJSONSet[T]{jsonSet[T]{s, encode}, s}
}

func (s shardedJSONSet[T]) DatasetInfo() loader.DatasetInfo { return s.infoAs(reflect.TypeOf(s)) }

func (s shardedJSONSet[T]) Shards() int { return s.set.Shards() }

func (s shardedJSONSet[T]) ShardSizes() (sizes []int64, exact bool) { return s.set.ShardSizes() }

func (s shardedJSONSet[T]) OpenShard(ctx context.Context, shard int, skip int64) (loader.ShardReader[json.RawMessage], error) {
	r, err := s.set.OpenShard(ctx, shard, skip)
	return jsonReader[T]{r, s.jsonSet}, err
}

type jsonReader[T any] struct {
	loader.ShardReader[T]
	set jsonSet[T]
}

func (r jsonReader[T]) Next() (int64, decoder, error) {
	id, decode, err := r.ShardReader.Next()
	return id, func() (json.RawMessage, error) { return r.set.convert(id, decode) }, err
}
