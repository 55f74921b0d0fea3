package checkpoint

// How the local tier works
//
// A checkpoint has one name, and may be in two places. A save puts it into the tier, a
// fast store on each machine (tier_save.go). A promoter then copies it to the durable
// store, file by file and the manifest last (promote.go). A load takes the newest
// checkpoint that all ranks can read from either (tier_load.go).
//
// Three things complicate that.
//
// No machine sees another's tier. So each rank records there what it has written, and one
// rank on each machine, its keeper, also writes the items that are the same on all ranks.
// The few that only rank 0 has travel through the durable store, at the load. The
// manifest is on rank 0's machine, and commits the checkpoint as it does in any store.
//
// A tier knows nothing of rollbacks or of later attempts, and may be left from a run that
// was deleted. So only the durable store says what counts. An attempt's record there lists
// the local checkpoints that it inherits, and holds a nonce that the ranks' records repeat.
//
// A checkpoint may outlive its attempt unpromoted, and then the next attempt promotes it.
// The earlier attempt may be alive, and copying into the same folder. Both write the same
// bytes, and a promotion never deletes, so neither can harm the other.
//
// These hold throughout:
//
//   - Whatever happens to a tier, the durable store holds whole checkpoints of the lineage.
//   - Checkpoints are promoted in order, and none is left out that the retention would keep
//     for another reason than being among the newest.
//   - A fault of the tier costs time, and no save: that save goes straight to the durable store.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// machineName is the file by which the ranks tell that they share a tier. Host names would
// not do, since containers with different names may share a folder.
const machineName = "machine.json"

// A tier is this rank's view of [Options.LocalTier].
type tier struct {
	storage.Backend
	// keeper is the lowest rank that shares the tier, or -1 before the ranks have met.
	keeper int
	// history is that of the files in the tier.
	history history
	warned  bool
}

// openTier refuses a store's own folder, since a tier is cleared without asking.
func openTier(ctx context.Context, b, durable storage.Backend) (*tier, error) {
	if attempts, _ := catalog.Attempts(ctx, b); len(attempts) > 0 || b.String() == durable.String() {
		return nil, fmt.Errorf("%s cannot be the local tier, since it is a store: give the tier a folder of its own", b)
	}
	return &tier{Backend: b, keeper: -1}, nil
}

// keepsTier reports whether this rank writes the replicated items into its tier, and clears it.
func (s *Store) keepsTier() bool { return s.tier != nil && s.tier.keeper == s.place.Rank }

// meetForTier comes before a snapshot, of which a keeper needs more than other ranks.
func (s *Store) meetForTier(ctx context.Context) error {
	if s.tier == nil {
		return nil
	}
	return s.join(ctx)
}

// findKeeper has the ranks compare their tiers.
func (s *Store) findKeeper(ctx context.Context) error {
	var machine string
	if s.place.World > 1 {
		machine = s.tier.machine(ctx)
	}
	keeper, err := ranks.Scatter(ctx, s.group, "compare tiers", machine, nil, func(machines []string) (func(int) int, error) {
		first := make(map[string]int)
		for rank, machine := range slices.Backward(machines) {
			first[machine] = rank
		}
		return func(rank int) int { return first[machines[rank]] }, nil
	})
	if err == nil {
		s.tier.keeper = keeper
	}
	return err
}

// machine returns a name of the tier. A tier that fails counts as shared with no other rank.
func (t *tier) machine(ctx context.Context) string {
	type record struct {
		ID string `json:"id"`
	}
	own := record{rand.Text()}
	if err := t.Create(ctx, machineName, checkedjson.Write(own)); !errors.Is(err, fs.ErrExist) {
		return own.ID
	}
	if first, err := checkedjson.Read[record](ctx, t, machineName); err == nil {
		return first.ID
	}
	return own.ID
}

// clearTier has the keeper remove the checkpoints that are not to be kept. What it cannot
// remove does not count, and a save will tell if it takes up the room.
func (s *Store) clearTier(ctx context.Context, keep func(catalog.ID) bool) {
	if !s.keepsTier() {
		return
	}
	entries, _ := s.tier.List(ctx, catalog.CheckpointsDir)
	for _, e := range entries {
		if id, ok := catalog.ParseID(e.Name); ok && !keep(id) && catalog.Remove(ctx, s.tier, id) == nil {
			_ = catalog.Pin(ctx, s.tier, id, false)
		}
	}
}

// Promote waits until the newest checkpoint of the [Options.LocalTier] is in the store
// itself. Call it before Close, on all ranks. Without a tier it does nothing.
//
// After an error the promotion is tried again in the background, and the call can be
// repeated. If it wraps [ErrDamaged], the tier has lost the checkpoint: while the state is
// unchanged, save that step again, which then goes straight to the store.
func (s *Store) Promote(ctx context.Context) error {
	return s.do(ctx, "promoting to "+s.backend.String(), func() error {
		p := s.promoter.Load()
		if err := p.drain(ctx); err != nil {
			return err
		}
		return p.lost()
	})
}

// EmptyTier waits for what is being promoted, and then frees the room that the
// [Options.LocalTier] takes. It is for a job that is over. All ranks call it together.
func (s *Store) EmptyTier(ctx context.Context) error {
	return s.do(ctx, "emptying the local tier", func() error { return s.emptyTier(ctx) })
}

func (s *Store) emptyTier(ctx context.Context) error {
	p := s.promoter.Load()
	if p == nil {
		return nil
	}
	if err := ranks.Agree(ctx, s.group, "empty the tier", p.drain(ctx)); err != nil {
		return err
	}
	p.hold(nil)
	s.clearTier(ctx, func(catalog.ID) bool { return false })
	return nil
}

// Unpromoted describes the checkpoints that are only in the [Options.LocalTier], oldest first.
// Unlike the other methods, it does not wait for a save.
func (s *Store) Unpromoted() (infos []Info) {
	for _, c := range s.promoter.Load().unpromoted() {
		infos = append(infos, Info{Step: c.ID.Step, Attempt: c.ID.Attempt, Created: c.Created, Local: true})
	}
	return infos
}
