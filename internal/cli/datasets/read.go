package datasets

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

type decoder = func() (json.RawMessage, error)

// A Visitor is given samples one by one.
type Visitor func(id int64, sample json.RawMessage) error

// Range visits the samples whose ids are in the range [from, to).
func (set *Set) Range(ctx context.Context, from, to int64, visit Visitor) error {
	if n := set.Len(); from > 0 && (n >= 0 && from >= n || n < 0 && from/dataset.ShardStride >= int64(len(set.Files()))) {
		_, err := set.Get(ctx, from) // Get explains why there is no such sample.
		return err
	}
	return set.scan(ctx, from, to, func(id int64, decode decoder) error {
		sample, err := decode()
		if err != nil {
			return err
		}
		return visit(id, sample)
	})
}

// IDs visits samples in the order given. It reads each file of a stream once.
func (set *Set) IDs(ctx context.Context, ids []int64, visit Visitor) (err error) {
	found := make(map[int64]json.RawMessage)
	for rest := slices.Sorted(slices.Values(ids)); set.Len() < 0 && len(rest) > 0; {
		n, _ := slices.BinarySearch(rest, (rest[0]/dataset.ShardStride+1)*dataset.ShardStride)
		inFile := rest[:max(n, 1)]
		err := set.scan(ctx, inFile[0], inFile[len(inFile)-1]+1, func(id int64, decode decoder) (err error) {
			if _, wanted := slices.BinarySearch(inFile, id); wanted {
				found[id], err = decode()
			}
			return err
		})
		if err != nil {
			return err
		}
		rest = rest[len(inFile):]
	}
	for _, id := range ids {
		sample, ok := found[id]
		if !ok { // In a stream the sample does not exist, and Get explains why.
			if sample, err = set.Get(ctx, id); err != nil {
				return err
			}
		}
		if err := visit(id, sample); err != nil {
			return err
		}
	}
	return nil
}

// scan is Range without decoding.
func (set *Set) scan(ctx context.Context, from, to int64, visit func(int64, decoder) error) error {
	stream, ok := set.samples.(loader.Sharded[json.RawMessage])
	if !ok || set.Len() >= 0 {
		for id := from; id < min(to, set.Len()); id++ {
			if err := visit(id, func() (json.RawMessage, error) { return set.Get(ctx, id) }); err != nil {
				return err
			}
		}
		return nil
	}
	for ; from < to && from/dataset.ShardStride < int64(stream.Shards()); from += dataset.ShardStride - from%dataset.ShardStride {
		r, err := stream.OpenShard(ctx, int(from/dataset.ShardStride), from%dataset.ShardStride)
		if err != nil {
			return err
		}
		if err := errors.Join(scanShard(r, to, visit), r.Close()); err != nil {
			return err
		}
	}
	return nil
}

func scanShard(r loader.ShardReader[json.RawMessage], to int64, visit func(int64, decoder) error) error {
	for {
		id, decode, err := r.Next()
		if err == io.EOF { //nolint:errorlint // as io.Reader has it
			return nil
		}
		if err == nil {
			err = visit(id, decode)
		}
		if err != nil || id+1 >= to {
			return err
		}
	}
}
