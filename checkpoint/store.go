// Package checkpoint saves and restores the state of a program, whole or not
// at all.
//
// A checkpoint is a folder of checksummed files that a manifest commits. Once
// [Store.Save] has returned, it survives a power loss. [Store.Load] restores
// the newest one that is intact, into the program's own memory.
//
// A [State] names what is saved. Each [Item] in it points at the program's
// variables: [Tensors] at slices of numbers, [JSON] and [Binary] at other values.
// A cairn.Run takes the same items, and keeps a store by itself.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

var (
	// ErrNotFound is wrapped by the error of a load from a store in which
	// nothing was ever saved. It is the only sign to start from scratch.
	ErrNotFound = errors.New("no checkpoint has been saved")

	// ErrDamaged is wrapped by errors about stored bytes that fail their
	// checksum or are missing.
	ErrDamaged = catalog.ErrDamaged

	// ErrVetoed is wrapped by the error of a save that [Options.Healthy] refused.
	ErrVetoed = errors.New("the health check has vetoed the save")

	// ErrNaN is wrapped by the error of a save that was refused because a tensor
	// holds NaN, and did not before. See [Tensor.AllowNaN].
	ErrNaN = errors.New("a tensor holds NaN")

	errClosed = errors.New("checkpoint: the store is closed")
)

// KeepAll is the [Options.Keep] that never prunes.
const KeepAll = -1

// Options configure a [Store]. The zero value is ready to use.
type Options struct {
	// Keep is how many of the newest checkpoints outlive a save: 3 by
	// default, or [KeepAll].
	Keep int
	// KeepEvery also keeps those whose step is a multiple of it.
	KeepEvery int64
	// KeepBest also keeps that many with the lowest score, or with
	// HigherIsBetter the highest. See [Scored]. BestBy names what the scores measure.
	// Those that were saved under another name compete only with each other.
	KeepBest       int
	BestBy         string
	HigherIsBetter bool

	// LocalTier, if set, is a fast store on each machine, such as a folder on a RAM disk,
	// that serves this store alone. A save then returns once the checkpoint is there, and
	// it is promoted to the store itself in the background. If saves come faster than
	// that, only the newest is, and those that the options above keep beyond the newest.
	// A load takes a checkpoint from there if the world size is the same and all ranks can.
	LocalTier storage.Backend
	// PromoteTimeout is how long saves succeed while promotions fail with
	// [storage.ErrUnavailable], 30 minutes by default.
	PromoteTimeout time.Duration

	// Compress stores files without loss in less room, in a format that other
	// tools cannot open. A load needs no option to read them.
	Compress bool
	// Healthy, if set, is called before each save. An error from it, on any
	// rank, vetoes the save, so that broken weights never push out good ones.
	Healthy func() error

	// Rank and World place the store among several that save together, each
	// in its own process. All then make the same calls of Load, Begin, Save and
	// SaveAsync, in the same order. A World of zero counts as 1.
	Rank, World int
	// RankTimeout bounds each wait for other ranks, 10 minutes by default.
	RankTimeout time.Duration

	// Logger receives warnings about damage, about long waits, and about failures
	// that cost no checkpoint. The default is [slog.Default].
	Logger *slog.Logger
}

// A Store holds the checkpoints of one job. Its methods may be called
// concurrently. They run one at a time, and after any save in the background.
//
// Any number of stores may read one folder, but only the last that began to
// write there can save.
type Store struct {
	link     *ranks.Link
	backend  *guard.Store
	place    ranks.Place
	keep     catalog.Retention
	compress bool
	healthy  func() error
	log      *slog.Logger
	tier     *tier // nil without one

	promoteTimeout time.Duration
	// promoter is nil unless there is a tier and an open attempt.
	promoter atomic.Pointer[promoter]

	mu         sync.Mutex
	closed     bool
	pending    *Pending
	unreported *Pending

	// The rest belongs to the holder of mu, or to the pending save.
	group   *ranks.Group // nil before the first call that needs it
	loaded  *loaded      // nil before the first load
	open    *attempt     // nil before the first write
	scores  catalog.Scores
	history history
	// baseline is nil unless Baseline was called.
	baseline *baseline
	// wasFull is set once the store has been too full for a save.
	wasFull bool
	memory  []byte // for the copy of an asynchronous save
	mirrors mirrors
}

// Open returns the store in b. It writes nothing, and waits for no other rank.
func Open(ctx context.Context, b storage.Backend, opts Options) (*Store, error) {
	s := &Store{
		place:    ranks.Place{Rank: opts.Rank, World: cmp.Or(opts.World, 1), Timeout: opts.RankTimeout},
		keep:     catalog.Retention{Last: cmp.Or(opts.Keep, 3), Every: opts.KeepEvery, Best: opts.KeepBest, Higher: opts.HigherIsBetter, By: opts.BestBy},
		compress: opts.Compress,
		healthy:  opts.Healthy,
		log:      cmp.Or(opts.Logger, slog.Default()),
		scores:   make(catalog.Scores),

		promoteTimeout: cmp.Or(opts.PromoteTimeout, 30*time.Minute),
	}
	err := s.place.Check()
	switch {
	case b == nil:
		err = errors.New("the storage back end is nil")
	case opts.Keep < KeepAll || opts.KeepEvery < 0 || opts.KeepBest < 0:
		err = fmt.Errorf("the options Keep (%d), KeepEvery (%d) and KeepBest (%d) cannot be negative, but for KeepAll", opts.Keep, opts.KeepEvery, opts.KeepBest)
	case err == nil:
		s.link = ranks.NewLink(b, s.place, s.log)
		s.backend = s.link.Store
		_, err = s.backend.List(ctx, catalog.PinsDir) // A wrong bucket should show now.
	}
	if err == nil && opts.LocalTier != nil {
		s.tier, err = openTier(ctx, opts.LocalTier, b)
	}
	if err != nil {
		return nil, fmt.Errorf("checkpoint: %w", err)
	}
	return s, nil
}

// Close waits for a call or a save in progress, and makes later calls fail. It
// returns the error of an asynchronous save whose outcome was never asked for.
// It ends a promotion, so with a local tier call [Store.Promote] first. It may be called again.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.awaitPending(context.Background())
	if left := s.Unpromoted(); len(left) > 0 && s.place.Leads() {
		s.log.Warn("the newest checkpoint is only in the local tier", "step", left[len(left)-1].Step, "tier", s.tier)
	}
	s.endAttempt()
	p := s.unreported
	s.closed, s.memory, s.unreported = true, nil, nil
	s.mirrors.close()
	s.group.Close()
	if p == nil || p.reported.Load() {
		return nil
	}
	return p.err
}

// do runs a method's body under the lock, and says in its error what failed.
func (s *Store) do(ctx context.Context, doing string, body func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	err := s.awaitPending(ctx)
	if err == nil {
		err = body()
	}
	if err != nil {
		return fmt.Errorf("checkpoint: %s: %w", doing, err)
	}
	return nil
}

func (s *Store) join(ctx context.Context) error {
	group, err := s.link.Join(ctx)
	if err != nil {
		return err
	}
	s.group = group.WithFixedTimeout()
	if s.tier != nil && s.tier.keeper < 0 {
		return s.findKeeper(ctx)
	}
	return nil
}

// alone is do for what only a store without other ranks can do.
func (s *Store) alone(ctx context.Context, doing string, body func(*catalog.Listing) error) error {
	return s.do(ctx, doing, func() error {
		if s.place.World > 1 {
			return errors.New("open a store with a World of 1 for this")
		}
		if err := drillplan.CheckWrite(s.backend.String()); err != nil {
			return err
		}
		if err := s.promoter.Load().drain(ctx); err != nil {
			return err
		}
		listing, err := s.scan(ctx)
		if err != nil {
			return err
		}
		return body(listing)
	})
}
