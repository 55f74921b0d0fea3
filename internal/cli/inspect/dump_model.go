package inspect

import (
	"context"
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
	"github.com/cairn/cairn/storage"
)

// modelFiles returns a local file, or the indexes and then the safetensors files in a
// folder that is neither a run, a store nor a checkpoint.
func modelFiles(ctx context.Context, path string) (files []string) {
	if info, err := os.Stat(path); err != nil {
		return nil
	} else if !info.IsDir() {
		return []string{path}
	}
	folder, err := storage.Dir(path)
	if err != nil {
		return nil
	}
	entries, _ := folder.List(ctx, ".") // Opening it as a run says what is wrong.
	_, isCheckpoint := catalog.ParseID(filepath.Base(path))
	if isCheckpoint || slices.Contains(entries, storage.Entry{Name: catalog.ManifestName}) || rundir.IsRun(entries) || isStore(ctx, folder) {
		return nil
	}
	for _, suffix := range []string{".safetensors.index.json", ".safetensors"} {
		for _, e := range entries {
			if strings.HasSuffix(e.Name, suffix) && e.Name[0] != '.' {
				files = append(files, filepath.Join(path, e.Name))
			}
		}
	}
	return files
}

// dumpModels makes an item of each index, and of each safetensors file that no index names.
func dumpModels(ctx context.Context, path string, files []string, req Request) (*Contents, error) {
	if req.Choice != (Choice{Step: AnyStep, Rank: AnyRank}) {
		return nil, fmt.Errorf("%s is not a run, so it has no steps, items or ranks to choose from", path)
	}
	m := &models{headers: make(map[string][]safetensors.Tensor), added: make(map[extent]string)}
	for _, file := range files {
		add := m.addFile
		if safetensors.IsIndex(file) {
			add = m.addIndex
		} else if _, indexed := m.headers[file]; indexed {
			continue
		}
		m.Items = append(m.Items, Item{Name: filepath.Base(file), Kind: catalog.Tensors})
		if err := add(file); err != nil {
			return nil, err
		}
	}
	if !req.Stats {
		return &m.Contents, nil
	}
	return &m.Contents, measure(ctx, m.Items, func(_ context.Context, file string, read func(io.Reader) error) error {
		return withLocalFile(file, func(f *os.File) error { return read(f) })
	}, req.Progress)
}

// models collects the contents of safetensors files. Tensors go into the last item.
type models struct {
	Contents
	headers map[string][]safetensors.Tensor // by file
	added   map[extent]string               // the names of the tensors, by their data
}

func (m *models) addFile(file string) error {
	err := m.readHeader(file)
	for _, t := range m.headers[file] {
		m.add(file, t)
	}
	return err
}

func (m *models) addIndex(index string) error {
	var places map[string]safetensors.Place
	err := withLocalFile(index, func(f *os.File) (err error) {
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
		if err := m.readHeader(file); err != nil {
			return err
		}
		i := slices.IndexFunc(m.headers[file], func(t safetensors.Tensor) bool { return t.Name == places[name].Name })
		if i < 0 {
			return fmt.Errorf("%s places %q in %s, which lacks it", index, name, file)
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

func (m *models) readHeader(file string) error {
	if _, done := m.headers[file]; done {
		return nil
	}
	return withLocalFile(file, func(f *os.File) error {
		info, err := f.Stat()
		if err == nil {
			m.headers[file], err = safetensors.ReadWithAliases(f, info.Size())
		}
		return err
	})
}

func withLocalFile(name string, use func(*os.File) error) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := use(f); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
