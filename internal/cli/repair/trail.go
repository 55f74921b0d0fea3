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

// A trail is what is known of where a run's batches lie.
type trail struct {
	// saved is the state after savedStep, that of the newest checkpoint. It is zero
	// if there is none.
	saved     iterstate.State
	savedStep int64
	// journal is that of one rank, or nil. Its cursor is at mark, with the state consumed.
	journal  *journal.View
	mark     journal.Mark
	consumed iterstate.State
	// through holds the attempts that have passed through the newest checkpoint, or is
	// nil if there is none. In others, the same steps may have had other samples.
	through map[int]bool
	orders  []rundir.Skip
}

// savedState returns the loader's state in the newest checkpoint. That is nil if there is none.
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

func (r *Run) readTrail(ctx context.Context) (*trail, error) {
	saved, c, err := r.savedState(ctx)
	if err != nil {
		return nil, err
	}
	t := &trail{saved: saved, orders: r.orders.Skips}
	if c != nil {
		t.savedStep, t.saved.World = c.Step, c.World
		launched, err := r.lastLaunch(ctx)
		if err != nil {
			return nil, err
		}
		t.saved.Skips = t.skipsOf(launched, t.saved)
		if t.through, err = r.attemptsThrough(ctx, catalog.ID{Step: c.Step, Attempt: c.Attempt}); err != nil {
			return nil, err
		}
	}
	if t.journal, err = r.Journal(r.witness(t.saved)); errors.Is(err, fs.ErrNotExist) || errors.Is(err, inspect.ErrRemoteJournal) {
		return t, nil
	} else if err != nil {
		return nil, err
	}
	if t.mark, t.consumed, err = t.journal.Last(); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// witness returns the rank whose journal tells most. With uneven ends, that of rank 0
// may have ended long before the others.
func (r *Run) witness(saved iterstate.State) (rank int) {
	if !saved.Uneven {
		return 0
	}
	var lead journal.Mark
	for _, other := range rundir.JournalRanks(r.String()) {
		m, err := journal.ReadCursor(rundir.JournalDir(r.String(), other))
		if err == nil && cmp.Or(cmp.Compare(m.Attempt, lead.Attempt), cmp.Compare(m.Step, lead.Step)) > 0 {
			rank, lead = other, m
		}
	}
	return rank
}

// attemptsThrough returns the attempt that saved a checkpoint, and those that inherited it.
func (r *Run) attemptsThrough(ctx context.Context, id catalog.ID) (map[int]bool, error) {
	through := map[int]bool{id.Attempt: true}
	for n := id.Attempt + 1; n <= r.survey.LastAttempt; n++ {
		record, err := catalog.ReadAttempt(ctx, r.store, n)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		through[n] = slices.Contains(record.Inherits, id)
	}
	return through, nil
}

func (t *trail) close() {
	if t.journal != nil {
		_ = t.journal.Close()
	}
}

// lastLaunch returns the last attempt that was no rollback, or 0.
func (r *Run) lastLaunch(ctx context.Context) (int, error) {
	n := r.survey.LastAttempt
	for ; n > 0; n-- {
		record, err := catalog.ReadAttempt(ctx, r.store, n)
		if err != nil || record.Rollback == nil {
			return n, err
		}
	}
	return 0, nil
}
