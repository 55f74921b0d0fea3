package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
)

// Tensors is an [Item] of named tensors, stored as plain safetensors. A load
// requires the same names, types and shapes, but see [Tensor.Optional],
// [Tensor.Resizable] and [Drop].
//
// Tied weights may be in it under several names. Each is stored, and a load needs only one.
type Tensors map[string]Tensor

func (Tensors) kind() catalog.Kind { return catalog.Tensors }

func (ts Tensors) names() []string {
	names := slices.AppendSeq(make([]string, 0, len(ts)), maps.Keys(ts))
	slices.Sort(names)
	return names
}

func (ts Tensors) check() error {
	for _, name := range ts.names() {
		if name == safetensors.MetadataKey || !utf8.ValidString(name) {
			return fmt.Errorf("%q cannot name a tensor", name)
		}
		if err := ts[name].check(); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return nil
}

// checkDisjoint refuses tensors that share memory, since a restore would overwrite
// one with the other. Tied weights within an item pass.
func checkDisjoint(s State) error {
	type view struct {
		from, to   uintptr
		item, name string
	}
	spaces := make(map[bool][]view) // by whether they are remote
	for _, item := range s.names() {
		ts, _ := marksOf(s[item]).Item.(Tensors)
		spaces[false] = slices.Grow(spaces[false], len(ts))
		for _, name := range ts.names() {
			if address, size := ts[name].extent(); size > 0 {
				remote := ts[name].remote() != nil
				spaces[remote] = append(spaces[remote], view{address, address + uintptr(size), item, name})
			}
		}
	}
	for _, views := range spaces {
		slices.SortStableFunc(views, func(a, b view) int { return cmp.Compare(a.from, b.from) })
		for i := 1; i < len(views); i++ {
			a, b := views[i-1], views[i]
			if ts, _ := marksOf(s[a.item]).Item.(Tensors); a.to > b.from && (a.item != b.item || !ts[a.name].tiedTo(ts[b.name])) {
				return fmt.Errorf("the tensors %s/%s and %s/%s share memory: only tied weights may, with one type and shape and in one item", a.item, a.name, b.item, b.name)
			}
		}
	}
	return nil
}

func (ts Tensors) capture(p *part) error {
	p.tensors = ts.list()
	return nil
}

// boxes describes what a load is going to read.
func (ts Tensors) boxes() (table catalog.Table) {
	for name, t := range ts {
		table.Add(catalog.Tensor{Name: name, DType: string(t.dtype()), Shape: t.globalShape(), Pieces: []catalog.Piece{{Box: t.box()}}})
	}
	return table
}
