package parquet

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/parquet/internal/page"
)

// A layout says where the pages of a row group are. It has a chunk for each leaf of
// the plan.
type layout struct{ chunks []chunk }

func (l *layout) size() int64 {
	size := int64(partOverhead)
	for _, c := range l.chunks {
		size += int64(unsafe.Sizeof(c)) + int64(cap(c.pages))*int64(unsafe.Sizeof(pageLocation{}))
	}
	return size
}

// layoutOf returns the layout of a row group. samples is how many the caller will read from the group.
func (f *file) layoutOf(ctx context.Context, g *rowGroup, samples int) (*layout, error) {
	if l := g.pinned.Load(); l != nil {
		return l, nil
	}
	return f.cache.layout(ctx, f.address+g.entry.offset, samples, func() (*layout, error) {
		l, err := f.readLayout(ctx, g)
		if g.blocks > 1 {
			g.pinned.Store(l)
		}
		return l, err
	})
}

func (f *file) readLayout(ctx context.Context, g *rowGroup) (*layout, error) {
	data, err := f.read(ctx, g.entry)
	if err != nil {
		return nil, err
	}
	var entry groupEntry
	m := newMetadata(data, g.entry.offset)
	m.decode(&entry)
	if m.err != nil {
		return nil, m.err
	}
	entries, err := f.chunksOf(&entry)
	if err != nil {
		return nil, err
	}
	l := &layout{make([]chunk, len(entries))}
	for i, e := range entries {
		c := &l.chunks[i]
		c.leaf, c.codec = f.plan.leaves[i], e.Meta.Codec
		indexed, err := f.readIndex(ctx, c, e, g.rows)
		if err == nil && !indexed {
			err = f.scan(ctx, c, e, g.rows)
		}
		if err != nil {
			return nil, c.leaf.Annotate(err)
		}
	}
	return l, nil
}

// readIndex finds the pages of a chunk in its offset index, and reports false if there is no valid
// index. Each page is checked against its location when it is decoded.
func (f *file) readIndex(ctx context.Context, c *chunk, e *chunkEntry, rows int64) (ok bool, err error) {
	at := extent{e.IndexOffset, int64(e.IndexSize)}
	if !f.holds(at) || at.size > f.metadataLimit() {
		return false, nil
	}
	data, err := f.read(ctx, at)
	if err != nil {
		return false, err
	}
	var index format.OffsetIndex
	m := newMetadata(data, at.offset)
	m.decode(&index)

	whole := e.extent()
	pages := make([]pageLocation, len(index.PageLocations))
	end, valid := whole.end(), m.err == nil
	for i := len(pages) - 1; i >= 0 && valid; i-- {
		at := index.PageLocations[i]
		p := pageLocation{extent: extent{at.Offset, int64(at.CompressedPageSize)}, first: at.FirstRowIndex, rows: rows - at.FirstRowIndex}
		valid = p.size > 0 && p.end() == end && p.offset >= whole.offset && p.first >= 0 && p.rows > 0
		pages[i], end, rows = p, p.offset, p.first
	}
	if !valid || rows != 0 {
		return false, nil
	}
	c.pages, c.dictionary = pages, extent{whole.offset, end - whole.offset}
	return true, nil
}

// scan finds the pages of a chunk by going from header to header. It always goes to the end, since only
// the totals show that no row is missing.
func (f *file) scan(ctx context.Context, c *chunk, e *chunkEntry, rows int64) error {
	whole := e.extent()
	var seenRows, seenValues int64
	for offset := whole.offset; seenValues < e.Meta.Values && offset < whole.end(); {
		h, at, err := f.readHeader(ctx, offset, whole.end())
		if err != nil {
			return err
		}
		offset = at.end()
		p := pageLocation{extent: at, first: seenRows, rows: int64(h.Entries())}
		switch {
		case h.Type == format.DictionaryPage && at.offset == whole.offset:
			c.dictionary = at
			continue
		case h.Type == format.DictionaryPage || p.rows < 0:
			return columnar.Damaged("the page at offset %d is out of place", at.offset)
		case p.rows == 0:
			continue
		case p.rows == e.Meta.Values:
			p.rows = rows
		case c.leaf.depth > 0:
			if p.rows, p.continues, err = f.countRows(ctx, c, at); err != nil {
				return fmt.Errorf("the page at offset %d: %w", at.offset, err)
			}
		}
		c.pages = append(c.pages, p)
		seenRows, seenValues = seenRows+p.rows, seenValues+int64(h.Entries())
	}
	if seenRows != rows || seenValues != e.Meta.Values || c.pages[0].continues {
		return columnar.Damaged("the pages from offset %d on have %d values in %d rows, not %d in %d", whole.offset, seenValues, seenRows, e.Meta.Values, rows)
	}
	return nil
}

// maxHeader is what Arrow allows. A header is short unless it quotes long values.
const maxHeader = 16 << 20

// readHeader returns the header at an offset, and the extent of its page.
func (f *file) readHeader(ctx context.Context, offset, end int64) (h page.Header, at extent, err error) {
	for size := int64(1 << 10); ; size *= 16 {
		data, err := f.read(ctx, extent{offset, min(size, end-offset)})
		if err != nil {
			return h, at, err
		}
		m := newMetadata(data, offset)
		h = page.Header{}
		at = m.decode(&h)
		at.size += int64(h.Compressed)
		switch {
		case m.short && size < min(end-offset, maxHeader):
			continue
		case m.err == nil && (h.Compressed < 0 || at.end() > end):
			return h, at, columnar.Damaged("a page of %d bytes cannot be at offset %d", h.Compressed, offset)
		}
		return h, at, m.err
	}
}
