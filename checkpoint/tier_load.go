package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// A localCheckpoint is one that is committed in the tier.
type localCheckpoint struct {
	ID      catalog.ID `json:"id"`
	Nonce   string     `json:"nonce"` // of its attempt
	Created time.Time  `json:"created"`
}

// findLocal returns, oldest first, the checkpoints in rank 0's tier that count and are of this world size.
func (s *Store) findLocal(ctx context.Context, listing *catalog.Listing) (found []localCheckpoint, _ error) {
	newest := listing.Newest
	// A record that is lost may have been a rollback.
	if newest.Tier == "" || newest.World != s.place.World || newest.Number != listing.LastAttempt {
		return nil, nil
	}
	inTier, err := catalog.ScanFolders(ctx, s.tier)
	if err != nil {
		s.passOverLocal(ctx, err)
		return nil, nil
	}
	for _, id := range inTier.Committed {
		saver := newest
		if id.Attempt != newest.Number {
			if !slices.Contains(newest.Local, id) {
				continue
			}
			if saver, err = catalog.ReadAttempt(ctx, s.backend, id.Attempt); errors.Is(err, storage.ErrUnavailable) {
				return nil, err
			}
		}
		c, err := catalog.OpenValues(ctx, s.tier, id)
		if err != nil {
			s.passOverLocal(ctx, err)
			continue
		}
		found = append(found, localCheckpoint{id, saver.Tier, c.Created})
	}
	return found, nil
}

func (s *Store) passOverLocal(ctx context.Context, cause error) {
	if s.place.Leads() {
		s.log.WarnContext(ctx, "passing over a checkpoint in the local tier", "cause", cause)
	}
}

// readLocally is readTogether for a checkpoint in the tier. Whatever keeps a rank from
// reading counts as damage, such as a new machine or other shards, but for a state that
// does not fit.
//
// If there is no other checkpoint to fall back on, no tensor may change before all are known to be good.
func (s *Store) readLocally(ctx context.Context, c localCheckpoint, state State, lastResort bool) (r *restore, damage *ranks.Fault, err error) {
	from, err := s.openLocally(ctx, c)
	if err == nil {
		r, err = s.read(ctx, newRestore(from, query{}, &s.mirrors), state, lastResort)
	}
	if errors.Is(err, ranks.ErrTimeout) {
		return nil, nil, err
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, guard.ErrRefused) && !errors.Is(err, storage.ErrUnavailable) {
		damage, err = ranks.FaultOf(err), nil
	}
	damage, err = s.agreeOnDamage(ctx, damage, err)
	return r, damage, err
}

// openLocally returns what this rank can read of a checkpoint in its tier.
func (s *Store) openLocally(ctx context.Context, c localCheckpoint) (*catalog.Checkpoint, error) {
	own, err := catalog.ReadHolding(ctx, s.tier, c.ID, s.place.Rank, c.Nonce)
	keeper := own
	if err == nil && own.Keeper != s.place.Rank {
		keeper, err = catalog.ReadHolding(ctx, s.tier, c.ID, own.Keeper, c.Nonce)
	}
	common, err := ranks.Decide(ctx, s.group, "find the local pieces", own.Keeper, err, func(keepers []int, err error) (*catalog.Manifest, error) {
		if err != nil {
			return nil, err
		}
		common := own.Part.Only(own.Common)
		if slices.Max(keepers) > 0 {
			_, err = s.upload(ctx, common, new(history), true)
		}
		return common, err
	})
	if err != nil {
		return nil, err
	}
	view := &own.Part
	if !s.place.Leads() {
		if view, err = catalog.Overlay(view, &keeper.Part, common); err != nil {
			return nil, err
		}
	}
	view.Created = c.Created
	return catalog.OpenExcerpt(bothTiers{s.tier, s.backend}, view)
}

// bothTiers reads from the durable store what the tier lacks.
type bothTiers struct {
	storage.Backend
	durable storage.Backend
}

func (b bothTiers) Open(ctx context.Context, name string) (storage.File, error) {
	f, err := b.Backend.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return b.durable.Open(ctx, name)
	}
	return f, err
}
