package catalog

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/cairn/cairn/internal/format/safetensors"
)

// A Stripe is consecutive elements of a tensor.
type Stripe struct {
	Tensor string
	Box
}

// Elements returns how many the box has.
func (b Box) Elements() int64 { return volume(b.Shape) }

// Windows cuts tensors, in order, into stripes that have at most limit elements together. Small
// tensors share a window, since a block is checked whole however little of it is read.
func Windows(tensors []Tensor, limit int64) iter.Seq[[]Stripe] {
	return func(yield func([]Stripe) bool) {
		var window []Stripe
		var elements int64
		for _, t := range tensors {
			for box := range stripes(t.Shape, limit) {
				if elements+box.Elements() > limit {
					if !yield(window) {
						return
					}
					window, elements = nil, 0
				}
				window, elements = append(window, Stripe{t.Name, box}), elements+box.Elements()
			}
		}
		if len(window) > 0 {
			yield(window)
		}
	}
}

// A TensorSet is the tensors of one item of a checkpoint.
type TensorSet struct {
	*Checkpoint
	ByName map[string]Tensor
}

// TensorsOf returns the tensors of an item.
func (c *Checkpoint) TensorsOf(item Item) TensorSet {
	set := TensorSet{c, make(map[string]Tensor, item.Tensors.Len())}
	for t := range item.Tensors.All() {
		set.ByName[t.Name] = t
	}
	return set
}

// ReadWindow returns the checked data of each stripe. It lies in *buffer, which is replaced if it is too small.
func (s TensorSet) ReadWindow(ctx context.Context, window []Stripe, buffer *[]byte) ([][]byte, error) {
	sizes, total := make([]int64, len(window)), int64(0)
	for i, stripe := range window {
		sizes[i] = stripe.Elements() * safetensors.Bits(s.ByName[stripe.Tensor].DType) / 8
		total += sizes[i]
	}
	data, spans, room := make([][]byte, len(window)), make(Spans), sized(buffer, total)
	for i, stripe := range window {
		data[i], room = room[:sizes[i]], room[sizes[i]:]
		if err := spans.Add(s.ByName[stripe.Tensor], stripe.Box, data[i]); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", stripe.Tensor, err)
		}
	}
	return data, s.Read(ctx, spans)
}

// stripes cuts a shape, in row-major order, into boxes of at most limit elements.
func stripes(shape []int64, limit int64) iter.Seq[Box] {
	return func(yield func(Box) bool) {
		if !slices.Contains(shape, 0) {
			cut(Whole(shape), 0, limit, yield)
		}
	}
}

func cut(box Box, dim int, limit int64, yield func(Box) bool) bool {
	elements := box.Elements()
	if elements <= limit {
		return yield(box)
	}
	rows := max(limit/(elements/box.Shape[dim]), 1)
	if rows > 4 {
		rows -= rows % 4 // Elements of 4 or 6 bits then end on a byte.
	}
	for at := int64(0); at < box.Shape[dim]; at += rows {
		part := Box{Offset: slices.Clone(box.Offset), Shape: slices.Clone(box.Shape)}
		part.Offset[dim], part.Shape[dim] = at, min(rows, box.Shape[dim]-at)
		if !cut(part, dim+1, limit, yield) {
			return false
		}
	}
	return true
}
