package checkpoint

import (
	"context"
	"errors"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
)

// commit creates the manifest, on rank 0. This is where a checkpoint comes to exist.
func (s *Store) commit(ctx context.Context, id catalog.ID, receipts []receipt, r *request) error {
	m, err := s.assemble(id, receipts)
	if err == nil {
		err = s.addIterators(ctx, s.backend, m, receipts)
	}
	if err == nil {
		m.NaN, err = s.checkNaN(ctx, receipts)
	}
	if err == nil && s.place.World > 1 {
		err = s.checkPresent(ctx, m)
	}
	if err == nil {
		err = s.checkCurrent(ctx)
	}
	if err != nil || r.rehearsal {
		return err
	}
	m.Created, m.Score = time.Now().UTC(), r.score
	if err := s.publish(ctx, m, r.pinned); err != nil {
		return err
	}
	a := s.open
	a.leftover, a.newest, a.nan = nil, id.Step, setOf(m.NaN)
	return s.extendLineage(ctx, m)
}

func (s *Store) publish(ctx context.Context, m *catalog.Manifest, pinned bool) error {
	if pinned {
		if err := catalog.Pin(ctx, s.backend, m.ID(), true); err != nil {
			return err
		}
	}
	return m.Commit(ctx, s.backend)
}

// extendLineage takes in a checkpoint that has been published.
func (s *Store) extendLineage(ctx context.Context, m *catalog.Manifest) error {
	a, id := s.open, m.ID()
	a.lineage = append(without(a.lineage, id), id)
	delete(s.scores, id)
	if id.Attempt == a.record.Number { // Another attempt may have scored by another metric.
		s.scores[id] = s.keep.Score(m.Score)
	}

	// The checkpoint is safe now, unless a later attempt began too early to inherit it.
	a.unconfirmed = s.checkCurrent(ctx)
	if errors.Is(a.unconfirmed, errTakenOver) {
		return a.unconfirmed
	}
	return nil
}

func (s *Store) removeLeftover(ctx context.Context) error {
	if s.open.leftover == nil {
		return nil
	}
	err := catalog.Remove(ctx, s.backend, *s.open.leftover)
	if err == nil {
		s.open.leftover = nil
	}
	return err
}

// afterCommit does the housekeeping, none of which can undo the save.
func (s *Store) afterCommit(ctx context.Context) {
	a := s.open
	err := a.unconfirmed
	if err == nil && !a.hasSaved {
		record := a.record
		record.HasSaved = true
		err = record.Update(ctx, s.backend)
		a.hasSaved = err == nil
	}
	var surplus []catalog.ID
	if err == nil {
		surplus, err = s.keep.Surplus(ctx, s.backend, a.lineage, s.scores)
	}
	if err == nil {
		a.lineage, err = s.remove(ctx, a.lineage, surplus)
	}
	if err != nil {
		s.log.WarnContext(ctx, "the checkpoint is saved, but older ones were not pruned", "error", err)
	}
}
