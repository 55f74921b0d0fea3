package parquet_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/testutil"
)

// An entry is one of a column of lists of int32, in which nothing may be null.
type entry struct {
	repetition, definition byte
	value                  int32
}

func entriesOf(lists [][]int32) (entries []entry) {
	for _, list := range lists {
		if len(list) == 0 {
			entries = append(entries, entry{})
		}
		for i, x := range list {
			entries = append(entries, entry{byte(min(i, 1)), 1, x})
		}
	}
	return entries
}

// pageOf returns the content of a page of version 1. Each level is a run of its own.
func pageOf(entries []entry) []byte {
	var repetition, definition, values []byte
	for _, e := range entries {
		repetition, definition = append(repetition, 2, e.repetition), append(definition, 2, e.definition)
		if e.definition == 1 {
			values = binary.LittleEndian.AppendUint32(values, uint32(e.value))
		}
	}
	size := binary.LittleEndian.AppendUint32(nil, uint32(len(repetition)))
	return slices.Concat(size, repetition, size, definition, values)
}

// handmade returns a file with a column x of the given pages, as today's writers do not.
func handmade(t *testing.T, rows int, pages [][]entry, codec format.CompressionCodec, compress func([]byte) []byte) []byte {
	template, values := column(t, []int32{1}), 0
	file := []byte("PAR1")
	for _, entries := range pages {
		content := pageOf(entries)
		body := compress(content)
		h := format.PageHeader{Type: format.DataPage, UncompressedPageSize: int32(len(content)), CompressedPageSize: int32(len(body))}
		h.DataPageHeader.Valid = true
		h.DataPageHeader.V = format.DataPageHeader{NumValues: int32(len(entries)), DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE}
		header, err := thrift.Marshal(new(thrift.CompactProtocol), &h)
		testutil.Must(t, err)
		file, values = slices.Concat(file, header, body), values+len(entries)
	}
	return editFooter(t, slices.Concat(file, template), func(m *format.FileMetaData) {
		dropIndexes(m)
		m.NumRows, m.RowGroups[0].NumRows = int64(rows), int64(rows)
		c := &m.RowGroups[0].Columns[0].MetaData
		c.Codec, c.NumValues, c.DataPageOffset, c.TotalCompressedSize = codec, int64(values), 4, int64(len(file)-4)
	})
}

func uncompressed(t *testing.T, rows int, pages ...[]entry) []byte {
	return handmade(t, rows, pages, format.Uncompressed, slices.Clone)
}

func TestRowsThatSpanPages(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		lists := rapid.SliceOfN(rapid.SliceOfN(rapid.Int32(), 0, 9), 1, 9).Draw(r, "lists")
		var pages [][]entry
		for entries := entriesOf(lists); len(entries) > 0; {
			n := rapid.IntRange(0, min(len(entries), 6)).Draw(r, "entries in a page")
			n = max(n, len(pages)%2)
			pages, entries = append(pages, entries[:n]), entries[n:]
		}
		opts := holding(t, uncompressed(t, len(lists), pages...))
		opts.Columns = []string{"x"}
		ids := rapid.SliceOfN(rapid.Int64Range(0, int64(len(lists)-1)), 1, 20).Draw(r, "ids")
		got := make([][]int32, len(ids))
		testutil.Must(r, open[[]int32](t, "data", opts).GetBatch(t.Context(), ids, got))
		for i, id := range ids {
			testutil.Equal(r, got[i], lists[id])
		}
	})
}

func TestALongRowOverSmallPages(t *testing.T) {
	opts := holding(t, uncompressed(t, 2, slices.Collect(slices.Chunk(entriesOf([][]int32{{1}, make([]int32, 200)}), 10))...))
	opts.Columns, opts.MaxRecord = []string{"x"}, 1000
	got, err := tryAll[[]int32](t.Context(), "data", opts)
	testutil.Equal(t, got, [][]int32{{1}})
	wantFault(t, err, "row 1", "the row needs more than MaxRecord")
}

func TestLevelsThatMakeNoRow(t *testing.T) {
	first, more, empty := entry{0, 1, 1}, entry{1, 1, 2}, entry{}
	for _, file := range [][]byte{
		uncompressed(t, 1, []entry{more, first}),
		uncompressed(t, 1, []entry{more}, []entry{first}),
		uncompressed(t, 2, []entry{first, more}),
		uncompressed(t, 1, []entry{first}, []entry{first}),
		uncompressed(t, 1, []entry{empty, more}),
		uncompressed(t, 1, []entry{first, {1, 0, 0}}),
		uncompressed(t, 1, []entry{{0, 2, 0}}),
	} {
		refusedX[[]int32](t, file, "row 0", "damaged")
	}
}

func TestBothKindsOfLegacyLZ4(t *testing.T) {
	bare := func(data []byte) []byte {
		block := make([]byte, lz4.CompressBlockBound(len(data)))
		n, err := lz4.CompressBlock(data, block, nil)
		testutil.Must(t, err)
		return block[:n]
	}
	hadoop := func(data []byte) (framed []byte) {
		for piece := range slices.Chunk(data, 100) {
			block := bare(piece)
			framed = binary.BigEndian.AppendUint32(framed, uint32(len(piece)))
			framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block))), block...)
		}
		return framed
	}
	list := slices.Repeat([]int32{1, 2, 3}, 20)
	for _, compress := range []func([]byte) []byte{bare, hadoop} {
		wantX(t, handmade(t, 1, [][]entry{entriesOf([][]int32{list})}, format.Lz4, compress), list)
	}
}
