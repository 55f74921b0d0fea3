// Package export writes a checkpoint's tensors as plain, merged safetensors, in
// the layout of Hugging Face.
package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

const (
	singleName = "model.safetensors"
	indexName  = "model.safetensors.index.json"
)

// Options say what to export, and how.
type Options struct {
	// Item names the tensors. If empty, it means "model", or the only item of tensors.
	Item string
	// Others are further checkpoints. Each float is then the mean over all.
	Others []*catalog.Checkpoint
	// DType, if set, is the type that floats are converted to.
	DType string
	// MaxFileSize is exceeded only by a file of one tensor.
	MaxFileSize int64
	// Progress, if set, is told how many of the tensors' bytes are written.
	Progress func(done, total int64)
}

// A file is one that an export writes.
type file struct {
	name  string
	write func(io.Writer) error
}

// Write exports one item of tensors and the attached files into a folder that holds no model yet, and
// returns the names of the files. The file that loaders look for is written last, and a failure removes the others.
func Write(ctx context.Context, c *catalog.Checkpoint, out storage.Backend, opts Options) (names []string, _ error) {
	model, err := openModel(c, opts)
	if err != nil {
		return nil, err
	}
	entries, err := out.List(ctx, ".")
	if err != nil {
		return nil, err
	}
	there := make(map[string]bool)
	for _, e := range entries {
		there[e.Name] = true
	}
	for _, name := range []string{singleName, indexName} {
		if there[name] {
			return nil, fmt.Errorf("%s already holds %s: remove it, or export to another folder", out, name)
		}
	}
	files, err := attachedFiles(ctx, c, model.torchType(), out, there)
	if err != nil {
		return nil, err
	}
	for _, f := range append(files, model.files(ctx)...) {
		if err := out.Put(ctx, f.name, f.write); err != nil {
			return nil, errors.Join(err, remove(ctx, out, slices.DeleteFunc(names, func(name string) bool { return there[name] })))
		}
		names = append(names, f.name)
	}
	return names, nil
}

func remove(ctx context.Context, b storage.Backend, names []string) (err error) {
	ctx, done := guard.Outlast(ctx)
	defer done()
	for _, name := range names {
		err = errors.Join(err, b.Delete(ctx, name))
	}
	return err
}

// files shares the tensors out among files, and adds an index if there are several.
func (m *model) files(ctx context.Context) (files []file) {
	index := safetensors.Index{WeightMap: make(map[string]string)}
	index.Metadata.TotalSize = m.size
	shards := safetensors.Divide(m.tensors, m.MaxFileSize)
	for i, tensors := range shards {
		name := singleName
		if len(shards) > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(shards))
		}
		for _, t := range tensors {
			index.WeightMap[t.Name] = name
		}
		files = append(files, file{name, func(w io.Writer) error { return m.write(ctx, w, tensors) }})
	}
	if len(files) == 1 {
		return files
	}
	return append(files, file{indexName, func(w io.Writer) error {
		enc := json.NewEncoder(w)
		enc.SetIndent("", "  ")
		return enc.Encode(index)
	}})
}
