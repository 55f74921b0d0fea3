package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// A bookmark is where a rank's cursor stands.
type bookmark struct {
	Step    int64           `json:"step"`
	Attempt int             `json:"attempt"`
	State   iterstate.State `json:"state"`
	Output  rundir.Extent   `json:"output"`
}

func bookmarkOf(m journal.Mark, after iterstate.State) bookmark {
	return bookmark{m.Step, m.Attempt, after, rundir.Extent{Size: m.Output, Sum: m.OutputSum}}
}

// A cursorPlan says where the ranks go on under FromCursor. If neither Own nor
// Merged is set, that is the checkpoint.
type cursorPlan struct {
	// Own has each rank go on from its own cursor, if that is past the checkpoint.
	Own bool `json:"own"`
	// Merged is where they all go on, in a world or with a batch of another size.
	Merged *bookmark `json:"merged"`
	// Furthest is the highest step of any, and Complete is set if all have one.
	Furthest int64 `json:"furthest"`
	Complete bool  `json:"complete"`
	// Finished is what they had done beyond the checkpoint, if they stood at different
	// steps and cannot go on from there.
	Finished *rundir.DoneLayer `json:"finished"`
	// Dropped is set if some are not used because of an order or of damage.
	Dropped bool `json:"dropped"`
	// Output holds each rank's file at its cursor, if that is used.
	Output map[int]rundir.Extent `json:"output"`
}

// ahead reports whether the bookmark lies past a checkpoint, on its lineage.
func (b bookmark) ahead(base point) bool { return b.Step > base.step && b.Attempt >= base.attempt }

// followCursor moves the loader on from the checkpoint that was found, if the
// cursors allow it. It returns where the rank then stands.
func (l *launch) followCursor(ctx context.Context, f found, failure error) (point, cursorPlan, error) {
	own := bookmarkOf(l.journal.last())
	counts := func(b bookmark) bool {
		return l.orders.Counts(iterstate.StepID{Step: b.Step, Attempt: b.Attempt}, iterstate.StepID(f.base.id()))
	}
	if failure == nil && l.run.output == nil && own.Output.Size > 0 && counts(own) {
		failure = errors.New("the run has an output: call Output in every launch")
	}
	plan, err := ranks.Decide(ctx, l.peers.group, "resume", own, failure, func(all []bookmark, err error) (cursorPlan, error) {
		dropped := slices.ContainsFunc(all, func(b bookmark) bool { return b.ahead(f.base) && !counts(b) })
		plan := l.planCursors(all, counts, f.data)
		plan.Dropped = dropped && !plan.Own && plan.Finished == nil && l.orders.AheadOf(iterstate.StepID(f.base.id())) == nil
		return plan, err
	})
	switch {
	case err != nil:
		return f.base, plan, fmt.Errorf("cairn: %w", err)
	case plan.Merged != nil:
		own = *plan.Merged
	case !plan.Own || !counts(own):
		return f.base, plan, nil
	}
	if err := l.restoreData(own.State, own.Attempt); err != nil {
		return f.base, plan, fmt.Errorf("cairn: resuming after step %d: %w", own.Step, err)
	}
	return point{own.Step, own.Attempt}, plan, nil
}

// anchorCursors saves at the start of a launch, if its cursors need that to build on.
func (l *launch) anchorCursors(ctx context.Context, fresh bool, plan cursorPlan) error {
	r := l.run
	switch {
	case fresh && plan.Furthest == 0:
		// A missing journal is then known to be a lost one, and there is a fingerprint
		// to check even so.
	case plan.Merged != nil && (!l.alone() || r.output != nil):
		// The ranks have a common base, which has the output of those that are gone.
	case (l.alone() || !plan.Own) && l.orders.replaced != nil:
		// The steps up to the cursor could not be repeated: their data is gone.
	default:
		return nil
	}
	if err := l.saveNow(ctx, r.Step()); err != nil || plan.Merged == nil {
		return err
	}
	return l.dropCursors(ctx, r.Step(), nil)
}

// keepFinished settles which samples past the checkpoint are done, and has the loader
// leave them out. It returns the record of the output that goes with them.
func (l *launch) keepFinished(ctx context.Context, f found, plan cursorPlan) (rundir.Output, error) {
	o := &l.orders
	done, output := *f.finished, *f.output
	ahead := o.AheadOf(iterstate.StepID(f.base.id()))
	if ahead != nil {
		done, output = ahead.Finished, ahead.Output
	}
	if o.replaced != nil && o.Accept.FromStart && (ahead == nil || ahead.Attempt <= o.accepted()) {
		done = nil // They are samples of other data.
	}
	output = output.With(plan.Output)
	if plan.Finished != nil {
		done = append(done, *plan.Finished)
		ahead = &rundir.Ahead{Base: f.base.id(), Attempt: l.attempt, Finished: done, Output: output}
	}
	if l.finished = done; len(done) > 0 {
		l.data.Control().Omit(done)
	}
	if plan.Own || plan.Merged != nil {
		return output, nil
	}
	return output, l.dropCursors(ctx, f.base.step, ahead)
}

func outputOf(all []bookmark) map[int]rundir.Extent {
	extents := make(map[int]rundir.Extent)
	for _, b := range all {
		extents[b.State.Rank] = b.Output
	}
	return extents
}

func furthest(all []bookmark) bookmark {
	return slices.MaxFunc(all, func(a, b bookmark) int { return cmp.Compare(a.Step, b.Step) })
}

// planCursors is given the bookmarks of this launch's ranks, and the checkpoint's state.
func (l *launch) planCursors(all []bookmark, counts func(bookmark) bool, saved iterstate.State) cursorPlan {
	now, dir := l.data.State(), l.run.home.dir
	all = slices.DeleteFunc(all, func(b bookmark) bool { return !counts(b) })
	// Ranks at different steps meet again only if they cut their batches as before.
	if len(all) > 0 && !slices.ContainsFunc(all, func(b bookmark) bool { return b.State.World != now.World || b.State.Batching != now.Batching }) {
		return cursorPlan{Own: true, Furthest: furthest(all).Step, Complete: len(all) == now.World, Output: outputOf(all)}
	}

	for _, rank := range rundir.JournalRanks(dir) {
		if rank < now.World {
			continue
		}
		if b, err := readBookmark(rundir.JournalDir(dir, rank)); err == nil && counts(b) {
			all = append(all, b)
		}
	}
	if len(all) == 0 {
		return cursorPlan{}
	}
	// The last world has taken in the work of any before it.
	last := slices.MaxFunc(all, func(a, b bookmark) int { return cmp.Compare(a.Attempt, b.Attempt) })
	all = slices.DeleteFunc(all, func(b bookmark) bool { return b.State.World != last.State.World })
	var states []iterstate.State
	for _, b := range all {
		states = append(states, b.State)
	}
	merged, err := iterstate.Merge(states...)
	if err != nil {
		return cursorPlan{Finished: new(rundir.DoneBetween(saved, states)), Output: outputOf(all)}
	}
	lead := furthest(all)
	lead.State = merged
	return cursorPlan{Merged: &lead, Furthest: lead.Step, Complete: true, Output: outputOf(all)}
}

// readBookmark reads the journal of a rank that this launch no longer has. It
// is there if the ranks share their folder.
func readBookmark(dir string) (bookmark, error) {
	view, err := journal.Inspect(dir)
	if err != nil {
		return bookmark{}, err
	}
	mark, state, err := view.Last()
	return bookmarkOf(mark, state), errors.Join(err, view.Close())
}
