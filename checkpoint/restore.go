package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
)

// A restore moves one checkpoint into a program's state, in three phases.
// First each item is compared with its entry and values are decoded, which
// changes nothing. Then tensors are read in place, checked as they arrive.
// Only when no rank can find damage any more is the rest assigned.
type restore struct {
	from *catalog.Checkpoint
	query
	// These are set while an item is prepared: deferred if its reads are all late, and dropped from its marks.
	deferred bool
	dropped  []string
	// late holds the reads of the tensors that may keep some of their values. They wait for the third
	// phase, because a fallback to a checkpoint without them could not undo the reading.
	early, late readPlan
	// trials are the conversions that may fail. They are made once beforehand, to no effect.
	trials      []bufferedRead
	assignments map[string]func() error // by item
	// Remote tensors are read into mirrors, and those pushed in the third phase.
	mirrors *mirrors
	filled  []Mirror
	matched Report
}

func newRestore(from *catalog.Checkpoint, q query, m *mirrors) *restore {
	return &restore{from: from, query: q, mirrors: m, assignments: make(map[string]func() error)}
}

// openTogether has rank 0 read the manifest, and gives each other rank its part of that.
func (s *Store) openTogether(ctx context.Context, id catalog.ID, state State, q query) (*catalog.Checkpoint, error) {
	if s.place.World == 1 {
		return catalog.Open(ctx, s.backend, id)
	}
	wants := make(map[string]catalog.Want)
	for name, item := range state {
		ts, known := marksOf(item).Item.(Tensors)
		wants[name] = catalog.Want{Boxes: ts.boxes(), All: !known || q.rename != nil}
	}
	excerpt, err := ranks.Scatter(ctx, s.group, "find the pieces", wants, nil, func(all []map[string]catalog.Want) (func(int) *catalog.Manifest, error) {
		whole, err := catalog.Open(ctx, s.backend, id)
		if err != nil {
			return nil, err
		}
		index := catalog.NewIndex(whole)
		return func(rank int) *catalog.Manifest { return index.Excerpt(rank, all[rank]) }, nil
	})
	if err != nil {
		return nil, err
	}
	return catalog.OpenExcerpt(s.backend, excerpt)
}

// read runs the first two phases. With checkOnly, it leaves all reading to the third.
func (s *Store) read(ctx context.Context, r *restore, state State, checkOnly bool) (*restore, error) {
	from := r.from
	entries := make(map[string]catalog.Item)
	for _, entry := range from.Items {
		unasked := state[entry.Name] == nil && (r.partial || strings.HasPrefix(entry.Name, catalog.OwnPrefix))
		if _, found := entries[entry.Name]; !unasked && (!found || entry.Rank != nil && *entry.Rank == s.place.Rank) {
			entries[entry.Name] = entry
		}
	}
	wanted := slices.DeleteFunc(state.names(), func(name string) bool {
		_, saved := entries[name]
		return !saved && marksOf(state[name]).optional
	})
	saved := slices.Sorted(maps.Keys(entries))
	if err := (nameMismatch{
		"items", lacking(saved, wanted), lacking(wanted, saved),
		`to drop an item, track checkpoint.Drop(checkpoint.Tensors{}, "") under its name`, "wrap a new item in checkpoint.Optional",
	}).err(); err != nil {
		return nil, err
	}
	for _, name := range lacking(state.names(), saved) {
		ts, _ := marksOf(state[name]).Item.(Tensors)
		r.matched.Missing = append(r.matched.Missing, within(name, ts.names())...)
	}

	for _, name := range wanted {
		item := marksOf(state[name])
		if ts, ok := item.Item.(Tensors); ok && len(ts) == 0 && slices.Contains(item.dropped, "") {
			continue
		}
		r.deferred, r.dropped = item.optional || checkOnly, item.dropped
		err := guard.Refuse(s.checkEntry(from, entries[name], item))
		if err == nil {
			err = item.prepare(ctx, r, entries[name])
		}
		if err != nil {
			return nil, fmt.Errorf("item %q: %w", name, err)
		}
	}
	if err := readInWindows(ctx, from.Read, r.trials, true); err != nil {
		return nil, err
	}
	if err := r.late.check(ctx, from); err != nil {
		return nil, err
	}
	return r, r.early.run(ctx, from.Read)
}

func (s *Store) checkEntry(from *catalog.Checkpoint, entry catalog.Item, item marked) error {
	switch saved := entry.Rank != nil; {
	case entry.Kind != item.kind():
		return fmt.Errorf("it is %s in the checkpoint, but %s in the program", entry.Kind, item.kind())
	case saved != (item.scope == perRank):
		return fmt.Errorf("PerRank is %t in the checkpoint, but %t in the program", saved, !saved)
	case saved && (from.World != s.place.World || *entry.Rank != s.place.Rank):
		return fmt.Errorf("each of %d ranks has saved its own, so it cannot be restored on %d", from.World, s.place.World)
	}
	return nil
}

func (r *restore) assign(ctx context.Context) error {
	if err := r.late.run(ctx, r.from.Read); err != nil {
		return err
	}
	if err := r.push(ctx); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.assignments)) {
		if err := r.assignments[name](); err != nil {
			return fmt.Errorf("item %q: %w", name, err)
		}
	}
	return nil
}
