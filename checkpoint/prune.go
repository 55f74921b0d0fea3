package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/iterstate"
)

// PruneOptions configure [Store.PruneWith]. The zero value prunes as [Store.Prune] does.
type PruneOptions struct {
	// Abandoned also deletes the checkpoints that a rollback or a fallback has left
	// behind, unless they are pinned.
	Abandoned bool
	// DryRun deletes nothing, and returns what would be deleted.
	DryRun bool
}

// Prune deletes the checkpoints that the options do not ask to keep, as a save
// does. It first reads back the newest good checkpoint, and keeps that checkpoint
// whatever its age. If none is good it deletes nothing. It needs a store without
// other ranks, and is safe while a job saves to the same place.
func (s *Store) Prune(ctx context.Context) error {
	_, err := s.PruneWith(ctx, PruneOptions{})
	return err
}

// PruneWith is [Store.Prune] with options. It returns the checkpoints that it has
// deleted, oldest first, even if it then fails.
func (s *Store) PruneWith(ctx context.Context, opts PruneOptions) (deleted []iterstate.StepID, err error) {
	prune := func(listing *catalog.Listing) error {
		ids, err := s.planPrune(ctx, listing, opts.Abandoned)
		if err != nil {
			return err
		}
		if !opts.DryRun {
			ids, err = s.removeListed(ctx, listing, ids)
		}
		for _, id := range ids {
			deleted = append(deleted, id.StepID())
		}
		return err
	}
	// A live job may prune the checkpoint that is being read back.
	for range 100 {
		err = s.alone(ctx, "pruning", prune)
		if !errors.Is(err, catalog.ErrGone) {
			break
		}
	}
	return deleted, err
}

// planPrune returns the checkpoints to delete, oldest first. The newest good
// checkpoint is never among them.
func (s *Store) planPrune(ctx context.Context, listing *catalog.Listing, abandoned bool) ([]catalog.ID, error) {
	ids, err := s.keep.Surplus(ctx, s.backend, listing.Lineage, make(catalog.Scores))
	if err != nil {
		return nil, err
	}
	if abandoned && !listing.Inferred {
		pins, err := catalog.Pins(ctx, s.backend)
		if err != nil {
			return nil, err
		}
		for _, id := range listing.Committed {
			if !pins[id] && !listing.Counts(id) {
				ids = append(ids, id)
			}
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	good, err := s.newestGood(ctx, listing.Lineage)
	if errors.Is(err, ErrDamaged) {
		return nil, fmt.Errorf("no checkpoint is good:\n%w", errors.Join(listing.Loss(s.backend), err))
	}
	slices.SortFunc(ids, catalog.ID.Compare)
	return without(ids, good), err
}

// newestGood reads checkpoints back, newest first, until one passes its checksums. If
// none does, the error wraps [ErrDamaged].
func (s *Store) newestGood(ctx context.Context, ids []catalog.ID) (catalog.ID, error) {
	var damage error
	for _, id := range slices.Backward(ids) {
		err := catalog.Verify(ctx, s.backend, id)
		if !errors.Is(err, ErrDamaged) {
			return id, err
		}
		damage = errors.Join(damage, err)
	}
	return catalog.ID{}, cmp.Or(damage, ErrDamaged)
}

// removeListed deletes checkpoints outside a save, and returns those that are gone.
func (s *Store) removeListed(ctx context.Context, listing *catalog.Listing, ids []catalog.ID) ([]catalog.ID, error) {
	left, err := s.remove(ctx, listing.Committed, ids)
	gone := without(ids, left...)
	if s.open != nil && s.open.record.Number == listing.LastAttempt {
		s.open.lineage = without(listing.Lineage, gone...)
	}
	return gone, err
}

// Pin keeps the checkpoint of a step from being pruned. It needs a store without
// other ranks. With several ranks, save with [Pinned].
func (s *Store) Pin(ctx context.Context, step int64) error {
	return s.setPin(ctx, "pinning", step, true)
}

// Unpin lets the checkpoint of a step be pruned again. It needs a store without
// other ranks.
func (s *Store) Unpin(ctx context.Context, step int64) error {
	return s.setPin(ctx, "unpinning", step, false)
}

func (s *Store) setPin(ctx context.Context, doing string, step int64, pinned bool) error {
	return s.alone(ctx, fmt.Sprintf("%s step %d", doing, step), func(listing *catalog.Listing) error {
		id, err := listing.Find(step)
		if err != nil {
			return err
		}
		return catalog.Pin(ctx, s.backend, id, pinned)
	})
}

// remove deletes some of the checkpoints in all, and returns what is left of all.
func (s *Store) remove(ctx context.Context, all, ids []catalog.ID) ([]catalog.ID, error) {
	for i, id := range ids {
		if err := catalog.Remove(ctx, s.backend, id); err != nil {
			return without(all, ids[:i]...), err
		}
		delete(s.scores, id)
	}
	return without(all, ids...), nil
}

func without(all []catalog.ID, ids ...catalog.ID) []catalog.ID {
	return slices.DeleteFunc(slices.Clone(all), func(id catalog.ID) bool { return slices.Contains(ids, id) })
}

// makeRoom deletes the checkpoints that the save of id would prune whatever its score,
// provided that a good checkpoint remains. It reports whether it has deleted any.
func (s *Store) makeRoom(ctx context.Context, id catalog.ID) bool {
	a := s.open
	s.scores[id] = nil
	ids, err := s.keep.Surplus(ctx, s.backend, append(slices.Clone(a.lineage), id), s.scores)
	// With a Keep of 1 the newest checkpoint is surplus too, but only once the save is committed.
	ids = slices.DeleteFunc(ids, func(other catalog.ID) bool { return other == catalog.Last(a.lineage) })
	if err != nil || len(ids) == 0 || s.checkCurrent(ctx) != nil {
		return false
	}
	if _, err := s.newestGood(ctx, without(a.lineage, ids...)); err != nil {
		return false
	}
	if !s.wasFull {
		s.log.WarnContext(ctx, "the store is full, so from now on checkpoints are pruned before each save instead of after it", "store", s.backend)
	}
	s.wasFull = true
	a.lineage, err = s.remove(ctx, a.lineage, ids)
	return err == nil
}
