package checkpoint

import (
	"context"
	"errors"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
)

// commit creates the manifest, on rank 0. This is where a checkpoint comes to exist.
func (s *Store) commit(ctx context.Context, id catalog.ID, receipts []receipt, r *request) error {
	m, err := s.assemble(ctx, id, receipts)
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
	if r.pinned {
		if err := catalog.Pin(ctx, s.backend, id, true); err != nil {
			return err
		}
	}
	m.Created, m.Score = time.Now().UTC(), r.score
	if err := m.Commit(ctx, s.backend); err != nil {
		return err
	}
	a := s.open
	a.leftover, a.lineage, a.newest, a.nan = nil, append(a.lineage, id), id.Step, setOf(m.NaN)
	s.scores[id] = s.keep.Score(r.score)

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
	if err == nil && !a.record.HasSaved {
		a.record.HasSaved = true
		err = a.record.Update(ctx, s.backend)
		a.record.HasSaved = err == nil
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
