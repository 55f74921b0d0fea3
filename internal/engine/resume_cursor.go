package engine

// Each rank's cursor names the last step that the rank finished. The ranks of a run that
// resumes from its cursors do not wait for each other, so they stand at different steps.
// They can go on in three ways:
//
//   - With the same world size and batch size, each goes on from its own cursor.
//   - With another, if the cursors happen to stand at one position, they are merged as in a checkpoint.
//   - Otherwise all go back to the checkpoint, and leave out the samples that are done.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// A cursor is the last step that a rank finished, and how that step left the rank.
type cursor struct {
	iterstate.StepID
	State  iterstate.State `json:"state"`
	Output rundir.Extent   `json:"output"`
}

func cursorOf(m journal.Mark, after iterstate.State) cursor {
	return cursor{m.StepID(), after, rundir.Extent{Size: m.Output, Sum: m.OutputSum}}
}

// A cursorPlan is rank 0's choice among the three ways.
type cursorPlan struct {
	// Own has each rank go on from its own cursor, if that is past the checkpoint.
	Own bool `json:"own"`
	// Merged is where all ranks go on.
	Merged *cursor `json:"merged"`
	// Done holds the samples past the checkpoint that are to be left out.
	Done *rundir.DoneLayer `json:"done"`

	// Furthest is the highest step of any cursor, and Complete is set if no rank lacks one.
	Furthest int64 `json:"furthest"`
	Complete bool  `json:"complete"`
	// Dropped is set if cursors go unused because of a repair or of damage.
	Dropped bool `json:"dropped"`
	// Output holds each rank's file as its cursor has it. It stays on rank 0.
	Output map[int]rundir.Extent `json:"-"`
}

func (p cursorPlan) usesCursors() bool { return p.Own || p.Merged != nil }

// fromCursor goes on after the last step that was done, as far as the cursors allow.
func (r *resumer) fromCursor(ctx context.Context, attempt int) (startingPoint, error) {
	start := r.atCheckpoint()
	reached, failure := r.openJournal(ctx, attempt)
	own := cursorOf(r.journal.last())
	plan, err := r.agreeOnCursors(ctx, own, failure)
	if err != nil {
		return start, fmt.Errorf("cairn: %w", err)
	}
	if plan.Merged != nil {
		own = *plan.Merged
	}
	if plan.Merged != nil || plan.Own && r.counts(own) {
		if err := r.data.restore(own.State, own.Attempt); err != nil {
			return start, fmt.Errorf("cairn: resuming after step %d: %w", own.Step, err)
		}
		start.StepID = own.StepID
	}
	if r.damage != nil {
		if !plan.Complete {
			return start, r.damage
		}
		start.newest = plan.Furthest // A damaged checkpoint may have the place of that step.
	}
	if err := r.data.applySkips(ctx); err != nil {
		return start, err
	}
	if start.output, err = r.keepDone(ctx, attempt, plan); err != nil {
		return start, err
	}
	start.furthest, start.repeated = plan.Furthest, max(reached-start.Step, 0)
	start.mustSave, start.replacesCursors = r.needsCheckpoint(plan), plan.Merged != nil
	if reached == unknownStep && r.isNewRank(ctx, attempt) {
		reached = 0
	}
	start.level, start.message = r.describe(plan, start, reached)
	return start, nil
}

// isNewRank reports whether the attempt before had no such rank, and so left it no journal.
func (r *resumer) isNewRank(ctx context.Context, attempt int) bool {
	before, err := r.store.Attempt(ctx, attempt-1)
	return err == nil && (before.World <= r.Rank || before.Fork)
}

// counts reports whether an attempt may go on from a cursor.
func (r *resumer) counts(c cursor) bool { return r.data.Counts(c.StepID, r.base) }

func (r *resumer) agreeOnCursors(ctx context.Context, own cursor, failure error) (cursorPlan, error) {
	if failure == nil && r.output.File == nil && own.Output.Size > 0 && r.counts(own) {
		failure = guard.Refuse(errors.New("the run has an output: call Output in every attempt"))
	}
	return ranks.Decide(ctx, r.peers.group, "resume", own, failure, func(all []cursor, err error) (cursorPlan, error) {
		unused := slices.ContainsFunc(all, func(c cursor) bool {
			return c.Step > r.base.Step && c.Attempt >= r.base.Attempt && !r.counts(c)
		})
		plan := r.planCursors(all)
		plan.Dropped = unused && !plan.Own && plan.Done == nil && r.data.AheadOf(r.base) == nil
		return plan, err
	})
}

// planCursors is given the cursors of this attempt's ranks.
func (r *resumer) planCursors(all []cursor) cursorPlan {
	now := r.input.State()
	ignored := func(c cursor) bool { return !r.counts(c) }
	all = slices.DeleteFunc(all, ignored)
	// Ranks at different steps meet again only if they cut their batches as before.
	if len(all) > 0 && !slices.ContainsFunc(all, func(c cursor) bool { return c.State.World != now.World || c.State.Batching != now.Batching }) {
		return cursorPlan{Own: true, Furthest: furthest(all).Step, Complete: len(all) == now.World, Output: outputOf(all)}
	}

	all = slices.DeleteFunc(append(all, r.cursorsOfFormerRanks()...), ignored)
	if len(all) == 0 {
		return cursorPlan{}
	}
	// The latest world size has taken in the work of any before it.
	latest := slices.MaxFunc(all, func(a, b cursor) int { return cmp.Compare(a.Attempt, b.Attempt) })
	all = slices.DeleteFunc(all, func(c cursor) bool { return c.State.World != latest.State.World })
	var states []iterstate.State
	for _, c := range all {
		states = append(states, c.State)
	}
	merged, err := iterstate.Merge(states...)
	if err != nil {
		return cursorPlan{Done: new(rundir.DoneBetween(r.saved.data, states)), Output: outputOf(all)}
	}
	lead := furthest(all)
	lead.State = merged
	return cursorPlan{Merged: &lead, Furthest: lead.Step, Complete: true, Output: outputOf(all)}
}

func furthest(all []cursor) cursor {
	return slices.MaxFunc(all, func(a, b cursor) int { return cmp.Compare(a.Step, b.Step) })
}

func outputOf(all []cursor) map[int]rundir.Extent {
	extents := make(map[int]rundir.Extent)
	for _, c := range all {
		extents[c.State.Rank] = c.Output
	}
	return extents
}

// cursorsOfFormerRanks reads the journals of the ranks that a larger world size had.
// They are there if the ranks share their folder.
func (r *resumer) cursorsOfFormerRanks() (found []cursor) {
	if !r.folder.onOS() {
		return nil
	}
	for _, rank := range rundir.JournalRanks(r.folder.dir) {
		if rank < r.World {
			continue
		}
		view, err := journal.Inspect(rundir.JournalDir(r.folder.dir, rank))
		if err != nil {
			continue
		}
		mark, state, err := view.Last()
		if errors.Join(err, view.Close()) == nil {
			found = append(found, cursorOf(mark, state))
		}
	}
	return found
}

// keepDone has the loader leave out the samples past the checkpoint that are done, and
// returns the record of the output that holds their results.
func (r *resumer) keepDone(ctx context.Context, attempt int, plan cursorPlan) (rundir.Output, error) {
	done, output := *r.saved.done, *r.saved.output
	ahead := r.data.AheadOf(r.base)
	if ahead != nil {
		done, output = ahead.Finished, ahead.Output
	}
	if r.data.replaced != nil && r.data.Accept.FromStart && (ahead == nil || ahead.Attempt <= r.data.acceptedUpTo()) {
		done = nil // They are samples of other data.
	}
	output = output.With(plan.Output)
	if plan.Done != nil {
		done = append(done, *plan.Done)
		ahead = rundir.KeepAhead(r.base, attempt, done, output)
	}
	r.input.omit(done)
	if plan.usesCursors() {
		return output, nil
	}
	return output, r.dropCursors(ctx, attempt, r.base.Step, ahead)
}

// dropCursors records that all ranks go on from the checkpoint of a step, and keep the
// work ahead of it, if there is any. With such work or with an output, the cursors of
// earlier attempts can never count again, and later cursors not without that checkpoint
// or a newer one: the output files would not fit them.
func (r *resumer) dropCursors(ctx context.Context, attempt int, step int64, ahead *rundir.Ahead) error {
	if r.output.File == nil && ahead == nil {
		return nil
	}
	r.data.CursorsFrom, r.data.CursorsAfter, r.data.Ahead = attempt, step, ahead
	_, err := ranks.Share(ctx, r.peers.group, "drop", nil, func() (struct{}, error) {
		return struct{}{}, rundir.Write(ctx, r.folder.backend, rundir.RepairsName, r.data.Repairs)
	})
	if err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	return nil
}

// needsCheckpoint reports whether the cursors of this attempt need one to build on.
func (r *resumer) needsCheckpoint(plan cursorPlan) bool {
	switch {
	case r.fresh && plan.Furthest == 0:
		// A missing journal is then known to be lost, and the pipeline can be checked without it.
		return true
	case plan.Merged != nil && (!r.alone() || r.output.File != nil):
		// The ranks need a common base, which holds the output of the ranks that are gone.
		return true
	}
	// The steps up to the cursor could not be repeated if their data has been replaced.
	return (r.alone() || !plan.Own) && r.data.replaced != nil
}

func (r *resumer) describe(plan cursorPlan, start startingPoint, reached int64) (slog.Level, string) {
	switch {
	case len(r.input.done) > 0 && !plan.usesCursors():
		return slog.LevelInfo, "resumed with another world size or batch size: the samples that ranks had finished past this step are left out"
	case plan.Dropped:
		return slog.LevelInfo, "resumed from a checkpoint rather than the cursor"
	case r.fresh && start.repeated == 0 && start.Step == 0:
		return slog.LevelInfo, starting
	case reached == unknownStep:
		return slog.LevelWarn, "the journal is lost: resuming from the last checkpoint, and repeating any steps done since"
	case start.repeated > 0:
		return slog.LevelWarn, "the journal is damaged: resuming from the last checkpoint"
	}
	return slog.LevelInfo, start.message
}
