package parquet

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A page is a decoded run of a column's entries, or its dictionary. An entry is a
// value, or stands for a null or an empty list.
type page struct {
	levels
	values
	// picks is set in place of values if they are in the dictionary. All are below bound.
	picks []uint32
	bound int64
	// starts has a mark for each row that begins here, and one for the end. It is nil
	// if each entry is a row and has a value.
	starts []mark
}

// levels place entries in their row. The repetition level is the depth of the list
// that an entry continues, 0 for a new row. The definition level counts the nullable
// fields and lists above it that are there and not empty.
type levels struct {
	repetition []byte // nil outside lists
	definition []byte
}

// A mark counts the entries and values of a page before a point.
type mark struct{ entry, value uint32 }

func (p *page) rows() int64 {
	if p.starts == nil {
		return int64(len(p.definition))
	}
	return int64(len(p.starts) - 1)
}

func (p *page) start(row int64) mark {
	if p.starts == nil {
		return mark{uint32(row), uint32(row)}
	}
	return p.starts[row]
}

func (p *page) size() int64 {
	return int64(partOverhead + cap(p.repetition) + cap(p.definition) + cap(p.data) + 4*(cap(p.bounds)+cap(p.picks)) + 8*cap(p.starts))
}

// A storedPage is a page that has been verified and decompressed, but not decoded.
type storedPage struct {
	pageHeader
	encoding                     format.Encoding
	repetition, definition, data []byte
}

func (f *file) readStored(ctx context.Context, c *chunk, at extent) (*storedPage, error) {
	if at.size > f.limit {
		return nil, columnar.TooLarge(fmt.Sprintf("with %d bytes, it", at.size), f.limit)
	}
	data, err := f.read(ctx, at)
	if err != nil {
		return nil, err
	}
	p := new(storedPage)
	m := newMetadata(data, at.offset)
	body := data[m.decode(&p.pageHeader).size:]
	switch {
	case m.err != nil:
		return nil, m.err
	case int(p.Compressed) != len(body) || p.Uncompressed < 0 || p.entries() < 0:
		return nil, columnar.Damaged("its header does not fit its %d bytes", len(body))
	case p.Checksum.Valid && uint32(p.Checksum.V) != crc32.ChecksumIEEE(body):
		return nil, columnar.Damaged("its checksum is wrong")
	case max(int64(p.Uncompressed), int64(p.entries())*valueBytes) > f.limit:
		return nil, columnar.TooLarge(fmt.Sprintf("with %d values in %d bytes, it", p.entries(), p.Uncompressed), f.limit)
	}
	switch p.Type {
	case format.DictionaryPage:
		p.data, err = decompress(c.codec, body, int(p.Uncompressed))
	case format.DataPage:
		err = p.splitV1(c, body)
	case format.DataPageV2:
		err = p.splitV2(c, body)
	default:
		err = columnar.Damaged("it is of kind %d", p.Type)
	}
	return p, err
}

// splitV1 takes apart a page that is compressed whole. Each kind of level, if the
// column has it, follows its size.
func (p *storedPage) splitV1(c *chunk, body []byte) (err error) {
	p.encoding = p.V1.Encoding
	p.data, err = decompress(c.codec, body, int(p.Uncompressed))
	cut := func(highest byte, encoding format.Encoding) (levels []byte) {
		switch {
		case err != nil || highest == 0:
		case encoding != format.RLE:
			err = fmt.Errorf("levels in the encoding %v cannot be read: write the file anew", encoding)
		default:
			levels, p.data, err = cutSized(p.data)
		}
		return levels
	}
	p.repetition = cut(c.leaf.depth, p.V1.RepetitionLevelEncoding)
	p.definition = cut(c.leaf.defined, p.V1.DefinitionLevelEncoding)
	return err
}

// splitV2 takes apart a page of which only the values are compressed, if even they.
func (p *storedPage) splitV2(c *chunk, body []byte) (err error) {
	r, d := int(p.V2.RepetitionLevelsByteLength), int(p.V2.DefinitionLevelsByteLength)
	if r < 0 || d < 0 || r+d > min(len(body), int(p.Uncompressed)) {
		return columnar.Damaged("its levels do not fit in it")
	}
	codec := c.codec
	if compressed := p.V2.IsCompressed; compressed.Valid && !compressed.V {
		codec = format.Uncompressed
	}
	p.encoding, p.repetition, p.definition = p.V2.Encoding, body[:r], body[r:r+d]
	p.data, err = decompress(codec, body[r+d:], int(p.Uncompressed)-r-d)
	return err
}

func decodeLevels(data []byte, n int, highest byte) ([]byte, error) {
	levels := make([]byte, n)
	if highest == 0 || n == 0 {
		return levels, nil
	}
	if err := decodeRuns(levels, data, bits.Len8(highest)); err != nil {
		return nil, err
	}
	if highest&(highest+1) != 0 && slices.Max(levels) > highest {
		return nil, columnar.Damaged("it has a level above %d", highest)
	}
	return levels, nil
}

// countRows is for pages of lists, whose headers cannot be relied on to say.
func (f *file) countRows(ctx context.Context, c *chunk, at extent) (rows int64, continues bool, err error) {
	stored, err := f.readStored(ctx, c, at)
	if err != nil {
		return 0, false, err
	}
	repetition, err := decodeLevels(stored.repetition, stored.entries(), c.leaf.depth)
	return int64(bytes.Count(repetition, []byte{0})), len(repetition) > 0 && repetition[0] != 0, err
}

func (f *file) readPage(ctx context.Context, c *chunk, at extent) (*page, error) {
	stored, err := f.readStored(ctx, c, at)
	if err != nil {
		return nil, err
	}
	p, leaf, n := new(page), c.leaf, stored.entries()
	switch isDictionary := stored.Type == format.DictionaryPage; {
	case isDictionary != (at == c.dictionary):
		return nil, columnar.Damaged("it is out of place")
	case isDictionary:
		p.values, err = decodePlain(stored.data, n, leaf.scalar())
		return p, err
	}

	if leaf.depth > 0 {
		if p.repetition, err = decodeLevels(stored.repetition, n, leaf.depth); err != nil {
			return nil, err
		}
	}
	if p.definition, err = decodeLevels(stored.definition, n, leaf.defined); err != nil {
		return nil, err
	}
	present := bytes.Count(p.definition, []byte{leaf.defined})
	if leaf.depth > 0 || present < n {
		p.markRows(leaf.defined)
	}
	switch {
	case present == 0 && stored.encoding == format.Plain:
		err = checkRest(stored.data)
	case present == 0:
	case stored.encoding == format.RLEDictionary || stored.encoding == format.PlainDictionary: //nolint:staticcheck // Older files have it.
		if p.picks, err = decodePicks(stored.data, present); err == nil {
			p.bound = int64(slices.Max(p.picks)) + 1
		}
	default:
		p.values, err = decodeValues(stored.encoding, stored.data, present, leaf.scalar(), f.limit)
	}
	return p, err
}

func (p *page) markRows(defined byte) {
	var values uint32
	for i, level := range p.definition {
		if p.repetition == nil || p.repetition[i] == 0 {
			p.starts = append(p.starts, mark{uint32(i), values})
		}
		if level == defined {
			values++
		}
	}
	p.starts = append(p.starts, mark{uint32(len(p.definition)), values})
}
