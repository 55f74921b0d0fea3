// Package export writes a checkpoint's tensors as plain, merged safetensors, in
// the layout of Hugging Face.
package export

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/storage"
)

const (
	singleName = "model.safetensors"
	indexName  = "model.safetensors.index.json"
	// windowSize is how much tensor data is held in memory.
	windowSize = 64 << 20
)

// Options say what to export, and how.
type Options struct {
	// Item names the tensors. If empty, it means "model", or the only item of tensors.
	Item string
	// MaxFileSize is exceeded only by a file of one tensor.
	MaxFileSize int64
	// Progress, if set, is told how many of the tensors' bytes are written.
	Progress func(done, total int64)
}

// Write exports one item of tensors into a folder that holds no model yet, and
// returns the names of the files. The file that loaders look for is written last.
func Write(ctx context.Context, c *catalog.Checkpoint, out storage.Backend, opts Options) (names []string, err error) {
	entry, err := choose(c, opts.Item)
	if err != nil {
		return nil, err
	}
	entries, err := out.List(ctx, ".")
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if e.Name == singleName || e.Name == indexName {
			return nil, fmt.Errorf("%s already holds %s: remove it, or export to another folder", out, e.Name)
		}
	}

	stored := make(map[string]catalog.Tensor)
	var all []safetensors.Tensor
	index := safetensors.Index{WeightMap: make(map[string]string)}
	for t := range entry.Tensors.All() {
		size, _ := safetensors.Size(t.DType, t.Shape) // checked with the manifest
		stored[t.Name], all = t, append(all, safetensors.Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape, Size: size})
		index.Metadata.TotalSize += size
	}
	var done int64
	wrote := func(n int) {
		done += int64(n)
		if opts.Progress != nil {
			opts.Progress(done, index.Metadata.TotalSize)
		}
	}
	slices.SortFunc(all, safetensors.ByAlignment)
	files := safetensors.Divide(all, opts.MaxFileSize)
	for i, tensors := range files {
		name := singleName
		if len(files) > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(files))
		}
		if err := out.Put(ctx, name, func(w io.Writer) error { return writeFile(ctx, w, c, tensors, stored, wrote) }); err != nil {
			return nil, err
		}
		names = append(names, name)
		for _, t := range tensors {
			index.WeightMap[t.Name] = name
		}
	}
	if len(files) == 1 {
		return names, nil
	}
	return append(names, indexName), out.Put(ctx, indexName, func(w io.Writer) error {
		enc := json.NewEncoder(w)
		enc.SetIndent("", "  ")
		return enc.Encode(index)
	})
}

func choose(c *catalog.Checkpoint, name string) (catalog.Item, error) {
	var names []string
	for _, item := range c.Items {
		if item.Tensors.Len() > 0 && item.Rank == nil {
			names = append(names, item.Name)
		}
	}
	if name == "" {
		name = "model"
		if len(names) == 1 {
			name = names[0]
		}
	}
	if !slices.Contains(names, name) {
		return catalog.Item{}, fmt.Errorf("%s has no tensors under %q that all ranks share: choose among %q", c.ID(), name, names)
	}
	item, _ := c.Item(name)
	return item, nil
}

func writeFile(ctx context.Context, w io.Writer, c *catalog.Checkpoint, tensors []safetensors.Tensor, stored map[string]catalog.Tensor, wrote func(n int)) error {
	header, err := safetensors.Header(tensors)
	if err != nil {
		return err
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	// Small tensors are read together, since a block is checked whole.
	data, spans := make([]byte, 0, windowSize), make(catalog.Spans)
	flush := func() error {
		err := c.Read(ctx, spans)
		if err == nil {
			_, err = w.Write(data)
			wrote(len(data))
		}
		data = data[:0]
		clear(spans)
		return err
	}
	for _, t := range tensors {
		for box := range stripes(t.Shape, windowSize*8/safetensors.Bits(t.DType)) {
			size, err := safetensors.Size(t.DType, box.Shape)
			if err == nil && len(data)+int(size) > cap(data) {
				err = flush()
			}
			if err == nil {
				data = data[:len(data)+int(size)]
				err = spans.Add(stored[t.Name], box, data[len(data)-int(size):])
			}
			if err != nil {
				return fmt.Errorf("tensor %q: %w", t.Name, err)
			}
		}
	}
	return flush()
}

// stripes cuts a shape, in row-major order, into boxes of at most limit elements.
func stripes(shape []int64, limit int64) iter.Seq[catalog.Box] {
	return func(yield func(catalog.Box) bool) {
		if !slices.Contains(shape, 0) {
			cut(catalog.Whole(shape), 0, limit, yield)
		}
	}
}

func cut(box catalog.Box, dim int, limit int64, yield func(catalog.Box) bool) bool {
	elements := int64(1)
	for _, n := range box.Shape {
		elements *= n
	}
	if elements <= limit {
		return yield(box)
	}
	rows := max(limit/(elements/box.Shape[dim]), 1)
	if rows > 4 {
		rows -= rows % 4 // Elements of 4 or 6 bits then end on a byte.
	}
	for at := int64(0); at < box.Shape[dim]; at += rows {
		part := catalog.Box{Offset: slices.Clone(box.Offset), Shape: slices.Clone(box.Shape)}
		part.Offset[dim], part.Shape[dim] = at, min(rows, box.Shape[dim]-at)
		if !cut(part, dim+1, limit, yield) {
			return false
		}
	}
	return true
}
