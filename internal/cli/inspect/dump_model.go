package inspect

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/storage"
)

// modelFiles are the files of a model: one, or the indexes and then the safetensors files of a folder.
type modelFiles struct {
	store storage.Backend // nil for local files, which may have any name
	names []string
}

// findModel returns no names for a run, a store or a checkpoint. Opening the path as a run reports any fault.
func findModel(ctx context.Context, path string) modelFiles {
	if !storage.IsURL(path) {
		if info, err := os.Stat(path); err != nil {
			return modelFiles{}
		} else if !info.IsDir() {
			return modelFiles{names: []string{path}}
		}
	} else if root, name := storeurl.Split(path); safetensors.IsIndex(name) || filepath.Ext(name) == ".safetensors" {
		store, err := storage.Open(ctx, root)
		if err != nil {
			return modelFiles{}
		}
		return modelFiles{store, []string{name}}
	}
	folder, err := storage.Open(ctx, path)
	if err != nil {
		return modelFiles{}
	}
	entries, _ := folder.List(ctx, ".")
	var files modelFiles
	dir := path
	if storage.IsURL(path) {
		files.store, dir = folder, "."
	}
	for _, suffix := range []string{".safetensors.index.json", ".safetensors"} {
		for _, e := range entries {
			if strings.HasSuffix(e.Name, suffix) && e.Name[0] != '.' {
				files.names = append(files.names, filepath.Join(dir, e.Name))
			}
		}
	}
	_, isCheckpoint := catalog.ParseID(filepath.Base(path))
	if files.names == nil || isCheckpoint || slices.Contains(entries, storage.Entry{Name: catalog.ManifestName}) {
		return modelFiles{}
	}
	if _, _, err := rundir.StoreOf(ctx, folder); !errors.Is(err, rundir.ErrNoRun) {
		return modelFiles{}
	}
	return files
}

// describe returns a file's name for messages.
func (m modelFiles) describe(name string) string {
	if m.store == nil {
		return name
	}
	return m.store.String() + "/" + name
}

func (m modelFiles) with(ctx context.Context, name string, use func(*io.SectionReader) error) error {
	f, err := m.open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := use(io.NewSectionReader(f, 0, f.Size())); err != nil {
		return fmt.Errorf("%s: %w", m.describe(name), err)
	}
	return nil
}

func (m modelFiles) open(ctx context.Context, name string) (storage.File, error) {
	if m.store != nil {
		return m.store.Open(ctx, name)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return localFile{f, info.Size()}, nil
}

type localFile struct {
	*os.File
	size int64
}

func (f localFile) Size() int64 { return f.size }

// dumpModels makes an item of each index, and of each safetensors file that no index names.
func dumpModels(ctx context.Context, files modelFiles, req Request) (*Contents, error) {
	if req.Choice != (Choice{Step: AnyStep, Rank: AnyRank}) {
		return nil, fmt.Errorf("%s is not a run, so it has no steps, items or ranks to choose from", files.describe(files.names[0]))
	}
	m := &models{files: files, headers: make(map[string][]safetensors.Tensor), added: make(map[extent]string)}
	for _, file := range files.names {
		add := m.addFile
		if safetensors.IsIndex(file) {
			add = m.addIndex
		} else if _, indexed := m.headers[file]; indexed {
			continue
		}
		m.Items = append(m.Items, Item{Name: filepath.Base(file), Kind: catalog.Tensors})
		if err := add(ctx, file); err != nil {
			return nil, err
		}
	}
	if !req.Stats {
		return &m.Contents, nil
	}
	return &m.Contents, measure(ctx, m.Items, func(ctx context.Context, file string, read func(io.Reader) error) error {
		// Each read of a remote file is a request.
		return files.with(ctx, file, func(f *io.SectionReader) error { return read(bufio.NewReaderSize(f, 16<<20)) })
	}, req.Progress)
}

// models collects the contents of safetensors files. Tensors go into the last item.
type models struct {
	Contents
	files   modelFiles
	headers map[string][]safetensors.Tensor // by file
	added   map[extent]string               // the names of the tensors, by their data
}

func (m *models) addFile(ctx context.Context, file string) error {
	err := m.readHeader(ctx, file)
	for _, t := range m.headers[file] {
		m.add(file, t)
	}
	return err
}

func (m *models) addIndex(ctx context.Context, index string) error {
	var places map[string]safetensors.Place
	err := m.files.with(ctx, index, func(f *io.SectionReader) (err error) {
		if places, err = safetensors.ReadIndex(f); err != nil {
			err = fmt.Errorf("not a safetensors file, nor the index of some: %w", err)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(places)) {
		file := filepath.Join(filepath.Dir(index), places[name].File)
		if err := m.readHeader(ctx, file); err != nil {
			return err
		}
		i := slices.IndexFunc(m.headers[file], func(t safetensors.Tensor) bool { return t.Name == places[name].Name })
		if i < 0 {
			return fmt.Errorf("%s places %q in %s, which lacks it", m.files.describe(index), name, m.files.describe(file))
		}
		t := m.headers[file][i]
		t.Name = name
		m.add(file, t)
	}
	return nil
}

// add lists a tensor, unless its data is listed under another name.
func (m *models) add(file string, t safetensors.Tensor) {
	data := extent{file, t.Start, t.Size}
	if first, tied := m.added[data]; tied && t.Size > 0 {
		m.Notes = append(m.Notes, fmt.Sprintf("%s is tied to %s", t.Name, first))
		return
	}
	m.added[data] = t.Name
	m.Items[len(m.Items)-1].add(Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape, Bytes: t.Size, Pieces: 1, extents: []extent{data}})
}

func (m *models) readHeader(ctx context.Context, file string) error {
	if _, done := m.headers[file]; done {
		return nil
	}
	return m.files.with(ctx, file, func(f *io.SectionReader) (err error) {
		m.headers[file], err = withAliases(f)
		return err
	})
}

// withAliases returns the tensors of a file, and then each tied weight with the data of the tensor that is stored.
func withAliases(f *io.SectionReader) ([]safetensors.Tensor, error) {
	tensors, aliases, err := safetensors.ReadWithAliases(f, f.Size())
	stored := make(map[string]safetensors.Tensor, len(tensors))
	for _, t := range tensors {
		stored[t.Name] = t
	}
	for _, alias := range slices.Sorted(maps.Keys(aliases)) {
		t := stored[aliases[alias]]
		t.Name = alias
		tensors = append(tensors, t)
	}
	return tensors, err
}
