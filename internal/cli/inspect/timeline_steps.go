package inspect

import (
	"cmp"
	"math"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/iterstate"
)

// classifySteps divides each attempt's steps into kept, rolled-back and repeated ones.
func (h *history) classifySteps(attempts []Attempt) {
	// A later attempt's base may be the only trace of the last steps before a kill.
	for _, recs := range h.attempts {
		for _, id := range []catalog.ID{recs.Base(), recs.rolledBackFrom()} {
			if i, found := slices.BinarySearchFunc(attempts, id.Attempt, func(a Attempt, n int) int { return cmp.Compare(a.Number, n) }); found {
				attempts[i].extend(id.Step, attempts[i].Ended)
			}
		}
	}
	// By attempt, the last step that still counts, and the last that counted before a rollback.
	kept, undone := make(map[int]int64), make(map[int]int64)
	if h.ByCursor {
		h.followCursors(attempts, kept, undone)
	} else {
		h.followBases(h.Base(), kept)
		if h.running != 0 {
			h.followBases(iterstate.StepID{Step: math.MaxInt64, Attempt: h.running}, kept)
		}
		for _, recs := range h.attempts {
			h.followBases(recs.rolledBackFrom().StepID(), undone)
		}
	}
	for i := range attempts {
		a := &attempts[i]
		upTo := func(step int64) int64 { return min(max(step, a.From), a.Step) - a.From }
		a.Kept = upTo(kept[a.Number])
		a.RolledBack = max(upTo(undone[a.Number])-a.Kept, 0)
		a.Repeated = a.Step - a.From - a.Kept - a.RolledBack
	}
}

// followBases walks back from a step through the attempts that led to it. For each attempt,
// it raises last to the last step on that way.
func (h *history) followBases(at iterstate.StepID, last map[int]int64) {
	for at.Attempt > 0 {
		last[at.Attempt] = max(last[at.Attempt], at.Step)
		i, found := slices.BinarySearchFunc(h.attempts, at.Attempt, func(a *attemptRecords, n int) int { return cmp.Compare(a.Number, n) })
		if found {
			at = h.attempts[i].Predecessor(at.Step)
		} else {
			at.Attempt--
		}
	}
}

// followCursors is for a run in which each attempt resumes from the attempt before. An
// attempt's steps count up to the lowest step at which a later attempt began.
func (h *history) followCursors(attempts []Attempt, kept, undone map[int]int64) {
	limit, rolledBack, i := int64(math.MaxInt64), false, len(attempts)
	next := limit // the step at which the next attempt began
	if h.cursorsDropped() {
		limit = h.Head.Step
	}
	for _, recs := range slices.Backward(h.attempts) {
		if !recs.Trains() {
			rolledBack = true
			continue
		}
		i--
		a := &attempts[i]
		if next != math.MaxInt64 && !rolledBack && recs.progress != nil {
			a.extend(next, a.Ended)
		}
		kept[a.Number] = limit
		if rolledBack {
			undone[a.Number] = math.MaxInt64
		}
		if recs.progress != nil {
			limit, next, rolledBack = min(limit, a.From), a.From, rolledBack && limit < a.From
		}
	}
}
