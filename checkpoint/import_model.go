package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/storage"
)

// A model is a safetensors file, or an index and its files.
type model struct {
	store storage.Backend
	name  string

	tensors catalog.Table
	// aliases holds the names that the metadata gives to the data of another.
	aliases  map[string]bool
	versions map[string]string // of the files whose headers were read
}

// match finds a stored tensor for as many of the program's as it can.
func (m *model) match(ctx context.Context, into Tensors, q query) (match, error) {
	// A file of an index that has nothing for the program need not be there, unless it may have the word embeddings.
	needed := func(stored string) bool { _, ok := into[q.programName(stored)]; return ok }
	found, err := m.matchAmong(ctx, into, q, needed)
	if err != nil || !slices.ContainsFunc(found.missing, func(name string) bool { return !into[name].traits().optional }) {
		return found, err
	}
	vocabulary, err := m.tiedVocabulary(ctx)
	if err != nil || vocabulary == 0 {
		return found, err
	}
	if found, err = m.matchAmong(ctx, into, q, func(string) bool { return true }); err != nil {
		return found, err
	}
	found.missing = slices.DeleteFunc(found.missing, func(name string) bool {
		row, ok := m.tiedTo(name, into[name], vocabulary, q)
		if ok {
			found.rows[name], found.tied = row, append(found.tied, name)
			found.unused = lacking(found.unused, []string{m.tensors.Name(row)})
		}
		return ok
	})
	slices.Sort(found.tied)
	return found, nil
}

func (m *model) matchAmong(ctx context.Context, into Tensors, q query, needed func(stored string) bool) (match, error) {
	if err := m.readHeaders(ctx, needed); err != nil {
		return match{}, err
	}
	found, err := into.match(q, &m.tensors)
	found.unused = slices.DeleteFunc(found.unused, func(name string) bool { return m.aliases[name] })
	for name, row := range found.rows {
		if m.aliases[m.tensors.Name(row)] {
			found.tied = append(found.tied, name)
		}
	}
	slices.Sort(found.tied)
	return found, err
}

// readHeaders lists the tensors. Those in files without any that is needed get only their names.
func (m *model) readHeaders(ctx context.Context, needed func(stored string) bool) error {
	m.tensors, m.aliases, m.versions = catalog.Table{}, make(map[string]bool), make(map[string]string)
	if !safetensors.IsIndex(m.name) {
		return m.readHeader(ctx, m.name, nil)
	}
	files := make(map[string]map[string]string)
	err := withFile(ctx, m.store, m.name, func(f storage.File) error {
		index, err := safetensors.ReadIndex(io.NewSectionReader(f, 0, f.Size()))
		for name, place := range index {
			file := path.Join(path.Dir(m.name), place.File)
			if files[file] == nil {
				files[file] = make(map[string]string)
			}
			files[file][name] = place.Name
		}
		return err
	})
	for _, file := range slices.Sorted(maps.Keys(files)) {
		names := slices.Sorted(maps.Keys(files[file]))
		if slices.ContainsFunc(names, needed) {
			err = cmp.Or(err, m.readHeader(ctx, file, files[file]))
			continue
		}
		for _, name := range names {
			m.aliases[name] = name != files[file][name]
			m.tensors.Add(catalog.Tensor{Name: name, DType: string(U8)})
		}
	}
	return err
}

// readHeader adds the tensors of a file. listed, unless it is nil, gives those that count, and their names within the file.
func (m *model) readHeader(ctx context.Context, file string, listed map[string]string) error {
	return withFile(ctx, m.store, file, func(f storage.File) error {
		m.versions[file] = versionOf(f)
		tensors, aliases, err := safetensors.ReadWithAliases(f, f.Size())
		if listed == nil {
			listed = aliases
			for _, t := range tensors {
				listed[t.Name] = t.Name
			}
		}
		stored := make(map[string]safetensors.Tensor, len(tensors))
		for _, t := range tensors {
			stored[t.Name] = t
		}
		for _, name := range slices.Sorted(maps.Keys(listed)) {
			if t, ok := stored[cmp.Or(aliases[listed[name]], listed[name])]; ok {
				m.aliases[name] = name != t.Name
				m.tensors.Add(catalog.Tensor{Name: name, DType: t.DType, Shape: t.Shape, Pieces: []catalog.Piece{{Box: catalog.Whole(t.Shape), File: file, Start: t.Start}}})
			}
		}
		return err
	})
}

// A modelConfig is what an import needs of a config.json of transformers.
type modelConfig struct {
	Tied       *bool        `json:"tie_word_embeddings"` // true by default
	Vocabulary int64        `json:"vocab_size"`
	Text       *modelConfig `json:"text_config"`
}

const maxConfigSize = 16 << 20

// notFinite matches what Python writes into JSON for such numbers.
var notFinite = regexp.MustCompile(`-?\bInfinity\b|\bNaN\b`)

// tiedVocabulary returns the size of the vocabulary if the model ties its word embeddings, and otherwise 0.
func (m *model) tiedVocabulary(ctx context.Context) (int64, error) {
	var c modelConfig
	err := withFile(ctx, m.store, path.Join(path.Dir(m.name), "config.json"), func(f storage.File) error {
		text, err := io.ReadAll(io.NewSectionReader(f, 0, min(f.Size(), maxConfigSize)))
		return cmp.Or(err, json.Unmarshal(notFinite.ReplaceAll(text, []byte("null")), &c))
	})
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	text := cmp.Or(c.Text, &c)
	if tied := cmp.Or(c.Tied, text.Tied); err != nil || tied != nil && !*tied {
		return 0, err
	}
	return cmp.Or(text.Vocabulary, c.Vocabulary), nil
}

// tiedName matches the names under which the models of transformers use their word embeddings a second time.
var tiedName = regexp.MustCompile(`(?i)(^|[._/])(head|lm_?head|embed_tokens|embed_out|decoder|vocab_projector|proj_out|output|output_projection)([._/]weights?)?$`)

// tiedTo returns the row that a missing tensor is tied to, if exactly one fits.
func (m *model) tiedTo(name string, t Tensor, vocabulary int64, q query) (row int, ok bool) {
	shape := slices.Clone(t.globalShape())
	if len(shape) > 0 && t.traits().resizable {
		shape[0] = vocabulary
	}
	head, isBias := strings.CutSuffix(name, "decoder.bias") // as in BERT
	if len(shape) == 0 || shape[0] != vocabulary || t.traits().optional || !isBias && (len(shape) != 2 || !tiedName.MatchString(name)) {
		return 0, false
	}
	var rows []int
	for row := range m.tensors.Len() {
		stored := m.tensors.At(row)
		if slices.Equal(stored.Shape, shape) && !m.aliases[stored.Name] && (!isBias || q.programName(stored.Name) == head+"bias") {
			rows = append(rows, row)
		}
	}
	if len(rows) != 1 || q.programName(m.tensors.Name(rows[0])) == "" {
		return 0, false
	}
	return rows[0], true
}

// read is the model's [spanReader].
func (m *model) read(ctx context.Context, all catalog.Spans) error {
	for file, spans := range all {
		err := withFile(ctx, m.store, file, func(f storage.File) error {
			if versionOf(f) != m.versions[file] {
				return errors.New("the file was replaced while it was being read")
			}
			return readSpans(ctx, f, spans)
		})
		if err != nil {
			return err
		}
	}
	return nil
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
