package parquet_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	writer "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
)

func wantFault(t *testing.T, err error, phrases ...string) {
	t.Helper()
	testutil.WantError(t, err, append(phrases, "data/a.parquet")...)
	if errors.Is(err, io.EOF) || errors.Is(err, guard.ErrPanic) {
		t.Fatalf("the error passes for the end of the data, or is a panic: %v", err)
	}
}

func TestCutOff(t *testing.T) {
	file := encode(t, documents(0, 5))
	for size := range file {
		wantFault(t, opening[document](holding(t, file[:size])), "cut off")
	}
}

// These files have checksums for their pages, though not for headers and footer.
func TestFlippedBits(t *testing.T) {
	step := 7
	if testing.Short() {
		step = 151 // The full sweep takes seconds.
	}
	docs := documents(0, 9)
	v1 := encode(t, docs, writer.DataPageVersion(1), writer.PageBufferSize(32), writer.Compression(&writer.Snappy))
	for _, file := range [][]byte{encode(t, docs, writer.MaxRowsPerRowGroup(5)), editFooter(t, v1, dropIndexes)} {
		for bit := 0; bit < 8*len(file); bit += step {
			flipped := bytes.Clone(file)
			flipped[bit/8] ^= 1 << (bit % 8)
			got, err := tryAll[document](t.Context(), "data", holding(t, flipped))
			if err != nil {
				wantFault(t, err)
				testutil.Equal(t, got, docs[:len(got)])
			} else {
				testutil.Equal(t, got, docs)
			}
		}
	}
}

func TestValuesThatNoLevelCallsFor(t *testing.T) {
	file := editFooter(t, column(t, int32(7)), func(m *format.FileMetaData) { m.Schema[1].RepetitionType.V = format.Optional })
	refusedX[*int32](t, file, "damaged")

	// The levels of the elements now say that the list is empty.
	file = editFooter(t, encode(t, documents(1, 2)), func(m *format.FileMetaData) { m.Schema[3].RepetitionType.V = format.Optional })
	_, err := tryAll[document](t.Context(), "data", holding(t, file))
	wantFault(t, err, `column "tokens[]"`, "4 bytes follow its last value")
}

func TestChecksum(t *testing.T) {
	file := encode(t, []document{{Text: "a stone"}})
	_, err := tryAll[document](t.Context(), "data", holding(t, bytes.ReplaceAll(file, []byte("a stone"), []byte("a stove"))))
	wantFault(t, err, "row 0", `column "text"`, "checksum is wrong")
}

func TestFootersThatLie(t *testing.T) {
	file := encode(t, documents(0, 9), writer.DataPageVersion(1))
	tokens := func(edit func(*format.ColumnChunk)) []byte {
		return editFooter(t, file, func(m *format.FileMetaData) {
			dropIndexes(m)
			edit(&m.RowGroups[0].Columns[2])
		})
	}
	for phrase, file := range map[string][]byte{
		"not a Parquet file":        []byte(`{"text": "a stone"}`),
		"it is encrypted":           []byte("PARE....PARE"),
		"a footer of 4294967295":    slices.Concat(file[:len(file)-8], []byte("\xff\xff\xff\xffPAR1")),
		"nested as Parquet never":   withFooter([]byte("PAR1"), slices.Concat([]byte("\x15\x02\x19\x1c"), bytes.Repeat([]byte{0xfc}, 1<<20))),
		"is to have 10 rows":        editFooter(t, file, func(m *format.FileMetaData) { m.NumRows++ }),
		"9 values for 8 rows":       editFooter(t, file, func(m *format.FileMetaData) { m.RowGroups[0].NumRows-- }),
		"is not a tree":             editFooter(t, file, func(m *format.FileMetaData) { m.Schema[0].NumChildren.V = 1 << 30 }),
		"cannot be at offset":       tokens(func(c *format.ColumnChunk) { c.MetaData.TotalCompressedSize = 1 << 62 }),
		"values in 9 rows, not":     tokens(func(c *format.ColumnChunk) { c.MetaData.NumValues++ }),
		"claims more than":          editFooter(t, file, claimRows(1<<40)),
		`is in "other.parquet"`:     tokens(func(c *format.ColumnChunk) { c.FilePath = "other.parquet" }),
		"LZO cannot be read":        tokens(func(c *format.ColumnChunk) { c.MetaData.Codec = format.LZO }),
		"it holds INT64, not INT32": tokens(func(c *format.ColumnChunk) { c.MetaData.Type = format.Int64 }),
	} {
		t.Run(phrase, func(t *testing.T) {
			opts := holding(t, file)
			size := testutil.Allocated(func() {
				_, err := tryAll[document](t.Context(), "data", opts)
				wantFault(t, err, phrase)
			})
			if size > 4<<20 {
				t.Errorf("%d bytes were allocated", size)
			}
		})
	}
}

func claimRows(n int64) func(*format.FileMetaData) {
	return func(m *format.FileMetaData) {
		m.NumRows, m.RowGroups[0].NumRows = n, n
		for i := range m.RowGroups[0].Columns {
			m.RowGroups[0].Columns[i].MetaData.NumValues = n
		}
	}
}

func TestMaxRecord(t *testing.T) {
	if testing.Short() {
		t.Skip("writes pages of several megabytes")
	}
	type repeats struct {
		Words []string `parquet:"words,dict"`
	}
	long := strings.Repeat("x", 4<<20)
	for name, c := range map[string]struct {
		file   []byte
		phrase string
	}{
		"a long page":       {encode(t, []document{{Text: long}}), "the page at offset"},
		"a bomb":            {encode(t, []document{{Text: long}}, writer.Compression(&writer.Zstd)), "the page at offset"},
		"a run of levels":   {encode(t, make([]struct{ X *bool }, 200_000), writer.PageBufferSize(16<<20)), "200000 values"},
		"a word many times": {encode(t, []repeats{{slices.Repeat([]string{long[:1<<12]}, 1<<10)}}), "the row"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := holding(t, editFooter(t, c.file, dropStatistics))
			testutil.Must(t, open[json.RawMessage](t, "data", opts).GetBatch(t.Context(), []int64{0}, make([]json.RawMessage, 1)))
			opts.MaxRecord = 1 << 20
			s := open[json.RawMessage](t, "data", opts)
			size := testutil.Allocated(func() {
				_, err := s.Get(t.Context(), 0)
				wantFault(t, err, "row 0", c.phrase, "more than MaxRecord (1048576 bytes)")
			})
			if size > 1<<20 {
				t.Errorf("%d bytes were allocated", size)
			}
		})
	}
}

func dropStatistics(m *format.FileMetaData) {
	for i := range m.RowGroups[0].Columns {
		m.RowGroups[0].Columns[i].MetaData.Statistics = format.Statistics{}
	}
}

func FuzzRead(f *testing.F) {
	seeds := [][]byte{encode(f, documents(0, 4)), encode(f, documents(0, 4), writer.Compression(&writer.Gzip), writer.DataPageVersion(1))}
	for _, path := range pyarrowFiles {
		seeds = append(seeds, readFile(f, path))
	}
	damagedCopies := 40
	if testing.Short() {
		damagedCopies = 4
	}
	for _, seed := range seeds {
		f.Add(seed)
		for i := 4; i < len(seed); i += len(seed) / damagedCopies {
			damaged := bytes.Clone(seed)
			damaged[i] ^= byte(i) | 1
			f.Add(damaged)
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		opts := holding(t, file)
		opts.MaxRecord, opts.MemoryBytes = 1<<20, 4<<20
		readSome(t, opts, func(document) {})
		readSome(t, opts, func(typedRow) {})
		readSome(t, opts, func(row json.RawMessage) { testutil.Equal(t, json.Valid(row), true) })
	})
}

// readSome goes on after an error, as a loader may.
func readSome[T any](t *testing.T, opts parquet.Options, check func(T)) {
	s, err := parquet.Open[T](t.Context(), "data", opts)
	if err != nil {
		wantFault(t, err)
		return
	}
	defer s.Close()
	testutil.Equal(t, slices.Max(append(s.BlockEnds(), 0)), s.Len())
	for id := range min(s.Len(), 16) {
		if row, err := s.Get(t.Context(), id); err != nil {
			wantFault(t, err)
		} else {
			check(row)
		}
	}
}
