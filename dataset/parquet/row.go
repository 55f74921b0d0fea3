package parquet

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

var errLevels = columnar.Damaged("its entries do not fit the schema, or those of the columns beside it")

// A row is what is left to decode of one. As a [columnar.Row], it hands out whatever is
// next, and consumes it.
type row struct {
	nodes    tree
	strands  []strand // one for each leaf of the plan
	gathered []byte
}

// A strand is the entries of one column in one row.
type strand struct {
	levels
	values    values
	picks     []uint32 // if values is a dictionary
	next, end int      // in picks, or else in values
}

func (s *strand) value(i int) []byte {
	if s.picks != nil {
		i = int(s.picks[i])
	}
	return s.values.at(i)
}

// size is what counts against MaxRecord.
func (s *strand) size() int64 {
	size := int64(len(s.definition)) * int64(max(valueBytes, s.values.width))
	if s.values.width == 0 {
		for i := s.next; i < s.end; i++ {
			size += int64(len(s.value(i)))
		}
	}
	return size
}

// add appends a copy of more.
func (s *strand) add(more *strand) {
	s.repetition, s.definition = append(s.repetition, more.repetition...), append(s.definition, more.definition...)
	for i := more.next; i < more.end; i++ {
		s.values.add(more.value(i))
		s.end++
	}
}

func (s *strand) skip(entries int) {
	if s.definition = s.definition[entries:]; s.repetition != nil {
		s.repetition = s.repetition[entries:]
	}
}

func (r *row) Value(c *columnar.Column, _ int) ([]byte, error) {
	s := &r.strands[c.From]
	if len(s.definition) == 0 || s.definition[0] != r.nodes[c.ID].defined {
		return nil, errLevels
	}
	s.skip(1)
	s.next++
	return s.value(s.next - 1), nil
}

func (r *row) Packed(c *columnar.Column, _, n int) []byte {
	s := &r.strands[c.From]
	if bytes.Count(s.definition[:n], []byte{r.nodes[c.ID].defined}) < n {
		return nil
	}
	s.skip(n)
	from := s.next
	if s.next += n; s.picks == nil {
		return s.values.data[from*c.Width : s.next*c.Width]
	}
	r.gathered = gather(slices.Grow(r.gathered[:0], n*c.Width), s.values, s.picks[from:s.next])
	return r.gathered
}

// gather appends numbers of 4 or 8 bytes from a dictionary.
func gather(dst []byte, words values, picks []uint32) []byte {
	le := binary.LittleEndian
	for _, i := range picks {
		if words.width == 4 {
			dst = le.AppendUint32(dst, le.Uint32(words.data[4*int(i):]))
		} else {
			dst = le.AppendUint64(dst, le.Uint64(words.data[8*int(i):]))
		}
	}
	return dst
}

// lacks reports whether the next entry falls short of a definition level, as for a
// null or an empty list. If so, it consumes that entry of each leaf.
func (r *row) lacks(c *columnar.Column, level byte) (bool, error) {
	strands := r.strands[c.From:c.To]
	if first := strands[0].definition; len(first) > 0 && first[0] >= level {
		return false, nil
	}
	for i := range strands {
		s := &strands[i]
		if len(s.definition) == 0 || s.definition[0] != level-1 {
			return false, errLevels
		}
		s.skip(1)
	}
	return true, nil
}

func (r *row) Null(c *columnar.Column, _ int) (bool, error) { return r.lacks(c, r.nodes[c.ID].defined) }

func (r *row) Elements(c *columnar.Column, _ int) (_, n int, err error) {
	list := r.nodes[c.ID]
	if empty, err := r.lacks(c, list.defined+1); empty || err != nil {
		return 0, 0, err
	}
	n = r.strands[c.From].elements(list.depth + 1)
	for i := c.From + 1; i < c.To; i++ {
		if r.strands[i].elements(list.depth+1) != n {
			return 0, 0, errLevels
		}
	}
	return 0, n, nil
}

func (s *strand) elements(depth byte) int {
	if len(s.repetition) == 0 {
		return 0
	}
	n := 1
	for _, level := range s.repetition[1:] {
		if level < depth {
			break
		}
		if level == depth {
			n++
		}
	}
	return n
}
