package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/safetensors"
)

// A Box is a part of a tensor.
type Box struct {
	Offset []int64 `json:"offset"`
	Shape  []int64 `json:"shape"`
}

// Whole returns the box that covers a shape.
func Whole(shape []int64) Box { return Box{make([]int64, len(shape)), shape} }

func (b Box) String() string { return fmt.Sprintf("%v at %v", b.Shape, b.Offset) }

// Within reports whether the box lies inside a tensor of that shape.
func (b Box) Within(shape []int64) bool {
	if len(b.Offset) != len(shape) || len(b.Shape) != len(shape) {
		return false
	}
	for d, n := range shape {
		if b.Offset[d] < 0 || b.Shape[d] < 0 || b.Offset[d] > n-b.Shape[d] {
			return false
		}
	}
	return true
}

// Equal reports whether two boxes are the same.
func (b Box) Equal(other Box) bool {
	return slices.Equal(b.Offset, other.Offset) && slices.Equal(b.Shape, other.Shape)
}

func volume(shape []int64) int64 {
	n := int64(1)
	for _, size := range shape {
		n *= size
	}
	return n
}

func (b Box) intersect(other Box) (common Box, ok bool) {
	for d := range b.Shape {
		lo, hi := max(b.Offset[d], other.Offset[d]), min(b.Offset[d]+b.Shape[d], other.Offset[d]+other.Shape[d])
		if hi <= lo {
			return common, false
		}
		common.Offset, common.Shape = append(common.Offset, lo), append(common.Shape, hi-lo)
	}
	return common, true
}

// index returns the row-major place in the box of a point of the tensor.
func (b Box) index(point []int64) (i int64) {
	for d, p := range point {
		i = i*b.Shape[d] + p - b.Offset[d]
	}
	return i
}

// CheckCover fails unless the pieces hold each element of the tensor once.
func (t Tensor) CheckCover() error {
	if _, err := safetensors.Size(t.DType, t.Shape); err != nil {
		return err
	}
	left := volume(t.Shape)
	for _, p := range t.Pieces {
		if !p.Within(t.Shape) {
			return fmt.Errorf("the piece %v does not lie within the shape %v", p.Box, t.Shape)
		}
		left = max(left-volume(p.Shape), -1)
	}
	if a, b, found := t.overlap(); found {
		return fmt.Errorf("the pieces %v and %v overlap", a, b)
	}
	if left != 0 {
		return fmt.Errorf("its %d pieces do not cover the shape %v exactly", len(t.Pieces), t.Shape)
	}
	return nil
}

// overlap sweeps along the dimension that is cut most finely, so that each piece
// meets few others.
func (t Tensor) overlap() (a, b Box, found bool) {
	if len(t.Shape) == 0 || len(t.Pieces) < 2 {
		return a, b, false
	}
	along, most := 0, 0
	for d := range t.Shape {
		offsets := make(map[int64]bool)
		for _, p := range t.Pieces {
			offsets[p.Offset[d]] = true
		}
		if len(offsets) > most {
			along, most = d, len(offsets)
		}
	}
	pieces := slices.DeleteFunc(slices.Clone(t.Pieces), func(p Piece) bool { return volume(p.Shape) == 0 })
	slices.SortFunc(pieces, func(x, y Piece) int { return cmp.Compare(x.Offset[along], y.Offset[along]) })
	for i, p := range pieces {
		for _, q := range pieces[i+1:] {
			if q.Offset[along] >= p.Offset[along]+p.Shape[along] {
				break
			}
			if _, found := p.intersect(q.Box); found {
				return p.Box, q.Box, true
			}
		}
	}
	return a, b, false
}

// Spans says, by file, where the parts of some memory are to be read from.
type Spans map[string][]Span

// Add adds the spans that fill data with a box of the tensor.
func (s Spans) Add(t Tensor, want Box, data []byte) error {
	bits := safetensors.Bits(t.DType)
	for _, p := range t.Pieces {
		common, ok := p.intersect(want)
		if !ok {
			continue
		}
		// A run takes in each further dimension that both sides hold whole.
		outer := len(common.Shape)
		for outer > 0 {
			if outer--; common.Shape[outer] != p.Shape[outer] || common.Shape[outer] != want.Shape[outer] {
				break
			}
		}
		length := volume(common.Shape[outer:]) * bits
		for point := slices.Clone(common.Offset); ; {
			from, to := p.index(point)*bits, want.index(point)*bits
			if (from|to|length)%8 != 0 {
				return fmt.Errorf("the shard %v of %s elements does not begin and end on whole bytes", want, t.DType)
			}
			s[p.File] = append(s[p.File], Span{p.Start + from/8, data[to/8:][:length/8]})
			if !advance(point[:outer], common) {
				break
			}
		}
	}
	return nil
}

// advance moves a point through the first dimensions of a box, in row-major order.
func advance(point []int64, b Box) bool {
	for d := len(point) - 1; d >= 0; d-- {
		if point[d]++; point[d] < b.Offset[d]+b.Shape[d] {
			return true
		}
		point[d] = b.Offset[d]
	}
	return false
}
