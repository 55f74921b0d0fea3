package parquet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/internal/datafile"
)

// A file is the magic, pages, a footer, the footer's size in four bytes, and the
// magic again.
const (
	magic          = "PAR1"
	encryptedMagic = "PARE"
	trailerSize    = 8
)

// These decide where blocks end, and so are part of the stored format.
const (
	blockBytes = 16 << 20
	rowBytes   = 64 // what a loader spends on a sample
	valueBytes = 8
)

var errEncrypted = errors.New("it is encrypted: write a copy that is not")

// A file keeps only a few words of its footer for each row group. The rest is read again when needed.
type file struct {
	*datafile.File
	limit  int64 // MaxRecord
	digest uint64
	plan   *plan
	memory int64       // about what its rows take when they are decoded
	groups []*rowGroup // without the empty ones

	cache   *cache
	address int64 // of its first byte
}

// A rowGroup is a run of a file's rows.
type rowGroup struct {
	first, rows, blocks int64
	entry               extent // in the footer
	// pinned keeps the layout of a group of several blocks out of the cache's reach. Finding its pages
	// again for each block would take quadratic time.
	pinned atomic.Pointer[layout]
}

// An extent is a range of a file's bytes.
type extent struct{ offset, size int64 }

func (e extent) end() int64 { return e.offset + e.size }

func (f *file) rows() int64 {
	if len(f.groups) == 0 {
		return 0
	}
	last := f.groups[len(f.groups)-1]
	return last.first + last.rows
}

func (f *file) groupOf(row int64) *rowGroup {
	return f.groups[sort.Search(len(f.groups), func(i int) bool { return f.groups[i].first > row })-1]
}

func (f *file) blockEnds() (ends []int64) {
	var end int64
	for _, g := range f.groups {
		for n := range g.blocks {
			end += (g.rows + n) / g.blocks
			ends = append(ends, end)
		}
	}
	return ends
}

// holds reports whether e is within the file.
func (f *file) holds(e extent) bool {
	return e.offset >= int64(len(magic)) && e.size > 0 && e.size <= f.Size-e.offset
}

func (f *file) read(ctx context.Context, e extent) ([]byte, error) {
	data := make([]byte, e.size)
	return data, f.Fill(ctx, data, e.offset)
}

// metadataLimit is not lowered by a MaxRecord that is meant for small samples.
func (f *file) metadataLimit() int64 { return max(f.limit, 64<<20) }

func (f *file) findFooter(ctx context.Context) (footer extent, err error) {
	head, err := f.Peek(ctx, 0, len(magic))
	if err != nil {
		return footer, err
	}
	tail, err := f.Peek(ctx, max(f.Size-trailerSize, 0), trailerSize)
	switch {
	case err != nil:
		return footer, err
	case string(head) == encryptedMagic:
		return footer, errEncrypted
	case len(head) == len(magic) && string(head) != magic:
		return footer, fmt.Errorf("it is not a Parquet file: it starts with %q", head)
	case len(tail) < trailerSize || string(tail[4:]) != magic:
		return footer, fmt.Errorf("it is cut off, or still being written: there is no footer before offset %d", f.Size)
	}
	footer.size = int64(binary.LittleEndian.Uint32(tail))
	footer.offset = f.Size - trailerSize - footer.size
	switch {
	case !f.holds(footer):
		return footer, columnar.Damaged("a footer of %d bytes cannot be in %d", footer.size, f.Size)
	case footer.size > f.metadataLimit():
		return footer, columnar.TooLarge(fmt.Sprintf("the footer of %d bytes", footer.size), f.limit)
	}
	return footer, nil
}

// The fields of a footer that are read. Those that follow them are not needed.
const (
	versionField = 1 + iota
	schemaField
	rowsField
	groupsField
)

// readFooter decodes one row group at a time, and records where each is in the footer.
func (f *file) readFooter(ctx context.Context, plans *plans) error {
	footer, err := f.findFooter(ctx)
	if err != nil {
		return err
	}
	data, err := f.Peek(ctx, footer.offset, int(footer.size))
	if err != nil {
		return err
	}
	f.digest = xxh3.HashSeed(data, f.Digest)

	m := newMetadata(data, footer.offset)
	var (
		version int32
		schema  []format.SchemaElement
		rows    int64
	)
	m.field(versionField, thrift.I32)
	m.decode(&version)
	m.field(schemaField, thrift.LIST)
	at := m.decode(&schema)
	m.field(rowsField, thrift.I64)
	m.decode(&rows)
	m.field(groupsField, thrift.LIST)
	groups := m.list()
	if m.err != nil {
		return m.err
	}
	allNull := nullColumns(newMetadata(data[m.position()-footer.offset:], m.position()), groups)
	if f.plan, err = plans.of(data[at.offset-footer.offset:][:at.size], schema, allNull); err != nil {
		return err
	}
	if err := f.readGroups(m, groups); err != nil {
		return err
	}
	if f.rows() != rows && rows != 0 { // Some old writers left it at 0.
		return columnar.Damaged("it is to have %d rows, but its row groups have %d", rows, f.rows())
	}
	return nil
}

// nullColumns returns the columns that have only nulls in all of n row groups, by their
// statistics. pandas writes those as float64, whatever they are in other files.
func nullColumns(m *metadata, n int) (allNull []int) {
	for i := 0; i < n && (i == 0 || len(allNull) > 0); i++ {
		var g groupNulls
		m.decode(&g)
		if m.err != nil {
			return nil // readGroups says what is wrong, if it matters.
		}
		for column := 0; i == 0 && column < len(g.Chunks); column++ {
			allNull = append(allNull, column)
		}
		allNull = slices.DeleteFunc(allNull, func(column int) bool {
			return column >= len(g.Chunks) || g.Chunks[column].Meta.Statistics.Nulls != g.Chunks[column].Meta.Values
		})
	}
	return allNull
}

func (f *file) readGroups(m *metadata, n int) error {
	var blocks int64
	for i := range n {
		var entry groupEntry
		at := m.decode(&entry)
		if m.err != nil {
			return m.err
		}
		if entry.Rows == 0 {
			continue
		}
		chunks, err := f.chunksOf(&entry)
		if err != nil {
			return fmt.Errorf("row group %d: %w", i, err)
		}
		g := &rowGroup{first: f.rows(), rows: entry.Rows, blocks: countBlocks(entry.Rows, chunks), entry: at}
		blocks += g.blocks
		for _, c := range chunks {
			f.memory += c.decodedSize(valueBytes / 2) // Tokens and floats mostly have 32 bits.
		}
		if blocks > f.Size {
			return columnar.Damaged("row group %d claims more than %d bytes can hold", i, f.Size)
		}
		f.groups = append(f.groups, g)
	}
	return nil
}

// maxCount keeps the sums of a footer's numbers from overflowing.
const maxCount = 1 << 40

// decodedSize estimates a chunk's size in memory, if a value takes at least so many bytes.
func (c *chunkEntry) decodedSize(perValue int64) int64 {
	return min(max(c.Meta.Uncompressed, c.Meta.Sizes.Unencoded, c.Meta.Values*perValue), maxCount)
}

// chunksOf checks and returns the chunks of the plan's leaves.
func (f *file) chunksOf(g *groupEntry) ([]*chunkEntry, error) {
	if g.Rows < 0 || len(g.Chunks) != f.plan.columns {
		return nil, columnar.Damaged("it has %d rows in %d columns, of the schema's %d", g.Rows, len(g.Chunks), f.plan.columns)
	}
	chunks := make([]*chunkEntry, len(f.plan.leaves))
	for i, leaf := range f.plan.leaves {
		c := &g.Chunks[leaf.column]
		switch values := c.Meta.Values; {
		case c.Encryption.Valid:
			return nil, leaf.Annotate(errEncrypted)
		case c.File != "":
			return nil, leaf.Annotate(fmt.Errorf("its data is in %q: open that file", c.File))
		case c.Meta.Type != leaf.physical:
			return nil, leaf.Annotate(columnar.Damaged("it holds %v, not %v", c.Meta.Type, leaf.physical))
		case !f.holds(c.extent()):
			return nil, leaf.Annotate(columnar.Damaged("%d bytes cannot be at offset %d", c.extent().size, c.extent().offset))
		case values < g.Rows || values > maxCount || leaf.depth == 0 && values != g.Rows:
			return nil, leaf.Annotate(columnar.Damaged("it has %d values for %d rows", values, g.Rows))
		}
		chunks[i] = c
	}
	return chunks, nil
}

// countBlocks goes by an estimate of the rows' size in memory. A block is larger than
// a page, which would otherwise be decoded for each of the many blocks within it.
func countBlocks(rows int64, chunks []*chunkEntry) int64 {
	size, block := rows*rowBytes, int64(blockBytes)
	for _, c := range chunks {
		size += c.decodedSize(valueBytes)
		if pages := c.dataPages(); pages > 0 {
			block = max(block, min(c.Meta.Uncompressed, maxCount)/pages*3/2)
		}
	}
	return min((size+block-1)/block, rows)
}
