package catalog

import (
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

func (b Box) meets(other Box) bool {
	for d := range b.Shape {
		if min(b.Offset[d]+b.Shape[d], other.Offset[d]+other.Shape[d]) <= max(b.Offset[d], other.Offset[d]) {
			return false
		}
	}
	return true
}

// extend grows the box, in place, until it holds the other.
func (b Box) extend(other Box) {
	for d := range b.Shape {
		lo, hi := min(b.Offset[d], other.Offset[d]), max(b.Offset[d]+b.Shape[d], other.Offset[d]+other.Shape[d])
		b.Offset[d], b.Shape[d] = lo, hi-lo
	}
}

// intersect is for boxes that meet.
func (b Box) intersect(other Box) (common Box) {
	for d := range b.Shape {
		lo, hi := max(b.Offset[d], other.Offset[d]), min(b.Offset[d]+b.Shape[d], other.Offset[d]+other.Shape[d])
		common.Offset, common.Shape = append(common.Offset, lo), append(common.Shape, hi-lo)
	}
	return common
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
	if err := t.checkDisjoint(); err != nil {
		return err
	}
	left := volume(t.Shape)
	for _, p := range t.Pieces {
		left -= volume(p.Shape)
	}
	if left != 0 {
		return fmt.Errorf("its %d pieces do not cover the shape %v exactly", len(t.Pieces), t.Shape)
	}
	return nil
}

// checkDisjoint fails unless the pieces lie within the tensor, and apart.
func (t Tensor) checkDisjoint() error {
	if _, err := safetensors.Size(t.DType, t.Shape); err != nil {
		return err
	}
	for _, p := range t.Pieces {
		if !p.Within(t.Shape) {
			return fmt.Errorf("the piece %v does not lie within the shape %v", p.Box, t.Shape)
		}
	}
	if len(t.Pieces) < 2 {
		return nil
	}
	tree := newBoxTree(t.Pieces)
	if a, b, found := tree.overlap(); found {
		return fmt.Errorf("the pieces %v and %v overlap", a, b)
	}
	return nil
}

// Spans says, by file, where the parts of some memory are to be read from.
type Spans map[string][]Span

// Add adds the spans that fill data with a box of the tensor, as far as the box lies within it.
func (s Spans) Add(t Tensor, want Box, data []byte) error {
	bits := safetensors.Bits(t.DType)
	return t.Runs(want, func(r Run) {
		s[r.File] = append(s[r.File], Span{r.Start, data[r.First*bits/8:][:r.Count*bits/8]})
	})
}

// A Run is Count elements that lie side by side: in a file from the byte Start on, and in a box from its element First on.
type Run struct {
	File                string
	Start, First, Count int64
}

// Runs calls use with the runs of a box, as far as the box lies within the tensor. It fails unless they cover all that.
func (t Tensor) Runs(want Box, use func(Run)) error {
	bits, left := safetensors.Bits(t.DType), int64(0)
	if whole := Whole(t.Shape); whole.meets(want) {
		left = volume(whole.intersect(want).Shape)
	}
	for _, p := range t.Pieces {
		if !p.meets(want) {
			continue
		}
		common := p.intersect(want)
		left -= volume(common.Shape)
		// A run takes in each further dimension that both sides hold whole.
		outer := len(common.Shape)
		for outer > 0 {
			if outer--; common.Shape[outer] != p.Shape[outer] || common.Shape[outer] != want.Shape[outer] {
				break
			}
		}
		count := volume(common.Shape[outer:])
		for point := slices.Clone(common.Offset); ; {
			from, to := p.index(point), want.index(point)
			if (from*bits|to*bits|count*bits)%8 != 0 {
				return fmt.Errorf("the shard %v of %s elements does not begin and end on whole bytes", want, t.DType)
			}
			use(Run{p.File, p.Start + from*bits/8, to, count})
			if !advance(point[:outer], common) {
				break
			}
		}
	}
	if left != 0 {
		return fmt.Errorf("its %d pieces do not cover the shard %v exactly", len(t.Pieces), want)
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
