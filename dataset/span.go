package dataset

import (
	"context"
	"slices"
	"sync"

	"github.com/cairn/cairn/dataset/internal/shard"
)

// maxMerged bounds a read of several samples.
const maxMerged = 1 << 20

// scratchBuffers hold bytes that are decoded as soon as they are read.
var scratchBuffers = sync.Pool{New: func() any { return new([]byte) }}

// A filler is a [datafile.File], or the content of one. A read must lie within it.
type filler interface {
	Fill(ctx context.Context, p []byte, offset int64) error
}

// withBytes reads a part of a file into memory that lasts as long as the call of use.
func withBytes[T any](ctx context.Context, f filler, offset, size int64, use func([]byte) (T, error)) (v T, err error) {
	buf, _ := scratchBuffers.Get().(*[]byte)
	*buf = slices.Grow((*buf)[:0], int(size))[:size]
	if cap(*buf) <= 4<<20 {
		defer scratchBuffers.Put(buf)
	}
	if err := f.Fill(ctx, *buf, offset); err != nil {
		return v, err
	}
	return use(*buf)
}

// readSpans returns a ReadFunc for samples that are each a span of a file. Spans that touch are read at once.
func readSpans[T any](f filler, spanOf func(n int64) (start, size int64), decode func(ctx context.Context, n int64, raw []byte, reuse T) (T, error)) shard.ReadFunc[T] {
	return func(ctx context.Context, ids []int64, firstID int64, out []T) (err error) {
		for len(ids) > 0 && err == nil {
			from, total := spanOf(ids[0] - firstID)
			n := 1
			for ; n < len(ids) && ids[n] == ids[n-1]+1; n++ {
				start, size := spanOf(ids[n] - firstID)
				if start > from+total || start+size > from+maxMerged {
					break
				}
				total = start + size - from
			}
			_, err = withBytes(ctx, f, from, total, func(raw []byte) (none struct{}, err error) {
				for i := 0; i < n && err == nil; i++ {
					start, size := spanOf(ids[i] - firstID)
					out[i], err = decode(ctx, ids[i]-firstID, raw[start-from:][:size:size], out[i])
				}
				return none, err
			})
			ids, out = ids[n:], out[n:]
		}
		return err
	}
}
