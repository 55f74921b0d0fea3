package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
)

// chunkSize is how much of a tensor is read at a time. All widths divide it.
const chunkSize = 256 << 10

// An extent is the part of a file that holds a piece of a tensor.
type extent struct {
	file        string
	start, size int64
}

// A streamer calls read with the content of a file.
type streamer func(ctx context.Context, file string, read func(io.Reader) error) error

// A measuredExtent is an extent, and where its data goes.
type measuredExtent struct {
	extent
	into accumulator
}

// measure sets the Stats of the items' tensors. It reads each file once, from
// its start, and holds no tensor in memory.
func measure(ctx context.Context, items []Item, stream streamer, progress Progress) error {
	accumulators, files := make(map[*Tensor]accumulator), make(map[string][]measuredExtent)
	var total int64
	for _, item := range items {
		for i, t := range item.Tensors {
			acc := newAccumulator(t.DType, t.Bytes)
			if acc == nil {
				continue
			}
			accumulators[&item.Tensors[i]], total = acc, total+t.Bytes
			for _, e := range t.extents {
				if e.size > 0 {
					files[e.file] = append(files[e.file], measuredExtent{e, acc})
				}
			}
		}
	}
	var m meter
	m.start(total, progress)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := stream(ctx, name, func(r io.Reader) error { return measureFile(r, files[name], &m) }); err != nil {
			return err
		}
	}
	for t, acc := range accumulators {
		t.Stats = acc.stats()
	}
	return nil
}

func measureFile(r io.Reader, extents []measuredExtent, m *meter) error {
	slices.SortFunc(extents, func(a, b measuredExtent) int { return cmp.Compare(a.start, b.start) })
	buf, at := make([]byte, chunkSize), int64(0)
	for _, e := range extents {
		if e.start < at {
			return fmt.Errorf("in %s, two tensors overlap at byte %d", e.file, e.start)
		}
		_, err := io.CopyN(io.Discard, r, e.start-at)
		for at = e.start; at < e.start+e.size && err == nil; {
			chunk := buf[:min(chunkSize, e.start+e.size-at)]
			_, err = io.ReadFull(r, chunk)
			e.into.add(chunk)
			m.add(len(chunk))
			at += int64(len(chunk))
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", e.file, err)
		}
	}
	return nil
}
