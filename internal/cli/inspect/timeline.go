package inspect

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
)

// A silence counts as a hang, without a supervisor's word for it, if it is longer
// than stallTime and than stallSteps of the attempt's steps.
const (
	stallTime  = Seconds(60)
	stallSteps = 10
)

// An Attempt is one launch of the job, as far as the records tell of it.
type Attempt struct {
	Number int `json:"attempt"`
	World  int `json:"world"`
	// Outcome says in words how it ended, or that it is running.
	Outcome string `json:"outcome"`
	// It was ready to train at Began. Ended is the present for one that is running,
	// and the last sign of life for one that nobody saw die.
	Started   time.Time `json:"started"`
	Began     time.Time `json:"ready"`
	StepTime  time.Time `json:"step_ended,omitzero"`
	HungSince time.Time `json:"hung_since,omitzero"`
	Ended     time.Time `json:"ended"`
	// It did the steps after From, up to Step. The first Kept of them still count,
	// a rollback left the next RolledBack, and the rest were lost in a crash.
	From       int64 `json:"from_step"`
	Step       int64 `json:"to_step"`
	Kept       int64 `json:"kept_steps"`
	RolledBack int64 `json:"rolled_back_steps"`
	Repeated   int64 `json:"repeated_steps"`
	// Times includes the down time before it.
	Times Times `json:"seconds"`

	records *attemptRecords
	inSave  Seconds // of a save that had not returned by Ended
}

// Length is how long the attempt lasted, or has so far.
func (a *Attempt) Length() Seconds { return between(a.Started, a.Ended) }

// reach notes that a step had ended by some time.
func (a *Attempt) reach(step int64, by time.Time) {
	if step > a.Step && !by.Before(a.Started) {
		a.Step, a.StepTime = step, by
	}
	a.Ended = latest(a.Ended, by)
}

// pace is the mean length of the attempt's steps, all included.
func (a *Attempt) pace() Seconds {
	return between(a.Began, a.StepTime) / Seconds(max(a.Step-a.From, 1))
}

// evidence is all that a timeline is made from.
type evidence struct {
	*records
	head   catalog.ID
	cursor journal.Mark
	saves  map[int]Summary // the newest checkpoint of each attempt
	// running is the number of the attempt that is, or 0.
	running int
	now     time.Time
}

// timeline returns the launches, and where their time went.
func (e *evidence) timeline() (attempts []Attempt, total Times) {
	found := make(map[int]rundir.Reach)
	for _, recs := range e.attempts {
		if p := recs.progress; p != nil {
			found[p.Found.Attempt] = p.Found
		}
	}
	attempts = []Attempt{}
	for _, recs := range e.attempts {
		if !recs.isRollback() {
			attempts = append(attempts, e.outline(recs, found[recs.Number]))
		}
	}
	e.judgeSteps(attempts)
	for i := range attempts {
		a := &attempts[i]
		if i+1 < len(attempts) && a.Ended.After(attempts[i+1].Started) { // as that of a zombie
			a.Ended = latest(a.Started, attempts[i+1].Started)
		}
		p, end := cmp.Or(a.records.progress, new(rundir.Progress)), cmp.Or(a.records.end, new(rundir.End))
		a.divide(Seconds(max(p.Waited, end.Waited)), Seconds(p.Saving)+a.inSave, Seconds(p.Evaluating))
		// A run that had nothing left to do was not down.
		if i > 0 && !attempts[i-1].records.complete() {
			a.Times.Down = between(attempts[i-1].Ended, a.Started)
		}
		total.add(a.Times)
	}
	return attempts, total
}

// outline finds an attempt's times and steps. Of those that tell of a step, the
// ones that know best when it ended come first. found is a later attempt's word.
func (e *evidence) outline(recs *attemptRecords, found rundir.Reach) Attempt {
	p, l, end := recs.progress, recs.launch, recs.end
	a := Attempt{Number: recs.Number, World: recs.World, Outcome: recs.outcome(), Started: recs.Started, From: recs.Base().Step, records: recs}
	a.Began, a.Ended = a.Started, a.Started
	if l != nil && l.Started.Before(a.Started) {
		a.Started = l.Started
	}
	if a.Step = a.From; p != nil {
		a.Began, a.From, a.Step = latest(a.Began, p.Began), p.From, p.From
		a.reach(p.Step, p.StepTime)
		a.Ended = latest(a.Ended, p.Time)
	}
	var cursor journal.Mark
	if e.cursor.Attempt == a.Number {
		cursor = e.cursor
		a.reach(cursor.Step, cursor.Time)
	} else if e.cursor.Beat.After(recs.Started) && recs == e.attempts[len(e.attempts)-1] {
		cursor = e.cursor // It has beaten before its first step.
	}
	a.reach(found.Step, found.StepTime)
	if l != nil {
		a.reach(l.Step, l.StepTime)
	}
	a.reach(e.saves[a.Number].Step, e.saves[a.Number].Created)
	if end != nil {
		a.reach(end.Step, end.Time)
	}

	switch {
	case a.Number == e.running:
		a.Outcome, a.Ended = "running", latest(a.Ended, e.now)
	case recs.settled():
		a.Ended = end.Time
	case l != nil:
		a.Ended = latest(a.Ended, cursor.Beat, l.Ended)
	default:
		a.Ended = latest(a.Ended, cursor.Beat)
	}
	if p == nil && a.Step == a.From {
		a.Began = a.Ended
	}
	quiet := latest(a.Began, a.StepTime, cursor.Beat)
	stalled := a.Step > a.From && !cursor.Busy && between(quiet, a.Ended) > max(stallTime, stallSteps*a.pace())
	if !recs.settled() && (stalled || l != nil && l.Cause == rundir.Hung) {
		a.HungSince = quiet
	} else if cursor.Busy && end == nil {
		a.inSave = between(cursor.Beat, a.Ended)
	}
	return a
}

// outcome puts the job's own word before its supervisor's, unless that says more.
func (a *attemptRecords) outcome() string {
	switch end, l := a.end, a.launch; {
	case a.settled() && end.Outcome == rundir.Preempted:
		return "preempted and saved"
	case a.settled() && a.commandFailed():
		return fmt.Sprintf("%s, but then its command failed: %s", end.Outcome, launchOutcome(l))
	case a.settled():
		return string(end.Outcome)
	case end != nil && end.Error != "":
		return "failed: " + end.Error
	case l != nil && l.Cause != "":
		return launchOutcome(l)
	case end != nil:
		return string(end.Outcome)
	}
	return "killed"
}

func launchOutcome(l *rundir.Launch) (text string) {
	switch {
	case l.Cause == "":
		text = "killed"
	case l.Cause == rundir.Hung:
		text = "hung"
	case l.Cause == rundir.Preemption && !l.Unsaved:
		text = "preempted"
	case l.Signal != "":
		text = "killed by " + l.Signal
	default:
		text = fmt.Sprint("exited with code ", l.Code)
	}
	if l.Unsaved {
		text = "preempted, and not saved: " + text
	}
	if l.Rank != 0 {
		text += fmt.Sprint(" on rank ", l.Rank)
	}
	return text
}

// judgeSteps finds which of each attempt's steps still count.
func (e *evidence) judgeSteps(attempts []Attempt) {
	// A later attempt's base may be the only trace of the last steps before a kill.
	for _, recs := range e.attempts {
		for _, id := range []catalog.ID{recs.Base(), recs.left()} {
			if i, found := slices.BinarySearchFunc(attempts, id.Attempt, func(a Attempt, n int) int { return cmp.Compare(a.Number, n) }); found {
				attempts[i].reach(id.Step, attempts[i].Ended)
			}
		}
	}
	kept, left := make(map[int]int64), make(map[int]int64)
	if e.byCursor() {
		e.followCursors(attempts, kept, left)
	} else {
		e.followBases(e.head, kept)
		if e.running != 0 {
			e.followBases(catalog.ID{Step: math.MaxInt64, Attempt: e.running}, kept)
		}
		for _, recs := range e.attempts {
			e.followBases(recs.left(), left)
		}
	}
	for i := range attempts {
		a := &attempts[i]
		upTo := func(step int64) int64 { return min(max(step, a.From), a.Step) - a.From }
		a.Kept = upTo(kept[a.Number])
		a.RolledBack = max(upTo(left[a.Number])-a.Kept, 0)
		a.Repeated = a.Step - a.From - a.Kept - a.RolledBack
	}
}

// followBases raises last, for each attempt, to its last step that went into a checkpoint.
func (e *evidence) followBases(at catalog.ID, last map[int]int64) {
	for at.Attempt > 0 {
		last[at.Attempt] = max(last[at.Attempt], at.Step)
		i, found := slices.BinarySearchFunc(e.attempts, at.Attempt, func(a *attemptRecords, n int) int { return cmp.Compare(a.Number, n) })
		if at.Attempt--; found {
			base := e.attempts[i].Base()
			at = catalog.ID{Step: min(at.Step, base.Step), Attempt: min(at.Attempt, base.Attempt)}
		}
	}
}

// followCursors is for a run in which each attempt goes on from the one before. What
// one has done counts up to the lowest step that a later one began at.
func (e *evidence) followCursors(attempts []Attempt, kept, left map[int]int64) {
	limit, rolledBack, i := int64(math.MaxInt64), false, len(attempts)
	next := limit // the step that the next launch began at
	if e.cursorsDropped() {
		limit = e.head.Step
	}
	for _, recs := range slices.Backward(e.attempts) {
		if recs.isRollback() {
			rolledBack = true
			continue
		}
		i--
		a := &attempts[i]
		if next != math.MaxInt64 && !rolledBack && recs.progress != nil {
			a.reach(next, a.Ended)
		}
		if kept[a.Number] = limit; rolledBack {
			left[a.Number] = math.MaxInt64
		}
		if recs.progress != nil {
			limit, next, rolledBack = min(limit, a.From), a.From, rolledBack && limit < a.From
		}
	}
}
