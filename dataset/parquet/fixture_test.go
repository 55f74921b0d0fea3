package parquet_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"

	writer "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/spf13/afero"
	"go.uber.org/goleak"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pyarrowFiles hold the rows of testdata/rows.jsonl. "write.py small" makes them.
var pyarrowFiles = []string{"testdata/tiny_pages.parquet", "testdata/item.parquet", "testdata/v2.parquet"}

type document struct {
	ID     int64   `parquet:"id"`
	Text   string  `parquet:"text"`
	Tokens []int32 `parquet:"tokens,list"`
}

func documents(from, to int) (docs []document) {
	for i := from; i < to; i++ {
		d := document{ID: int64(i), Text: string(bytes.Repeat([]byte{byte('a' + i%26)}, i%11))}
		for j := range i % 7 {
			d.Tokens = append(d.Tokens, int32(100*i+j))
		}
		docs = append(docs, d)
	}
	return docs
}

// encode returns a file whose pages have checksums, and which has an offset index.
func encode[T any](t testing.TB, rows []T, opts ...writer.WriterOption) []byte {
	t.Helper()
	var file bytes.Buffer
	testutil.Must(t, writer.Write(&file, rows, opts...))
	return file.Bytes()
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.Must(t, err)
	return data
}

// editFooter returns a copy of a file with another footer.
func editFooter(t testing.TB, file []byte, edit func(*format.FileMetaData)) []byte {
	t.Helper()
	end := len(file) - 8
	start := end - int(binary.LittleEndian.Uint32(file[end:]))
	var meta format.FileMetaData
	testutil.Must(t, thrift.Unmarshal(new(thrift.CompactProtocol), file[start:end], &meta))
	edit(&meta)
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &meta)
	testutil.Must(t, err)
	return withFooter(file[:start], footer)
}

func withFooter(pages, footer []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(append(bytes.Clone(pages), footer...), uint32(len(footer))), "PAR1"...)
}

func dropIndexes(meta *format.FileMetaData) {
	for _, g := range meta.RowGroups {
		for i := range g.Columns {
			g.Columns[i].OffsetIndexOffset, g.Columns[i].OffsetIndexLength = 0, 0
		}
	}
}

// holding returns options for a folder "data" with files a.parquet, b.parquet and so on.
func holding(t testing.TB, files ...[]byte) parquet.Options {
	t.Helper()
	fsys := afero.NewMemMapFs()
	for i, data := range files {
		testutil.Must(t, afero.WriteFile(fsys, "data/"+string(rune('a'+i))+".parquet", data, 0o666))
	}
	return parquet.Options{Options: dataset.Options{FS: fsys, Logger: slog.New(slog.DiscardHandler)}}
}

func open[T any](t testing.TB, pattern string, opts parquet.Options) *parquet.Set[T] {
	t.Helper()
	s, err := parquet.Open[T](t.Context(), pattern, opts)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, s.Close()) })
	return s
}

// tryAll returns the rows before the first error.
func tryAll[T any](ctx context.Context, pattern string, opts parquet.Options) (rows []T, err error) {
	s, err := parquet.Open[T](ctx, pattern, opts)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	for id := range s.Len() {
		row, err := s.Get(ctx, id)
		if err != nil {
			return rows, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func all[T any](t testing.TB, pattern string, opts parquet.Options) []T {
	t.Helper()
	rows, err := tryAll[T](t.Context(), pattern, opts)
	testutil.Must(t, err)
	return rows
}

// wantRows compares a file with JSON Lines, in the order of keys too.
func wantRows(t *testing.T, path, jsonLines string) {
	t.Helper()
	got, want := all[json.RawMessage](t, path, parquet.Options{}), bytes.Split(bytes.TrimSpace(readFile(t, jsonLines)), []byte("\n"))
	testutil.Equal(t, len(got), len(want))
	for i := range got {
		got, want := tokensOf(t, got[i]), tokensOf(t, want[i])
		for j := range min(len(got), len(want)) {
			if !sameToken(got[j], want[j]) {
				t.Fatalf("row %d has %v, not %v, after %v", i, got[j], want[j], want[max(j-5, 0):j])
			}
		}
		testutil.Equal(t, len(got), len(want))
	}
}

func tokensOf(t *testing.T, text []byte) (tokens []json.Token) {
	t.Helper()
	testutil.Equal(t, json.Valid(text), true)
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	for token, err := d.Token(); err == nil; token, err = d.Token() {
		tokens = append(tokens, token)
	}
	return tokens
}

// sameToken compares integers as text. The floats of write.py all fit float32, but
// Python spells them as float64.
func sameToken(got, want json.Token) bool {
	g, _ := got.(json.Number)
	if w, ok := want.(json.Number); ok && bytes.ContainsAny([]byte(w), ".e") {
		x, err := g.Float64()
		y, _ := w.Float64()
		return err == nil && float32(x) == float32(y)
	}
	return got == want
}

// A meteredFs counts the bytes that are read.
type meteredFs struct {
	afero.Fs
	read atomic.Int64
}

type meteredFile struct {
	afero.File
	fs *meteredFs
}

func (m *meteredFs) Open(name string) (afero.File, error) {
	f, err := m.Fs.Open(name)
	return meteredFile{f, m}, err
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	f.fs.read.Add(int64(len(p)))
	return f.File.ReadAt(p, offset)
}

func meter(opts *parquet.Options) *atomic.Int64 {
	m := &meteredFs{Fs: opts.FS}
	opts.FS = m
	return &m.read
}

func decodeLines[T any](t *testing.T, path string) (rows []T) {
	t.Helper()
	for line := range bytes.Lines(readFile(t, path)) {
		var row T
		testutil.Must(t, json.Unmarshal(line, &row))
		rows = append(rows, row)
	}
	return rows
}

func marshal[T any](t *testing.T, v T) string {
	t.Helper()
	text, err := json.Marshal(v)
	testutil.Must(t, err)
	return string(text)
}
