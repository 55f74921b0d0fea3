package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/storage"
)

// Import fills tensors from a safetensors file that any tool has written, or
// from the files of a sharded model if name is its index, which ends in ".json".
//
// If b is nil, name is a path or a URL, as [storage.Open] takes them. It may then also be the
// folder or repository that holds model.safetensors or model.safetensors.index.json.
//
// Names, types and shapes must match, but the files may hold more tensors; [Rename], [Convert],
// [Tensor.Optional] and [Tensor.Resizable] allow more. Shards read only their part. Such files have no
// checksums, so damage to their data goes unnoticed. For the weights of another run, use [Store.Load] with [Partial].
//
// A tied weight is usually stored under one name only. It is found if the program has the same memory
// under both, if the files' metadata names it as an alias, or if the config.json beside them ties the
// word embeddings and it has their shape and a head's name, such as "lm_head.weight".
func Import(ctx context.Context, b storage.Backend, name string, into Tensors, opts ...LoadOption) (err error) {
	if b == nil {
		if b, name, err = findModel(ctx, name); err != nil {
			return fmt.Errorf("checkpoint: importing a model: %w", err)
		}
	} else if name, err = modelIn(ctx, b, name); err != nil {
		return fmt.Errorf("checkpoint: importing a model from %s: %w", b, err)
	}
	if err := importTensors(ctx, &model{store: b, name: name}, into, queryOf(opts)); err != nil {
		return fmt.Errorf("checkpoint: importing %s/%s: %w", b, name, err)
	}
	return nil
}

// findModel returns the store and the name of the model at a path or URL.
func findModel(ctx context.Context, location string) (storage.Backend, string, error) {
	store, name := location, "."
	if storage.IsURL(location) {
		store, name = storeurl.Split(location)
	} else if info, err := os.Stat(location); err != nil {
		return nil, "", err
	} else if !info.IsDir() {
		store, name = filepath.Dir(location), filepath.Base(location)
	}
	b, err := storage.Open(ctx, store)
	if err != nil {
		return nil, "", err
	}
	name, err = modelIn(ctx, b, name)
	return b, name, err
}

// modelIn returns the file that a name stands for, which may be a folder's.
func modelIn(ctx context.Context, b storage.Backend, name string) (string, error) {
	if safetensors.IsIndex(name) || path.Ext(name) == ".safetensors" {
		return name, nil
	}
	candidates := []string{name, path.Join(name, "model.safetensors"), path.Join(name, "model.safetensors.index.json")}
	if name == "." || name == "" {
		candidates = candidates[1:]
	}
	var missing error
	for _, file := range candidates {
		err := withFile(ctx, b, file, func(storage.File) error { return nil })
		if !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
		missing = cmp.Or(missing, err)
	}
	return "", fmt.Errorf("name a safetensors file, an index, or a folder with model.safetensors or model.safetensors.index.json: %w", missing)
}

func importTensors(ctx context.Context, from *model, into Tensors, q query) error {
	if q.step != nil {
		return errors.New("a model has no steps: leave out AtStep")
	}
	if err := (State{"tensors": into}).check(); err != nil {
		return err
	}
	q.partial = true
	r := newRestore(nil, q, new(mirrors))
	defer r.mirrors.close()
	defer r.sendReport()
	m, err := from.match(ctx, into, q)
	if err != nil {
		return err
	}
	if err := into.prepareMatched(ctx, r, catalog.Item{Tensors: from.tensors}, m); err != nil {
		return err
	}
	if err := readInWindows(ctx, from.read, r.trials, true); err != nil {
		return err
	}
	for _, reads := range []readPlan{r.early, r.late} { // There is no fallback to be careful of.
		if err := reads.run(ctx, from.read); err != nil {
			return err
		}
	}
	return r.push(ctx)
}
