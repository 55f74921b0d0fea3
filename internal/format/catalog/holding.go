package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/storage"
)

// A Holding is what one rank has put into its machine's local tier, of one checkpoint.
// Only rank 0's machine has the manifest, so each rank finds its files by this.
type Holding struct {
	// Nonce is that of the attempt. A tier may outlive its store, whose attempts then count from 1 again.
	Nonce string `json:"nonce"`
	// Keeper is the rank that has written the replicated items on this machine.
	Keeper int `json:"keeper"`
	// Part lists all tensors of its items, but only the rank's own pieces.
	Part Manifest `json:"part"`
	// Spare names the files that repeat what rank 0 has written. They are not in the manifest.
	Spare []string `json:"spare,omitempty"`
	// Common names the items that all ranks need, and only rank 0 can write.
	Common []string `json:"common,omitempty"`
}

func holdingName(id ID, rank int) string { return id.Path(fmt.Sprintf("rank-%d.json", rank)) }

// Write stores a rank's holding. Its files must already be there.
func (h *Holding) Write(ctx context.Context, tier storage.Backend, rank int) error {
	return tier.Put(ctx, holdingName(h.Part.ID(), rank), checkedjson.WriteCompact(h))
}

// ReadHolding returns a rank's holding, if the attempt with that nonce has written it.
func ReadHolding(ctx context.Context, tier storage.Backend, id ID, rank int, nonce string) (*Holding, error) {
	h, err := checkedjson.Read[Holding](ctx, tier, holdingName(id, rank))
	if err == nil && (h.Nonce != nonce || h.Part.ID() != id) {
		err = fmt.Errorf("%s/%s is of another run", tier, holdingName(id, rank))
	}
	return &h, err
}

// Promoted returns the part of the holding that belongs in the manifest.
func (h *Holding) Promoted() *Manifest {
	m := h.Part
	if len(h.Spare) == 0 {
		return &m
	}
	spare := func(file string) bool { return slices.Contains(h.Spare, file) }
	m.Files = slices.DeleteFunc(slices.Clone(m.Files), func(f File) bool { return spare(f.Name) })
	m.Items = slices.DeleteFunc(slices.Clone(m.Items), func(it Item) bool { return spare(it.File) })
	for i, it := range m.Items {
		m.Items[i].Tensors = Table{}
		for t := range it.Tensors.All() {
			t.Pieces = slices.DeleteFunc(t.Pieces, func(p Piece) bool { return spare(p.File) })
			m.Items[i].Tensors.Add(t)
		}
	}
	return &m
}

// Only returns the manifest with just some of its items, and their files.
func (m Manifest) Only(items []string) *Manifest {
	m.Items = slices.DeleteFunc(slices.Clone(m.Items), func(it Item) bool { return !slices.Contains(items, it.Name) })
	m.Files = slices.DeleteFunc(slices.Clone(m.Files), func(f File) bool {
		return !slices.ContainsFunc(m.Items, func(it Item) bool { return it.File == f.Name || slices.Contains(it.Tensors.Files, f.Name) })
	})
	return &m
}

// Overlay returns the first of some parts of a checkpoint, with the values and tensors that it
// lacks taken from the others. It leaves out their items of which each rank has its own.
func Overlay(own *Manifest, others ...*Manifest) (*Manifest, error) {
	m, files := *own, make(map[string]File)
	m.Items = slices.Clone(m.Items)
	for _, f := range own.Files {
		files[f.Name] = f
	}
	for _, other := range others {
		for _, f := range other.Files {
			files[f.Name] = f
		}
		for _, it := range other.Items {
			i := slices.IndexFunc(m.Items, func(have Item) bool { return have.Name == it.Name })
			switch {
			case it.Rank != nil:
			case i < 0:
				m.Items = append(m.Items, it)
			case m.Items[i].Tensors.Len() != it.Tensors.Len():
				return nil, fmt.Errorf("two ranks have saved %d and %d tensors of %q", m.Items[i].Tensors.Len(), it.Tensors.Len(), it.Name)
			default:
				m.Items[i].Tensors = overlayTable(m.Items[i].Tensors, it.Tensors)
			}
		}
	}
	m.Files = slices.Collect(maps.Values(files))
	return &m, nil
}

func overlayTable(own, other Table) (both Table) {
	for row := range own.Len() {
		t := own.At(row)
		if len(t.Pieces) == 0 {
			t = other.At(row)
		}
		both.Add(t)
	}
	return both
}
