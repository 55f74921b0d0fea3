package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// batchRecords are what the newest checkpoint and the journal say of a run's batches.
type batchRecords struct {
	// saved is the loader's state in the newest checkpoint, which is of savedStep. Both are
	// zero if there is no checkpoint.
	saved     iterstate.State
	savedStep int64
	// journal is one rank's, or nil. mark is its cursor, and consumed the loader's state there.
	journal  *journal.View
	mark     journal.Mark
	consumed iterstate.State
	// through holds the attempts that have passed through the newest checkpoint, or is
	// nil if there is no checkpoint. In other attempts, the same steps may have had other samples.
	through map[int]bool
	skips   []rundir.Skip
}

// savedState returns the newest checkpoint, or nil, and the loader's state in it.
func (r *Run) savedState(ctx context.Context) (s iterstate.State, c *catalog.Checkpoint, err error) {
	if c, err = r.Checkpoint(ctx, inspect.AnyStep); err != nil || c == nil {
		return s, nil, err
	}
	item, ok := c.Item(rundir.DataItem)
	if !ok {
		return s, nil, fmt.Errorf("%s holds checkpoints, but is no run with a loader", r)
	}
	data, err := c.ReadAll(ctx, item.File)
	if err == nil {
		err = s.UnmarshalBinary(data)
	}
	return s, c, err
}

func (r *Run) readBatchRecords(ctx context.Context) (*batchRecords, error) {
	saved, c, err := r.savedState(ctx)
	if err != nil {
		return nil, err
	}
	br := &batchRecords{saved: saved, skips: r.repairs.Skips}
	if c != nil {
		br.savedStep, br.saved.World = c.Step, c.World
		attempt, err := r.lastTrainingAttempt(ctx)
		if err != nil {
			return nil, err
		}
		br.saved.Skips = br.skipsOf(attempt, br.saved)
		if br.through, err = r.attemptsThrough(ctx, c.ID()); err != nil {
			return nil, err
		}
	}
	br.journal, err = r.Journal(r.leadingRank(br.saved))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, inspect.ErrRemoteJournal) {
		return br, nil
	}
	if err != nil {
		return nil, err
	}
	if br.mark, br.consumed, err = br.journal.Last(); err != nil {
		br.close()
		return nil, err
	}
	return br, nil
}

// leadingRank returns the rank whose journal reaches furthest. With uneven ends, rank 0's
// data may have ended long before that of the others.
func (r *Run) leadingRank(saved iterstate.State) (rank int) {
	if !saved.Uneven {
		return 0
	}
	var lead journal.Mark
	for other, m := range inspect.ReadCursors(r.String()) {
		if cmp.Or(cmp.Compare(m.Attempt, lead.Attempt), cmp.Compare(m.Step, lead.Step), cmp.Compare(rank, other)) > 0 {
			rank, lead = other, m
		}
	}
	return rank
}

// attemptsThrough returns the attempt that saved a checkpoint, and those that inherited it.
func (r *Run) attemptsThrough(ctx context.Context, id catalog.ID) (map[int]bool, error) {
	through := map[int]bool{id.Attempt: true}
	for n := id.Attempt + 1; n <= r.listing.LastAttempt; n++ {
		record, err := catalog.ReadAttempt(ctx, r.store, n)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		through[n] = slices.Contains(record.Inherits, id) || slices.Contains(record.Local, id)
	}
	return through, nil
}

func (br *batchRecords) close() {
	if br.journal != nil {
		_ = br.journal.Close()
	}
}

// lastTrainingAttempt returns the last attempt that trained, or 0.
func (r *Run) lastTrainingAttempt(ctx context.Context) (int, error) {
	n := r.listing.LastAttempt
	for ; n > 0; n-- {
		record, err := catalog.ReadAttempt(ctx, r.store, n)
		if err != nil || record.Trains() {
			return n, err
		}
	}
	return 0, nil
}
