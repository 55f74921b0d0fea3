package arrow

import (
	"errors"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A column is the values of one node in one batch.
type column struct {
	isNull   func(at int) bool
	elements func(at int) (from, to int64) // of a list or a map
	value    func(at int) []byte           // of a leaf
	packed   []byte                        // all values of a leaf of one width, unless it has a dictionary
	hasNulls bool
}

// columnsOf checks the columns of a record that the plan reads, and returns them by the
// IDs of their nodes.
func (s *schema) columnsOf(record arrow.RecordBatch) ([]column, error) {
	columns := make([]column, s.nodes)
	for i, n := range s.root.Fields {
		if !s.reads(n) {
			continue
		}
		addNullBuffers(record.Column(i).Data())
		a := array.MakeFromData(record.Column(i).Data())
		if int64(a.Len()) != record.NumRows() {
			return nil, n.Annotate(columnar.Damaged("it has %d values for %d rows", a.Len(), record.NumRows()))
		}
		if err := array.ValidateFull(a); err != nil {
			return nil, n.Annotate(columnar.Damaged("%w", err))
		}
		fill(columns, n, a)
	}
	return columns, nil
}

// addNullBuffers gives arrays of the null type the empty buffer that the library's validation
// demands of them, and that its reader leaves out.
func addNullBuffers(data arrow.ArrayData) {
	if d, ok := data.(*array.Data); ok && d != nil {
		if d.DataType().ID() == arrow.NULL {
			d.Reset(arrow.Null, d.Len(), []*memory.Buffer{nil}, nil, d.Len(), 0)
		}
		for _, child := range d.Children() {
			addNullBuffers(child)
		}
		addNullBuffers(d.Dictionary())
	}
}

// fill sets the columns of a node and of those below it.
func fill(columns []column, n *columnar.Node, a arrow.Array) {
	if e, ok := a.(array.ExtensionArray); ok {
		a = e.Storage()
	}
	c := column{isNull: a.IsNull, hasNulls: a.NullN() > 0}
	switch a := a.(type) {
	case *array.Struct:
		for i, field := range n.Fields {
			fill(columns, field, a.Field(i))
		}
	case array.ListLike:
		c.elements = a.ValueOffsets
		fill(columns, n.Fields[0], a.ListValues())
	default:
		if n.Kind != columnar.Unreadable {
			c = leafOf(a, n.Width)
		}
	}
	columns[n.ID] = c
}

var booleans = []byte{0, 1}

func leafOf(a arrow.Array, width int) column {
	c := column{isNull: a.IsNull, hasNulls: a.NullN() > 0}
	switch a := a.(type) {
	case *array.Null:
		c.isNull = func(int) bool { return true }
	case *array.Dictionary:
		dict := leafOf(a.Dictionary(), width)
		c.isNull = func(at int) bool { return a.IsNull(at) || dict.isNull(a.GetValueIndex(at)) }
		c.value = func(at int) []byte { return dict.value(a.GetValueIndex(at)) }
	case *array.Boolean:
		c.value = func(at int) []byte {
			if a.Value(at) {
				return booleans[1:]
			}
			return booleans[:1]
		}
	case interface{ Value(int) []byte }:
		c.value = a.Value
	case interface{ Value(int) string }:
		c.value = func(at int) []byte {
			text := a.Value(at)
			return unsafe.Slice(unsafe.StringData(text), len(text)) // A decoder only reads it.
		}
	default:
		if a.Len() > 0 {
			c.packed = a.Data().Buffers()[1].Bytes()[a.Data().Offset()*width:]
		}
		c.value = func(at int) []byte { return c.packed[at*width:][:width] }
	}
	return c
}

// A row is a [columnar.Row] of a batch. It counts the bytes that it returns, since a dictionary or a
// list of nulls can make a row far larger than its batch.
type row struct {
	columns     []column
	size, limit int64
}

func (r *row) count(bytes int64) error {
	r.size += bytes
	if r.size > r.limit {
		return columnar.TooLarge("the row", r.limit)
	}
	return nil
}

func (r *row) Null(c *columnar.Column, at int) (bool, error) { return r.columns[c.ID].isNull(at), nil }

func (r *row) Elements(c *columnar.Column, at int) (first, n int, err error) {
	from, to := r.columns[c.ID].elements(at)
	return int(from), int(to - from), r.count(min(to-from, r.limit) * columnar.MinValueBytes * int64(c.To-c.From))
}

func (r *row) Value(c *columnar.Column, at int) ([]byte, error) {
	own := &r.columns[c.ID]
	if !c.Nullable && own.isNull(at) {
		return nil, errors.New("a key is null")
	}
	value := own.value(at)
	return value, r.count(int64(max(len(value)-columnar.MinValueBytes, 0)))
}

func (r *row) Packed(c *columnar.Column, first, n int) []byte {
	own := &r.columns[c.ID]
	if own.packed == nil || own.hasNulls {
		return nil
	}
	return own.packed[first*c.Width:][:n*c.Width]
}
