package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/guard"
)

// Tensors is an [Item] of named tensors, stored as plain safetensors. A load
// requires the same names, types and shapes.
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

// checkDisjoint refuses tensors that share memory: a restore would overwrite
// one with the other.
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
			if a, b := views[i-1], views[i]; a.to > b.from {
				return fmt.Errorf("the tensors %s/%s and %s/%s share memory: track tied weights once", a.item, a.name, b.item, b.name)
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

func (ts Tensors) prepare(ctx context.Context, r *restore, entry catalog.Item) error {
	var saved []string
	for row := range entry.Tensors.Len() {
		name := entry.Tensors.Name(row)
		if _, asked := ts[name]; asked || !r.partial {
			saved = append(saved, name)
		}
	}
	slices.Sort(saved)
	wanted := slices.DeleteFunc(ts.names(), func(name string) bool {
		_, found := slices.BinarySearch(saved, name)
		return !found && ts[name].traits().optional
	})
	if err := sameNames("tensors", saved, wanted); err != nil {
		return err
	}
	for row := range entry.Tensors.Len() {
		name := entry.Tensors.Name(row)
		t, asked := ts[name]
		if !asked {
			continue
		}
		from := entry.Tensors.At(row)
		if from.DType != string(t.dtype()) || !slices.Equal(from.Shape, t.globalShape()) {
			return guard.Refuse(fmt.Errorf("tensor %q is %s %v in the checkpoint, but %s %v in the program", name, from.DType, from.Shape, t.dtype(), t.globalShape()))
		}
		spans := r.spans
		if t.traits().optional || r.deferred {
			spans = r.late
		}
		into, err := r.destination(ctx, t)
		if err == nil {
			err = spans.Add(from, t.box(), into)
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return nil
}
