package parquet

import (
	"context"
	"fmt"
	"sort"

	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/parquet/internal/page"
)

// A chunk is the pages of one column in one row group.
type chunk struct {
	leaf       *node
	codec      format.CompressionCodec
	dictionary extent // empty if there is none
	pages      []pageLocation
}

// A pageLocation is the extent of a page with its header, and the rows that begin in it.
type pageLocation struct {
	extent
	first, rows int64
	continues   bool // it starts with the rest of a row
}

func (p *pageLocation) begins(row int64) bool { return p.first <= row && row < p.first+p.rows }

// pageOf returns the number of the page in which a row begins.
func (c *chunk) pageOf(row int64) int {
	return sort.Search(len(c.pages), func(i int) bool { return c.pages[i].first > row }) - 1
}

func (f *file) readRawPage(ctx context.Context, c *chunk, at extent) (page.Raw, error) {
	if at.size > f.limit {
		return page.Raw{}, columnar.TooLarge(fmt.Sprintf("with %d bytes, it", at.size), f.limit)
	}
	data, err := f.read(ctx, at)
	if err != nil {
		return page.Raw{}, err
	}
	var h page.Header
	m := newMetadata(data, at.offset)
	body := data[m.decode(&h).size:]
	if m.err != nil {
		return page.Raw{}, m.err
	}
	return page.Decompress(&h, body, page.Column{
		Type: c.leaf.physical, Width: c.leaf.Width, Codec: c.codec,
		MaxRepetition: c.leaf.depth, MaxDefinition: c.leaf.defined, MaxBytes: f.limit,
	})
}

func (f *file) readPage(ctx context.Context, c *chunk, at extent) (*page.Page, error) {
	raw, err := f.readRawPage(ctx, c, at)
	if err != nil {
		return nil, err
	}
	if (raw.Type == format.DictionaryPage) != (at == c.dictionary) {
		return nil, columnar.Damaged("it is out of place")
	}
	return raw.Decode()
}

func (f *file) countRows(ctx context.Context, c *chunk, at extent) (rows int64, continues bool, err error) {
	raw, err := f.readRawPage(ctx, c, at)
	if err != nil {
		return 0, false, err
	}
	return raw.CountRows()
}
