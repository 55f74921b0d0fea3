package catalog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cairn/cairn/storage"
)

// A manifest grows with the world size, so if each rank read it, a load would cost the
// square of that. Rank 0 alone reads and checks it, and sends each other rank an excerpt.

// A Want is what a rank is going to read of an item.
type Want struct {
	// Boxes has a row for each tensor, with the rank's box as its one piece.
	Boxes Table `json:"boxes,omitzero"`
	// All stands for all pieces of all tensors.
	All bool `json:"all,omitempty"`
}

// An Index makes the excerpts of a checkpoint. It is safe for concurrent use.
type Index struct {
	from *Checkpoint
	// items holds the first item of each name, and own those that belong to a rank.
	items []*Item
	own   map[string]*Item // by label
	// cut holds the tensors that have several pieces.
	cut map[tensorAt]cutTensor
}

type tensorAt struct {
	item *Item
	row  int
}

type cutTensor struct {
	Tensor // without its pieces
	tree   boxTree
}

// NewIndex returns the index of a checkpoint.
func NewIndex(c *Checkpoint) *Index {
	x := &Index{from: c, own: make(map[string]*Item), cut: make(map[tensorAt]cutTensor)}
	named := make(map[string]bool)
	for i := range c.Items {
		item := &c.Items[i]
		if !named[item.Name] {
			named[item.Name], x.items = true, append(x.items, item)
		}
		if item.Rank != nil {
			x.own[item.Label()] = item
		}
		for row := range item.Tensors.Len() {
			if t := item.Tensors.At(row); len(t.Pieces) > 1 {
				x.cut[tensorAt{item, row}] = cutTensor{Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape}, newBoxTree(t.Pieces)}
			}
		}
	}
	return x
}

// Excerpt returns the manifest for a rank that wants some items. It has one item of each name,
// which is the rank's own if there is one. The wanted items have all of their tensors, so
// that the rank can compare them with its state, but only the pieces that it is going to read.
func (x *Index) Excerpt(rank int, wants map[string]Want) *Manifest {
	m, files := x.from.Manifest, make(map[string]bool)
	m.NaN, m.Items, m.Files = nil, nil, nil
	for _, item := range x.items {
		if own, ok := x.own[Item{Name: item.Name, Rank: &rank}.Label()]; ok {
			item = own
		}
		part := Item{Name: item.Name, Kind: item.Kind, Rank: item.Rank, File: item.File}
		if want, ok := wants[item.Name]; ok {
			part.Tensors = x.tensors(item, want)
		}
		m.Items, files[part.File] = append(m.Items, part), true
		for _, name := range part.Tensors.Files {
			files[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if f, ok := x.from.files[name]; ok {
			m.Files = append(m.Files, f)
		}
	}
	return &m
}

func (x *Index) tensors(item *Item, want Want) (part Table) {
	if want.All {
		return item.Tensors
	}
	boxes := make(map[string]Box, want.Boxes.Len())
	for t := range want.Boxes.All() {
		for _, p := range t.Pieces {
			boxes[t.Name] = p.Box
		}
	}
	for row := range item.Tensors.Len() {
		t, ok := x.cut[tensorAt{item, row}]
		if !ok {
			t.Tensor = item.Tensors.At(row)
			t.tree.pieces, t.Pieces = t.Pieces, nil
		}
		// The rank itself reports a tensor that does not fit.
		if box, wanted := boxes[t.Name]; wanted && len(box.Shape) == len(t.Shape) {
			for _, p := range t.tree.meeting(nil, box) {
				t.Pieces = append(t.Pieces, *p)
			}
		}
		part.Add(t.Tensor)
	}
	return part
}

// OpenExcerpt returns the part of a checkpoint in a store that an excerpt describes.
func OpenExcerpt(b storage.Backend, m *Manifest) (*Checkpoint, error) {
	c := &Checkpoint{Manifest: *m, backend: b, dir: m.ID().Dir(), excerpt: true}
	if err := c.index(); err != nil {
		return nil, fmt.Errorf("rank 0's excerpt of %s/%s is invalid: %w", b, m.ID().Path(ManifestName), err)
	}
	return c, nil
}
