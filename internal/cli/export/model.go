package export

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
)

// windowSize is about how much tensor data is held in memory.
const windowSize = 64 << 20

// A model is the tensors to export.
type model struct {
	Options
	first  catalog.TensorSet
	others []catalog.TensorSet
	// tensors are as they are to be written, and size is the sum of theirs.
	tensors    []safetensors.Tensor
	size, done int64
	window     int64 // in elements

	// These are reused from window to window.
	stored []byte
	sums   []float64
}

func openModel(c *catalog.Checkpoint, opts Options) (*model, error) {
	item, err := choose(c, opts.Item)
	if err != nil {
		return nil, err
	}
	m := &model{Options: opts, first: c.TensorsOf(item)}
	for _, other := range opts.Others {
		if err := m.addOther(other, item.Name); err != nil {
			return nil, fmt.Errorf("%s cannot be averaged with %s: %w", other.ID(), c.ID(), err)
		}
	}
	var bits int64 // in memory, for an element
	for _, t := range m.first.ByName {
		out := safetensors.Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape}
		if opts.DType != "" && safetensors.Convertible(t.DType) {
			out.DType = opts.DType
		}
		if out.Size, err = safetensors.Size(out.DType, t.Shape); err != nil {
			return nil, err
		}
		m.tensors, m.size, bits = append(m.tensors, out), m.size+out.Size, max(bits, safetensors.Bits(t.DType))
	}
	slices.SortFunc(m.tensors, safetensors.ByAlignment)
	if len(m.others) > 0 {
		bits += 64
	}
	m.window = windowSize * 8 / bits
	return m, nil
}

// torchType returns the narrowest type that holds all floats of the export, or "" if it has none.
func (m *model) torchType() string {
	has := make(map[string]bool)
	for _, t := range m.tensors {
		has[t.DType] = true
	}
	switch {
	case has["F64"]:
		return "float64"
	case has["F32"], has["F16"] && has["BF16"]:
		return "float32"
	case has["F16"]:
		return "float16"
	case has["BF16"]:
		return "bfloat16"
	}
	return ""
}

func choose(c *catalog.Checkpoint, name string) (catalog.Item, error) {
	var names []string
	for _, item := range c.Items {
		if item.Tensors.Len() > 0 && item.Rank == nil && !strings.HasPrefix(item.Name, catalog.OwnPrefix) {
			names = append(names, item.Name)
		}
	}
	if name == "" {
		name = "model"
		if len(names) == 1 {
			name = names[0]
		}
	}
	if !slices.Contains(names, name) {
		return catalog.Item{}, fmt.Errorf("%s has no tensors under %q that all ranks share: choose among %q", c.ID(), name, names)
	}
	item, _ := c.Item(name)
	return item, nil
}

func (m *model) addOther(c *catalog.Checkpoint, name string) error {
	item, err := choose(c, name)
	if err != nil {
		return err
	}
	other := c.TensorsOf(item)
	all := maps.Clone(other.ByName)
	maps.Copy(all, m.first.ByName)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch a, b := m.first.ByName[name], other.ByName[name]; {
		case a.DType == "" || b.DType == "":
			return fmt.Errorf("only one of them has the tensor %q", name)
		case a.DType != b.DType || !slices.Equal(a.Shape, b.Shape):
			return fmt.Errorf("tensor %q is %s %v in one, and %s %v in the other", name, b.DType, b.Shape, a.DType, a.Shape)
		case !safetensors.Convertible(a.DType) && (a.DType[0] == 'F' || a.DType[0] == 'C'):
			return fmt.Errorf("tensor %q is %s, but only F64, F32, F16 and BF16 have a mean", name, a.DType)
		}
	}
	m.others = append(m.others, other)
	return nil
}

// write writes a file with some of the tensors.
func (m *model) write(ctx context.Context, w io.Writer, tensors []safetensors.Tensor) error {
	header, err := safetensors.Header(tensors)
	if err != nil {
		return err
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	stored, dtypes := make([]catalog.Tensor, len(tensors)), make(map[string]string)
	for i, t := range tensors {
		stored[i], dtypes[t.Name] = m.first.ByName[t.Name], t.DType
	}
	for window := range catalog.Windows(stored, m.window) {
		if err := m.sumOthers(ctx, window); err != nil {
			return err
		}
		data, err := m.first.ReadWindow(ctx, window, &m.stored)
		if err != nil {
			return err
		}
		sums := m.sums
		for i, stripe := range window {
			n := min(int(stripe.Elements()), len(sums))
			if err := m.writeStripe(w, dtypes[stripe.Tensor], m.first.ByName[stripe.Tensor].DType, data[i], sums[:n]); err != nil {
				return fmt.Errorf("tensor %q: %w", stripe.Tensor, err)
			}
			sums, m.done = sums[n:], m.done+stripe.Elements()*safetensors.Bits(dtypes[stripe.Tensor])/8
		}
		if m.Progress != nil {
			m.Progress(m.done, m.size)
		}
	}
	return nil
}

// sumOthers sets sums to each element's sum over the other checkpoints, if there are any.
func (m *model) sumOthers(ctx context.Context, window []catalog.Stripe) error {
	if len(m.others) == 0 {
		return nil
	}
	var elements int
	for _, stripe := range window {
		elements += int(stripe.Elements())
	}
	m.sums = slices.Grow(m.sums[:0], elements)[:elements]
	clear(m.sums)
	for _, other := range m.others {
		data, err := other.ReadWindow(ctx, window, &m.stored)
		if err != nil {
			return err
		}
		sums := m.sums
		for i, stripe := range window {
			if dtype := other.ByName[stripe.Tensor].DType; safetensors.Convertible(dtype) {
				for first, values := range safetensors.Values(dtype, data[i]) {
					for k, x := range values {
						sums[first+k] += x
					}
				}
			}
			sums = sums[stripe.Elements():]
		}
	}
	return nil
}

// writeStripe writes elements of the first checkpoint as a type. With sums, it writes their means with those.
func (m *model) writeStripe(w io.Writer, to, from string, data []byte, sums []float64) error {
	if !safetensors.Convertible(from) || to == from && len(sums) == 0 {
		_, err := w.Write(data)
		return err
	}
	var encoded []byte
	for first, values := range safetensors.Values(from, data) {
		for k := 0; k < len(values) && len(sums) > 0; k++ {
			values[k] = (values[k] + sums[first+k]) / float64(1+len(m.others))
		}
		size := len(values) * int(safetensors.Bits(to)/8)
		encoded = slices.Grow(encoded[:0], size)[:size]
		if err := safetensors.Encode(to, encoded, values); err != nil {
			return err
		}
		if _, err := w.Write(encoded); err != nil {
			return err
		}
	}
	return nil
}
