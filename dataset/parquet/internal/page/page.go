// Package page decodes the pages of Parquet files: their compression, levels and values.
// It reads no file, and it trusts no size that a page claims.
package page

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A Column is what decoding needs to know about the column that a page belongs to.
type Column struct {
	Type  format.Type
	Width int // of a value in bytes, or 0 if that varies
	Codec format.CompressionCodec
	// MaxRepetition and MaxDefinition are the highest of its [Levels].
	MaxRepetition, MaxDefinition byte
	// MaxBytes bounds the size of a decoded page.
	MaxBytes int64
}

// A Page is a decoded run of a column's entries, or the column's dictionary. An entry is a
// value, a null or an empty list.
type Page struct {
	Levels
	Values Values
	// Indexes is set in place of Values if the values are in the dictionary.
	// MaxIndex is the largest of them.
	Indexes  []uint32
	MaxIndex uint32
	// starts has the position of each row that begins in the page, and then of the page's
	// end. It is nil if each entry is a row and has a value.
	starts []Position
}

// Levels place entries in their row. The repetition level is the depth of the list
// that an entry continues, or 0 for a new row. The definition level counts the nullable
// fields and lists above the entry that are neither null nor empty.
type Levels struct {
	Repetition []byte // nil outside lists
	Definition []byte
}

// A Position is the number of entries and of values before a point in a page.
type Position struct{ Entry, Value uint32 }

// Rows returns the number of rows that begin in the page.
func (p *Page) Rows() int64 {
	if p.starts == nil {
		return int64(len(p.Definition))
	}
	return int64(len(p.starts) - 1)
}

// Start returns where a row begins. Start(Rows()) is the end of the page.
func (p *Page) Start(row int64) Position {
	if p.starts == nil {
		return Position{uint32(row), uint32(row)}
	}
	return p.starts[row]
}

// Size returns the memory that the page's slices take.
func (p *Page) Size() int64 {
	return int64(cap(p.Repetition) + cap(p.Definition) + cap(p.Values.Data) + 4*(cap(p.Values.bounds)+cap(p.Indexes)) + 8*cap(p.starts))
}

// CountRows returns how many rows begin in a page of lists, whose header cannot be relied
// on to say, and whether the page starts with the rest of an earlier row.
func (r *Raw) CountRows() (rows int64, continues bool, err error) {
	repetition, err := decodeLevels(r.repetition, r.Entries(), r.column.MaxRepetition)
	return int64(bytes.Count(repetition, []byte{0})), len(repetition) > 0 && repetition[0] != 0, err
}

// Decode decodes the levels and the values. It may overwrite the raw page's memory.
func (r *Raw) Decode() (p *Page, err error) {
	p = new(Page)
	c, n := r.column, r.Entries()
	if r.Type == format.DictionaryPage {
		p.Values, err = decodePlain(r.data, n, c)
		return p, err
	}
	if c.MaxRepetition > 0 {
		if p.Repetition, err = decodeLevels(r.repetition, n, c.MaxRepetition); err != nil {
			return nil, err
		}
	}
	if p.Definition, err = decodeLevels(r.definition, n, c.MaxDefinition); err != nil {
		return nil, err
	}
	present := bytes.Count(p.Definition, []byte{c.MaxDefinition})
	if c.MaxRepetition > 0 || present < n {
		p.findRows(c.MaxDefinition)
	}
	switch {
	case present == 0 && r.encoding == format.Plain:
		err = checkRest(r.data)
	case present == 0:
	case r.encoding == format.RLEDictionary || r.encoding == format.PlainDictionary: //nolint:staticcheck // Older files have it.
		if p.Indexes, err = decodeIndexes(r.data, present); err == nil {
			p.MaxIndex = slices.Max(p.Indexes)
		}
	default:
		p.Values, err = decodeValues(r.encoding, r.data, present, c)
	}
	return p, err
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

func (p *Page) findRows(maxDefinition byte) {
	var at Position
	for int(at.Entry) < len(p.Definition) {
		n := 1
		if p.Repetition != nil {
			n = RowLength(p.Repetition[at.Entry:])
		}
		if p.Repetition == nil || p.Repetition[at.Entry] == 0 {
			p.starts = append(p.starts, at)
		}
		at.Value += uint32(bytes.Count(p.Definition[at.Entry:][:n], []byte{maxDefinition}))
		at.Entry += uint32(n)
	}
	p.starts = append(p.starts, at)
}

// RowLength returns how many entries there are before the next row begins. There is at least one.
func RowLength(repetition []byte) int {
	if n := bytes.IndexByte(repetition[1:], 0); n >= 0 {
		return 1 + n
	}
	return len(repetition)
}
