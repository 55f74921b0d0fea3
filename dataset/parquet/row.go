package parquet

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/parquet/internal/page"
)

var errLevels = columnar.Damaged("its entries do not fit the schema, or those of the columns beside it")

// A row is the entries of a row that have not been decoded yet. As a [columnar.Row], it ignores the
// index that it is given, and consumes the next entry.
type row struct {
	nodes    tree
	runs     []columnRun // one for each leaf of the plan
	gathered []byte
}

// A columnRun is the entries of one column in one row.
type columnRun struct {
	page.Levels
	values    page.Values
	indexes   []uint32 // if values is a dictionary
	next, end int      // in indexes, or else in values
}

func (s *columnRun) value(i int) []byte {
	if s.indexes != nil {
		i = int(s.indexes[i])
	}
	return s.values.At(i)
}

// size is what counts against MaxRecord.
func (s *columnRun) size() int64 {
	size := int64(len(s.Definition)) * int64(max(columnar.MinValueBytes, s.values.Width))
	if s.values.Width == 0 {
		for i := s.next; i < s.end; i++ {
			size += int64(len(s.value(i)))
		}
	}
	return size
}

// add appends a copy of more.
func (s *columnRun) add(more *columnRun) {
	s.Repetition, s.Definition = append(s.Repetition, more.Repetition...), append(s.Definition, more.Definition...)
	for i := more.next; i < more.end; i++ {
		s.values.Add(more.value(i))
		s.end++
	}
}

func (s *columnRun) skip(entries int) {
	s.Definition = s.Definition[entries:]
	if s.Repetition != nil {
		s.Repetition = s.Repetition[entries:]
	}
}

func (r *row) Value(c *columnar.Column, _ int) ([]byte, error) {
	s := &r.runs[c.From]
	if len(s.Definition) == 0 || s.Definition[0] != r.nodes[c.ID].defined {
		return nil, errLevels
	}
	s.skip(1)
	s.next++
	return s.value(s.next - 1), nil
}

func (r *row) Packed(c *columnar.Column, _, n int) []byte {
	s := &r.runs[c.From]
	if bytes.Count(s.Definition[:n], []byte{r.nodes[c.ID].defined}) < n {
		return nil
	}
	s.skip(n)
	from := s.next
	s.next += n
	if s.indexes == nil {
		return s.values.Data[from*c.Width : s.next*c.Width]
	}
	r.gathered = slices.Grow(r.gathered[:0], n*c.Width)[:n*c.Width]
	gather(r.gathered, s.values, s.indexes[from:s.next])
	return r.gathered
}

// gather fills dst with numbers of 4 or 8 bytes from a dictionary.
func gather(dst []byte, dict page.Values, indexes []uint32) {
	if dict.Width == 4 {
		pick(valuesIn[[4]byte](dst), valuesIn[[4]byte](dict.Data), indexes)
	} else {
		pick(valuesIn[[8]byte](dst), valuesIn[[8]byte](dict.Data), indexes)
	}
}

func pick[V [4]byte | [8]byte](dst, dict []V, indexes []uint32) {
	for i, index := range indexes {
		dst[i] = dict[index]
	}
}

func valuesIn[V [4]byte | [8]byte](data []byte) []V {
	return unsafe.Slice((*V)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(*new(V))))
}

// isAbsent reports whether the next entry falls short of a definition level, as for a
// null or an empty list. If so, it consumes that entry of each leaf.
func (r *row) isAbsent(c *columnar.Column, level byte) (bool, error) {
	runs := r.runs[c.From:c.To]
	if first := runs[0].Definition; len(first) > 0 && first[0] >= level {
		return false, nil
	}
	for i := range runs {
		s := &runs[i]
		if len(s.Definition) == 0 || s.Definition[0] != level-1 {
			return false, errLevels
		}
		s.skip(1)
	}
	return true, nil
}

func (r *row) Null(c *columnar.Column, _ int) (bool, error) {
	return r.isAbsent(c, r.nodes[c.ID].defined)
}

func (r *row) Elements(c *columnar.Column, _ int) (_, n int, err error) {
	list := r.nodes[c.ID]
	if empty, err := r.isAbsent(c, list.defined+1); empty || err != nil {
		return 0, 0, err
	}
	n = r.runs[c.From].elements(list.depth + 1)
	for i := c.From + 1; i < c.To; i++ {
		if r.runs[i].elements(list.depth+1) != n {
			return 0, 0, errLevels
		}
	}
	return 0, n, nil
}

func (s *columnRun) elements(depth byte) int {
	if len(s.Repetition) == 0 {
		return 0
	}
	n := 1
	if depth == 1 { // as for tokens
		return n + bytes.Count(s.Repetition[1:page.RowLength(s.Repetition)], []byte{1})
	}
	for _, level := range s.Repetition[1:] {
		if level < depth {
			break
		}
		if level == depth {
			n++
		}
	}
	return n
}
