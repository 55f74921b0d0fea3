package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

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
// Names, types and shapes must match, but the files may hold more tensors. A tied
// weight that the metadata names as an alias gets the data of the one that is stored.
// Shards read only their part. Such files have no checksums, so damage to their data
// goes unnoticed. For the weights of another run, use [Store.Load] with [Partial].
func Import(ctx context.Context, b storage.Backend, name string, into Tensors) (err error) {
	if b == nil {
		if b, name, err = findModel(ctx, name); err != nil {
			return fmt.Errorf("checkpoint: importing a model: %w", err)
		}
	}
	if err := importTensors(ctx, b, name, into); err != nil {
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
	if err != nil || safetensors.IsIndex(name) || path.Ext(name) == ".safetensors" {
		return b, name, err
	}
	candidates := []string{name, path.Join(name, "model.safetensors"), path.Join(name, "model.safetensors.index.json")}
	if name == "." {
		candidates = candidates[1:]
	}
	var missing error
	for _, file := range candidates {
		err := withFile(ctx, b, file, func(storage.File) error { return nil })
		if !errors.Is(err, fs.ErrNotExist) {
			return b, file, err
		}
		missing = cmp.Or(missing, err)
	}
	return nil, "", fmt.Errorf("name a safetensors file, an index, or a folder with model.safetensors or model.safetensors.index.json: %w", missing)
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
	versions := make(map[string]string) // of the files whose headers were read
	for _, file := range slices.Sorted(maps.Keys(places)) {
		err := withFile(ctx, b, file, func(f storage.File) error {
			versions[file] = versionOf(f)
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
		err := withFile(ctx, b, file, func(f storage.File) error {
			if versionOf(f) != versions[file] {
				return errors.New("the file was replaced while it was being read")
			}
			return readSpans(ctx, f, spans)
		})
		if err != nil {
			return err
		}
	}
	return r.push(ctx)
}

func versionOf(f storage.File) string {
	if f, ok := f.(storage.Versioned); ok {
		return f.Version()
	}
	return ""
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

// An import reads a file in windows, several at once since stores cap each connection.
const importWindow, parallelImports = 8 << 20, 16

// readSpans reads large spans directly, and small ones together. Those of tied weights overlap.
func readSpans(ctx context.Context, f storage.File, whole []catalog.Span) error {
	var spans []catalog.Span
	for _, s := range whole {
		for part := range slices.Chunk(s.Data, importWindow) {
			spans, s.Start = append(spans, catalog.Span{Start: s.Start, Data: part}), s.Start+int64(len(part))
		}
	}
	slices.SortFunc(spans, func(a, b catalog.Span) int { return cmp.Compare(a.Start, b.Start) })
	endOf := func(s catalog.Span) int64 { return s.Start + int64(len(s.Data)) }
	reads, running := errgroup.WithContext(ctx)
	reads.SetLimit(parallelImports)
	for len(spans) > 0 && running.Err() == nil {
		start, end, n := spans[0].Start, endOf(spans[0]), 1
		for ; n < len(spans) && max(end, endOf(spans[n])) <= start+importWindow; n++ {
			end = max(end, endOf(spans[n]))
		}
		window := spans[:n]
		reads.Go(func() error { return readWindow(f, window, end-start) })
		spans = spans[n:]
	}
	return cmp.Or(reads.Wait(), ctx.Err())
}

func readWindow(f storage.File, spans []catalog.Span, size int64) error {
	start, into := spans[0].Start, spans[0].Data
	if len(spans) > 1 {
		into = make([]byte, size)
	}
	_, err := io.ReadFull(io.NewSectionReader(f, start, size), into)
	for i := 0; i < len(spans) && len(spans) > 1; i++ {
		copy(spans[i].Data, into[spans[i].Start-start:])
	}
	return err
}
