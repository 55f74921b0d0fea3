package diff

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
)

// window is how many elements of each checkpoint are held in memory.
const window = 4 << 20

// A Tensor is one that differs.
type Tensor struct {
	Item string `json:"item"`
	Name string `json:"name"`
	// A and B are its type and shape on each side, or empty where it is absent.
	A string `json:"a,omitempty"`
	B string `json:"b,omitempty"`
	// Difference is nil unless the shapes are the same.
	*Difference
}

// A Difference is that of the elements of two tensors. Largest and Relative go by the pairs in which both are finite.
type Difference struct {
	Elements  int64 `json:"elements"`
	Differing int64 `json:"differing"`
	// NotFinite counts the differing pairs that have an infinity or a NaN, or whose type has no order.
	NotFinite int64   `json:"not_finite,omitempty"`
	Largest   float64 `json:"largest"`
	// Relative is the Euclidean norm of the difference over that of the larger tensor.
	Relative float64 `json:"relative"`

	a, b, between norm
}

// A norm is a Euclidean one whose squares neither overflow nor vanish: scale × √sum.
type norm struct{ scale, sum float64 }

func (n *norm) add(x float64) {
	switch x = math.Abs(x); {
	case x > n.scale:
		n.scale, n.sum = x, 1+n.sum*(n.scale/x)*(n.scale/x)
	case x > 0:
		n.sum += (x / n.scale) * (x / n.scale)
	}
}

// over returns the ratio to another norm, which is infinite or NaN if that is zero.
func (n *norm) over(other norm) float64 { return n.scale / other.scale * math.Sqrt(n.sum/other.sum) }

// A tensorComparer compares items of tensors.
type tensorComparer struct {
	items       []itemPair
	done, total int64
	progress    func(done, total int64)
	buffers     [2][]byte
}

type itemPair struct {
	label string
	a, b  catalog.TensorSet
	// tensors has all names, and alike those whose shapes are the same.
	tensors []Tensor
	alike   []catalog.Tensor
}

func describe(t catalog.Tensor) string {
	if t.DType == "" {
		return ""
	}
	return fmt.Sprint(t.DType, " ", t.Shape)
}

func (c *tensorComparer) add(label string, a, b catalog.TensorSet) {
	p, all := itemPair{label: label, a: a, b: b}, maps.Clone(a.ByName)
	maps.Copy(all, b.ByName)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		x, y := a.ByName[name], b.ByName[name]
		t := Tensor{Item: label, Name: name, A: describe(x), B: describe(y)}
		if x.DType != "" && y.DType != "" && slices.Equal(x.Shape, y.Shape) {
			t.Difference = &Difference{Elements: catalog.Whole(x.Shape).Elements()}
			p.alike, c.total = append(p.alike, x), c.total+t.Elements
		}
		p.tensors = append(p.tensors, t)
	}
	c.items = append(c.items, p)
}

func (c *tensorComparer) run(ctx context.Context, r *Result) error {
	for _, p := range c.items {
		if err := c.compare(ctx, p); err != nil {
			return err
		}
		r.Compared += len(p.tensors)
		for _, t := range p.tensors {
			if d := t.Difference; d != nil && d.between.scale > 0 {
				// A zero tensor is the smaller one, whatever NaN its ratio is.
				d.Largest, d.Relative = d.between.scale, slices.Min(slices.DeleteFunc([]float64{d.between.over(d.a), d.between.over(d.b)}, math.IsNaN))
			}
			if t.A != t.B || t.Differing > 0 {
				r.Tensors = append(r.Tensors, t)
			}
		}
	}
	return nil
}

func (c *tensorComparer) compare(ctx context.Context, p itemPair) error {
	differences := make(map[string]*Difference)
	for _, t := range p.tensors {
		differences[t.Name] = t.Difference
	}
	for stripes := range catalog.Windows(p.alike, window) {
		a, err := p.a.ReadWindow(ctx, stripes, &c.buffers[0])
		if err != nil {
			return err
		}
		b, err := p.b.ReadWindow(ctx, stripes, &c.buffers[1])
		if err != nil {
			return err
		}
		for i, s := range stripes {
			differences[s.Tensor].add(elements{p.a.ByName[s.Tensor].DType, a[i]}, elements{p.b.ByName[s.Tensor].DType, b[i]}, s.Elements())
			c.done += s.Elements()
		}
		if c.progress != nil {
			c.progress(c.done, c.total)
		}
	}
	return nil
}

type elements struct {
	dtype string
	data  []byte
}

// bytesOf returns the bytes that element i lies in.
func (e elements) bytesOf(i int64) []byte {
	bits := safetensors.Bits(e.dtype)
	return e.data[i*bits/8 : ((i+1)*bits+7)/8]
}

// add takes in n further pairs. Within one type they differ if their bits do, so a NaN can equal itself.
func (d *Difference) add(a, b elements, n int64) {
	sameType := a.dtype == b.dtype
	same := sameType && bytes.Equal(a.data, b.data)
	if same && n == d.Elements {
		return // The norms are not needed.
	}
	if !safetensors.Decode(nil, a.dtype, nil) || !safetensors.Decode(nil, b.dtype, nil) {
		for i := range n {
			if !sameType || !bytes.Equal(a.bytesOf(i), b.bytesOf(i)) {
				d.Differing, d.NotFinite = d.Differing+1, d.NotFinite+1
			}
		}
		return
	}
	bits := int(safetensors.Bits(b.dtype))
	var ys []float64
	for first, xs := range safetensors.Values(a.dtype, a.data) {
		ys = slices.Grow(ys[:0], len(xs))[:len(xs)]
		safetensors.Decode(ys, b.dtype, b.data[first*bits/8:])
		for k, x := range xs {
			differs := x != ys[k] && (!math.IsNaN(x) || !math.IsNaN(ys[k]))
			if i := int64(first + k); !differs && sameType && !same && bits >= 8 {
				differs = !bytes.Equal(a.bytesOf(i), b.bytesOf(i)) // as -0, or an integer beyond 2^53
			}
			d.addPair(x, ys[k], differs)
		}
	}
}

func (d *Difference) addPair(x, y float64, differs bool) {
	gap := x - y
	finite := !math.IsNaN(gap) && !math.IsInf(gap, 0)
	if differs {
		d.Differing++
	}
	switch {
	case finite:
		d.a.add(x)
		d.b.add(y)
		d.between.add(gap)
	case differs:
		d.NotFinite++
	}
}
