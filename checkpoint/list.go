package checkpoint

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
)

// An Entry describes a checkpoint in a store.
type Entry struct {
	Step    int64
	Attempt int // that saved it
	Created time.Time
	// Bytes is the room that its data takes.
	Bytes int64
	// Score is nil unless it was saved with one. Best is set for the best score.
	Score        *float64
	Best, Pinned bool
	// Damage says what is wrong with its manifest, if anything. No other file is checked.
	Damage error
}

// List returns the checkpoints that a load can come to, oldest first. So it leaves out those that a
// rollback has abandoned, and those that are only in the local tier. It waits for no other rank.
func (s *Store) List(ctx context.Context) (entries []Entry, err error) {
	err = s.do(ctx, "listing "+s.backend.String(), func() error {
		for range maxScans {
			if entries, err = s.list(ctx); !errors.Is(err, catalog.ErrGone) {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

func (s *Store) list(ctx context.Context) ([]Entry, error) {
	listing, err := s.scan(ctx)
	if err != nil {
		return nil, err
	}
	if len(listing.Lineage) == 0 {
		return nil, listing.Loss(s.backend)
	}
	pins, err := catalog.Pins(ctx, s.backend)
	if err != nil {
		return nil, err
	}
	ranking, err := listing.Ranking(ctx, s.backend)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, len(listing.Lineage))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(16) // Each may be a request to a remote store.
	for i, id := range listing.Lineage {
		e := &entries[i]
		*e = Entry{Step: id.Step, Attempt: id.Attempt, Pinned: pins[id], Best: len(ranking) > 0 && ranking[0] == id}
		reads.Go(func() error {
			c, err := catalog.OpenValues(ctx, s.backend, id)
			switch {
			case err == nil:
				e.Created, e.Bytes, e.Score = c.Created, c.Size(), c.Score
			case errors.Is(err, ErrDamaged):
				e.Damage, err = err, nil
			}
			return err
		})
	}
	return entries, reads.Wait()
}
