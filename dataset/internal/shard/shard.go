// Package shard is the data set behind every format. A format opens its files and
// describes each as a [Shard]. A [Set] numbers their samples and implements the
// interfaces of package loader, for dataset.Set, parquet.Set and arrow.Set alike.
package shard

import (
	"context"

	"github.com/cairn/cairn/loader"
)

// A Shard is the samples of one file. They are numbered from 0.
type Shard[T any] struct {
	Name string
	// Samples is 0 under Options.Stream, which leaves only FileBytes to go by.
	Samples, FileBytes int64
	// MemoryBytes is about the size of all samples when decoded, or 0 if that is unknown.
	MemoryBytes int64
	// Bulky is set if the samples are likely large, as in files that are not text.
	Bulky bool

	Read ReadFunc[T]
	// Stream is set if the file can be read only from its start. It returns a reader
	// that is past skip samples, and whose ids count from firstID.
	Stream func(ctx context.Context, firstID, skip int64) (loader.ShardReader[T], error)
	// Prefetch, if set, is told of sample n shortly before it is read.
	Prefetch func(n int64)
	// BlockEnds, if set, returns the number after the last sample of each block.
	// By default the whole file is one block.
	BlockEnds func() []int64
}

// A ReadFunc sets out[i] to sample ids[i]-firstID of a shard. It may reuse the memory of out[i].
type ReadFunc[T any] func(ctx context.Context, ids []int64, firstID int64, out []T) error

// OneByOne returns a ReadFunc that calls get with the number of each sample.
func OneByOne[T any](get func(ctx context.Context, n int64, reuse T) (T, error)) ReadFunc[T] {
	return func(ctx context.Context, ids []int64, firstID int64, out []T) (err error) {
		for i, id := range ids {
			if out[i], err = get(ctx, id-firstID, out[i]); err != nil {
				return err
			}
		}
		return nil
	}
}

// CountLeading returns how many ids at the start of the list are in the range [from, to).
func CountLeading(ids []int64, from, to int64) int {
	for i, id := range ids {
		if id < from || id >= to {
			return i
		}
	}
	return len(ids)
}

// CountRun returns how many ids at the start of the list are consecutive.
func CountRun(ids []int64) (n int) {
	for n < len(ids) && ids[n] == ids[0]+int64(n) {
		n++
	}
	return n
}
