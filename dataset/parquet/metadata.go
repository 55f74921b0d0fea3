package parquet

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/internal/guard"
)

// These are the Thrift structs of the format, less the fields that are not needed.
// Statistics alone would make a footer several times as large in memory.
type (
	groupEntry struct {
		Chunks []chunkEntry `thrift:"1,required"`
		Rows   int64        `thrift:"3,required"`
	}
	chunkEntry struct {
		File        string                `thrift:"1,optional"`
		Meta        chunkMeta             `thrift:"3,optional"`
		IndexOffset int64                 `thrift:"4,optional"`
		IndexSize   int32                 `thrift:"5,optional"`
		Encryption  thrift.Null[struct{}] `thrift:"8,optional"`
	}
	chunkMeta struct {
		Type             format.Type             `thrift:"1,required"`
		Codec            format.CompressionCodec `thrift:"4,required"`
		Values           int64                   `thrift:"5,required"`
		Uncompressed     int64                   `thrift:"6,required"`
		Compressed       int64                   `thrift:"7,required"`
		DataOffset       int64                   `thrift:"9,required"`
		DictionaryOffset int64                   `thrift:"11,optional"`
		Pages            []struct {
			Type  format.PageType `thrift:"1,required"`
			Count int32           `thrift:"3,required"`
		} `thrift:"13,optional"`
		Sizes struct {
			Unencoded int64 `thrift:"1,optional"`
		} `thrift:"16,optional"`
	}
	groupNulls struct {
		Chunks []struct {
			Meta struct {
				Values     int64 `thrift:"5,required"`
				Statistics struct {
					Nulls int64 `thrift:"3,optional"`
				} `thrift:"12,optional"`
			} `thrift:"3,optional"`
		} `thrift:"1,required"`
	}
)

// extent returns where the chunk's pages are. Some writers give 0 for the offset of
// a dictionary, whether there is one or not.
func (c *chunkEntry) extent() extent {
	e := extent{c.Meta.DataOffset, c.Meta.Compressed}
	if c.Meta.DictionaryOffset > 0 {
		e.offset = min(e.offset, c.Meta.DictionaryOffset)
	}
	return e
}

// dataPages returns 0 if the writer does not say.
func (c *chunkEntry) dataPages() (n int64) {
	for _, pages := range c.Meta.Pages {
		if pages.Type == format.DataPage || pages.Type == format.DataPageV2 {
			n += int64(pages.Count)
		}
	}
	return n
}

// A metadata decodes the Thrift at an offset of a file. Its first error sticks.
type metadata struct {
	in     *depthLimiter
	offset int64
	err    error
	short  bool // the error is that the data ended
}

func newMetadata(data []byte, offset int64) *metadata {
	return &metadata{in: &depthLimiter{bytesReader: new(thrift.CompactProtocol).NewReaderFromBytes(data).(bytesReader)}, offset: offset}
}

func (m *metadata) position() int64 { return m.offset + int64(m.in.BytesRead()) }

// do runs a decoding step that starts outside any struct, unless an earlier step has failed.
func (m *metadata) do(step func() error) {
	if m.err != nil {
		return
	}
	m.in.open = m.in.open[:0]
	if err := guard.Call(step); err != nil {
		m.short = errors.Is(err, io.ErrUnexpectedEOF)
		m.err = columnar.Damaged("the metadata at offset %d: %w", m.position(), err)
	}
}

// decode decodes the next value into v, and returns the bytes of the file that it took.
func (m *metadata) decode(v any) extent {
	start := m.position()
	m.do(func() error {
		d := thrift.NewDecoder(m.in)
		d.SetStrict(true)
		return d.Decode(v)
	})
	return extent{start, m.position() - start}
}

// field reads the start of a field, whose id is one above that of the last.
func (m *metadata) field(id int16, want thrift.Type) {
	m.do(func() error {
		f, err := m.in.ReadField()
		if f.Delta {
			f.ID += id - 1
		}
		if err == nil && (f.ID != id || f.Type != want) {
			return fmt.Errorf("field %d is missing", id)
		}
		return err
	})
}

// list reads the start of a list, and returns its length.
func (m *metadata) list() (n int) {
	m.do(func() error {
		l, err := m.in.ReadList()
		n = int(l.Size)
		return err
	})
	return n
}

type bytesReader interface {
	thrift.Reader
	Discard(n int) (int, error)
}

// A depthLimiter refuses nesting that Parquet does not have. The decoder skips
// unknown fields by recursion, and nothing recovers from an overflow of the stack.
type depthLimiter struct {
	bytesReader
	open []int32 // at each depth, the structs that are yet to end
}

var errNesting = errors.New("it is nested as Parquet never is")

func (r *depthLimiter) enter(structs int32) error {
	r.open = append(r.open, structs)
	if len(r.open) > 16 {
		return errNesting
	}
	return nil
}

func (r *depthLimiter) ReadField() (thrift.Field, error) {
	f, err := r.bytesReader.ReadField()
	switch last := len(r.open) - 1; {
	case err != nil:
	case f.Type == thrift.STRUCT:
		err = r.enter(1)
	case f.Type == thrift.STOP && last >= 0:
		r.open[last]--
		if r.open[last] == 0 {
			r.open = r.open[:last]
		}
	}
	return f, err
}

func (r *depthLimiter) ReadList() (thrift.List, error) {
	l, err := r.bytesReader.ReadList()
	switch {
	case err != nil || l.Size == 0:
	case l.Type == thrift.STRUCT:
		err = r.enter(l.Size)
	case l.Type == thrift.LIST:
		err = errNesting
	}
	return l, err
}

func (*depthLimiter) ReadSet() (thrift.Set, error) { return thrift.Set{}, errNesting }

func (*depthLimiter) ReadMap() (thrift.Map, error) { return thrift.Map{}, errNesting }
