package page

import (
	"fmt"
	"hash/crc32"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A Header is the Thrift struct before a page's body, less the fields that are not needed.
type Header struct {
	Type         format.PageType             `thrift:"1,required"`
	Uncompressed int32                       `thrift:"2,required"`
	Compressed   int32                       `thrift:"3,required"`
	Checksum     thrift.Null[int32]          `thrift:"4,optional"`
	V1           format.DataPageHeader       `thrift:"5,optional"`
	Dictionary   format.DictionaryPageHeader `thrift:"7,optional"`
	V2           format.DataPageHeaderV2     `thrift:"8,optional"`
}

// Entries returns the number of values in the page, nulls included.
func (h *Header) Entries() int {
	switch h.Type {
	case format.DataPage:
		return int(h.V1.NumValues)
	case format.DataPageV2:
		return int(h.V2.NumValues)
	case format.DictionaryPage:
		return int(h.Dictionary.NumValues)
	}
	return 0
}

// A Raw is a page that has been verified and decompressed, but not decoded.
type Raw struct {
	*Header
	column                       Column
	encoding                     format.Encoding
	repetition, definition, data []byte
}

// Decompress verifies a page's body, and splits it into levels and values. It may keep body.
func Decompress(h *Header, body []byte, c Column) (r Raw, err error) {
	switch {
	case int(h.Compressed) != len(body) || h.Uncompressed < 0 || h.Entries() < 0:
		return r, columnar.Damaged("its header does not fit its %d bytes", len(body))
	case h.Checksum.Valid && uint32(h.Checksum.V) != crc32.ChecksumIEEE(body):
		return r, columnar.Damaged("its checksum is wrong")
	case max(int64(h.Uncompressed), int64(h.Entries())*columnar.MinValueBytes) > c.MaxBytes:
		return r, columnar.TooLarge(fmt.Sprintf("with %d values in %d bytes, it", h.Entries(), h.Uncompressed), c.MaxBytes)
	}
	r = Raw{Header: h, column: c}
	switch h.Type {
	case format.DictionaryPage:
		r.data, err = decompress(c.Codec, body, int(h.Uncompressed))
	case format.DataPage:
		err = r.splitV1(body)
	case format.DataPageV2:
		err = r.splitV2(body)
	default:
		err = columnar.Damaged("it is of kind %d", h.Type)
	}
	return r, err
}

// splitV1 splits a page that is compressed as a whole.
func (r *Raw) splitV1(body []byte) (err error) {
	r.encoding = r.V1.Encoding
	if r.data, err = decompress(r.column.Codec, body, int(r.Uncompressed)); err != nil {
		return err
	}
	if r.repetition, r.data, err = cutLevels(r.data, r.column.MaxRepetition, r.V1.RepetitionLevelEncoding); err != nil {
		return err
	}
	r.definition, r.data, err = cutLevels(r.data, r.column.MaxDefinition, r.V1.DefinitionLevelEncoding)
	return err
}

// cutLevels cuts one kind of levels off the start of a page, if the column has that kind.
func cutLevels(data []byte, highest byte, encoding format.Encoding) (levels, rest []byte, err error) {
	switch {
	case highest == 0:
		return nil, data, nil
	case encoding != format.RLE:
		return nil, nil, fmt.Errorf("levels in the encoding %v cannot be read: write the file again", encoding)
	}
	return cutSized(data)
}

// splitV2 splits a page in which at most the values are compressed.
func (r *Raw) splitV2(body []byte) (err error) {
	rep, def := int(r.V2.RepetitionLevelsByteLength), int(r.V2.DefinitionLevelsByteLength)
	if rep < 0 || def < 0 || rep+def > min(len(body), int(r.Uncompressed)) {
		return columnar.Damaged("its levels do not fit in it")
	}
	codec := r.column.Codec
	if compressed := r.V2.IsCompressed; compressed.Valid && !compressed.V {
		codec = format.Uncompressed
	}
	r.encoding, r.repetition, r.definition = r.V2.Encoding, body[:rep], body[rep:rep+def]
	r.data, err = decompress(codec, body[rep+def:], int(r.Uncompressed)-rep-def)
	return err
}
