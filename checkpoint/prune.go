package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
)

// Prune deletes the checkpoints that the options do not ask to keep, as a save
// does. It first reads back the newest good checkpoint, and keeps that one
// whatever its age. If none is good it deletes nothing. It needs a store without
// other ranks.
func (s *Store) Prune(ctx context.Context) error {
	return s.alone(ctx, "pruning", func(survey *catalog.Survey) error {
		doomed, err := survey.PlanPrune(ctx, s.backend, s.keep, false)
		if err != nil {
			return err
		}
		left, err := s.remove(ctx, survey.Lineage, doomed)
		if s.open != nil && s.open.record.Number == survey.LastAttempt {
			s.open.lineage = left
		}
		return err
	})
}

// Pin keeps the checkpoint of a step from being pruned. It needs a store without
// other ranks; those pin with [Pinned].
func (s *Store) Pin(ctx context.Context, step int64) error {
	return s.setPin(ctx, "pinning", step, true)
}

// Unpin lets the checkpoint of a step be pruned again. It needs a store without
// other ranks.
func (s *Store) Unpin(ctx context.Context, step int64) error {
	return s.setPin(ctx, "unpinning", step, false)
}

func (s *Store) setPin(ctx context.Context, doing string, step int64, pinned bool) error {
	return s.alone(ctx, fmt.Sprintf("%s step %d", doing, step), func(survey *catalog.Survey) error {
		id, err := survey.Find(step)
		if err != nil {
			return err
		}
		return catalog.Pin(ctx, s.backend, id, pinned)
	})
}

// remove deletes checkpoints and returns what is left of their lineage.
func (s *Store) remove(ctx context.Context, lineage, doomed []catalog.ID) ([]catalog.ID, error) {
	for _, id := range doomed {
		if err := catalog.Remove(ctx, s.backend, id); err != nil {
			return lineage, err
		}
		delete(s.scores, id)
		lineage = slices.DeleteFunc(lineage, func(other catalog.ID) bool { return other == id })
	}
	return lineage, nil
}

// makeRoom deletes the checkpoints that the save of id would prune whatever its score,
// provided that a good one remains. It reports whether it has deleted any.
func (s *Store) makeRoom(ctx context.Context, id catalog.ID) bool {
	a := s.open
	s.scores[id] = nil
	doomed, err := s.keep.Surplus(ctx, s.backend, append(slices.Clone(a.lineage), id), s.scores)
	// With a Keep of 1 the newest is among them, and that one never goes first.
	doomed = slices.DeleteFunc(doomed, func(other catalog.ID) bool { return other.Step == a.newest })
	if err != nil || len(doomed) == 0 || s.checkCurrent(ctx) != nil {
		return false
	}
	left := slices.DeleteFunc(slices.Clone(a.lineage), func(other catalog.ID) bool { return slices.Contains(doomed, other) })
	if catalog.CheckAnyGood(ctx, s.backend, left) != nil {
		return false
	}
	if !s.cramped {
		s.log.WarnContext(ctx, "the store is full, so from now on checkpoints are pruned before each save instead of after it", "store", s.backend)
	}
	s.cramped = true
	a.lineage, err = s.remove(ctx, a.lineage, doomed)
	return err == nil
}
