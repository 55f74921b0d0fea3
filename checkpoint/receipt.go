package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// A receipt lists the files that a rank has made durable, and what they hold.
type receipt struct {
	Step      int64                  `json:"step"`
	Items     []catalog.Item         `json:"items"`
	Files     []catalog.File         `json:"files"`
	Sums      map[string]catalog.Sum `json:"sums"`
	Iterators map[string][]byte      `json:"iterators"`
	NaN       nanReport              `json:"nan"`
}

// assemble makes the manifest of all ranks' receipts, but for the iterator states.
func (s *Store) assemble(id catalog.ID, receipts []receipt) (*catalog.Manifest, error) {
	m := &catalog.Manifest{StepID: id.StepID(), World: len(receipts)}
	for rank, r := range receipts {
		if err := r.agreesWith(receipts[0]); err != nil {
			return nil, fmt.Errorf("ranks 0 and %d: %w", rank, err)
		}
		m.Files = append(m.Files, r.Files...)
	}
	var err error
	if m.Items, err = mergeItems(receipts); err != nil {
		return nil, err
	}
	return m, nil
}

// addIterators writes the merged iterator states, and completes the manifest.
func (s *Store) addIterators(ctx context.Context, to storage.Backend, m *catalog.Manifest, receipts []receipt) error {
	for name := range receipts[0].Iterators {
		data, err := mergeIterators(name, receipts)
		if err != nil {
			return fmt.Errorf("item %q: %w", name, err)
		}
		file, err := catalog.WriteFile(ctx, to, m.ID(), catalog.Draft{Name: name + ".r0.bin", Write: writeParts(data)})
		if err != nil {
			return err
		}
		m.Items, m.Files = append(m.Items, catalog.Item{Name: name, Kind: catalog.Binary, File: file.Name}), append(m.Files, file)
	}
	slices.SortStableFunc(m.Items, func(a, b catalog.Item) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(m.Files, func(a, b catalog.File) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

func (r receipt) agreesWith(first receipt) error {
	if r.Step != first.Step {
		return fmt.Errorf("they save the steps %d and %d", first.Step, r.Step)
	}
	if maps.Equal(r.Sums, first.Sums) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(first.Sums)) {
		if sum, ok := r.Sums[name]; !ok {
			return fmt.Errorf("only the first has %q: all must name the same items and tensors, if only with an empty shard", name)
		} else if sum != first.Sums[name] {
			return fmt.Errorf("%q differs, though it is saved once for all: mark it as a shard, PerRank or FromRankZero, or keep the ranks in sync", strings.TrimSuffix(name, "/"))
		}
	}
	return fmt.Errorf("they have %d and %d items and tensors: all must name the same", len(first.Sums), len(r.Sums))
}

// mergeItems joins the pieces of each tensor. The receipts agree, so they list
// the same tensors in the same order.
func mergeItems(receipts []receipt) (items []catalog.Item, err error) {
	tables := make(map[string][]catalog.Table) // by label
	for _, r := range receipts {
		for _, item := range r.Items {
			label := item.Label()
			if tables[label] == nil {
				items = append(items, item)
			}
			tables[label] = append(tables[label], item.Tensors)
		}
	}
	for i, item := range items {
		if items[i].Tensors, err = mergeTables(tables[item.Label()]); err != nil {
			return nil, fmt.Errorf("item %q: %w", item.Name, err)
		}
	}
	return items, nil
}

func mergeTables(tables []catalog.Table) (merged catalog.Table, _ error) {
	for row := range tables[0].Len() {
		t := tables[0].At(row)
		for _, other := range tables[1:] {
			t.Pieces = append(t.Pieces, other.At(row).Pieces...)
		}
		// Equal replicas of a shard count once. Any that differ are left to overlap.
		slices.SortStableFunc(t.Pieces, func(a, b catalog.Piece) int { return slices.Compare(a.Offset, b.Offset) })
		t.Pieces = slices.CompactFunc(t.Pieces, func(a, b catalog.Piece) bool { return a.Equal(b.Box) && a.Sum == b.Sum })
		if err := t.CheckCover(); err != nil {
			return merged, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		for i := range t.Pieces {
			t.Pieces[i].Sum = 0 // It would keep the pieces from forming runs.
		}
		if len(tables) > 1 {
			merged.Add(t)
		}
	}
	if len(tables) == 1 {
		return tables[0], nil // A copy would double the memory that it takes.
	}
	return merged, nil
}

func mergeIterators(name string, receipts []receipt) ([]byte, error) {
	states := make([]iterstate.State, len(receipts))
	for rank, r := range receipts {
		if err := states[rank].UnmarshalBinary(r.Iterators[name]); err != nil {
			return nil, err
		}
	}
	merged, err := iterstate.Merge(states...)
	if err != nil {
		return nil, err
	}
	return merged.MarshalBinary()
}

var errUnseen = errors.New("rank 0 cannot see")

// checkPresent guards against a rank whose files were removed with an earlier
// try at the same step, which it had given up waiting for.
func (s *Store) checkPresent(ctx context.Context, m *catalog.Manifest) error {
	present, err := catalog.Files(ctx, s.backend, m.ID())
	for _, f := range m.Files {
		if err == nil && !present[f.Name] {
			err = fmt.Errorf("%w %s/%s: all ranks need the same store", errUnseen, s.backend, m.ID().Path(f.Name))
		}
	}
	return err
}
