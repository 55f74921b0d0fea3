package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/storage"
)

// Import fills tensors from a safetensors file that any tool has written, or
// from the files of a sharded model if name is its index, which ends in ".json".
//
// Names, types and shapes must match, but the files may hold more tensors. A tied
// weight that the metadata names as an alias gets the data of the one that is stored.
// Shards read only their part. Such files have no checksums, so damage to their data
// goes unnoticed. For the weights of another run, use [Store.Load] with [Partial].
func Import(ctx context.Context, b storage.Backend, name string, into Tensors) error {
	if err := importTensors(ctx, b, name, into); err != nil {
		return fmt.Errorf("checkpoint: importing %s/%s: %w", b, name, err)
	}
	return nil
}

func importTensors(ctx context.Context, b storage.Backend, name string, into Tensors) (err error) {
	if err := (State{"tensors": into}).check(); err != nil {
		return err
	}
	places, err := placesOf(ctx, b, name, into)
	if err != nil {
		return err
	}
	var entry catalog.Item
	for _, file := range slices.Sorted(maps.Keys(places)) {
		err := withFile(ctx, b, file, func(f storage.File) error {
			tensors, err := safetensors.ReadWithAliases(f, f.Size())
			for _, t := range tensors {
				for _, wanted := range places[file][t.Name] {
					piece := catalog.Piece{Box: catalog.Whole(t.Shape), File: file, Start: t.Start}
					entry.Tensors.Add(catalog.Tensor{Name: wanted, DType: t.DType, Shape: t.Shape, Pieces: []catalog.Piece{piece}})
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	r := newRestore(nil, true, new(mirrors))
	defer r.mirrors.close()
	r.late = r.spans // There is no fallback to be careful of.
	if err := into.prepare(ctx, r, entry); err != nil {
		return err
	}
	for file, spans := range r.spans {
		if err := withFile(ctx, b, file, func(f storage.File) error { return readSpans(ctx, f, spans) }); err != nil {
			return err
		}
	}
	return r.push(ctx)
}

func withFile(ctx context.Context, b storage.Backend, name string, use func(storage.File) error) error {
	f, err := b.Open(ctx, name)
	if err != nil {
		return err
	}
	if err := errors.Join(use(f), f.Close()); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// placesOf returns the names of the wanted tensors by the file and the name that they are
// to be found under.
func placesOf(ctx context.Context, b storage.Backend, name string, into Tensors) (map[string]map[string][]string, error) {
	var index map[string]safetensors.Place
	if safetensors.IsIndex(name) {
		err := withFile(ctx, b, name, func(f storage.File) (err error) {
			index, err = safetensors.ReadIndex(io.NewSectionReader(f, 0, f.Size()))
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	places := make(map[string]map[string][]string)
	for wanted := range into {
		file, stored := name, wanted
		if place, ok := index[wanted]; ok {
			file, stored = path.Join(path.Dir(name), place.File), place.Name
		} else if index != nil {
			continue
		}
		if places[file] == nil {
			places[file] = make(map[string][]string)
		}
		places[file][stored] = append(places[file][stored], wanted)
	}
	return places, nil
}

// readSpans reads large spans directly, and small ones several at a time. Those of tied
// weights overlap.
func readSpans(ctx context.Context, f storage.File, spans []catalog.Span) (err error) {
	const window = 4 << 20
	spans = slices.SortedFunc(slices.Values(spans), func(a, b catalog.Span) int { return cmp.Compare(a.Start, b.Start) })
	endOf := func(s catalog.Span) int64 { return s.Start + int64(len(s.Data)) }
	var buf []byte
	for len(spans) > 0 && err == nil {
		start, end, n := spans[0].Start, endOf(spans[0]), 1
		for ; n < len(spans) && max(end, endOf(spans[n])) <= start+window; n++ {
			end = max(end, endOf(spans[n]))
		}
		into := spans[0].Data
		if n > 1 {
			buf = slices.Grow(buf[:0], int(end-start))[:end-start]
			into = buf
		}
		if _, err = io.ReadFull(io.NewSectionReader(f, start, int64(len(into))), into); err == nil {
			err = ctx.Err()
		}
		for i := 0; i < n && n > 1; i++ {
			copy(spans[i].Data, buf[spans[i].Start-start:])
		}
		spans = spans[n:]
	}
	return err
}
