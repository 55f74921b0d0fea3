package inspect

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
)

// Even if no supervisor has reported a hang, a time without a heartbeat counts as one if it is
// longer than stallTime and longer than stallSteps of the attempt's steps.
const (
	stallTime  = Seconds(60)
	stallSteps = 10
)

// An Attempt is one start of the trainer, as far as the records show it.
type Attempt struct {
	Number int `json:"attempt"`
	World  int `json:"world"`
	// Outcome says in words how it ended, or that it is running.
	Outcome string `json:"outcome"`
	// The attempt was ready to train at Began. Ended is the present if it is running,
	// and its last heartbeat if nobody saw it die.
	Started   time.Time `json:"started"`
	Began     time.Time `json:"ready"`
	StepTime  time.Time `json:"step_ended,omitzero"`
	HungSince time.Time `json:"hung_since,omitzero"`
	Ended     time.Time `json:"ended"`
	// The attempt did the steps after From, up to Step. The first Kept of them still count,
	// a rollback undid the next RolledBack, and the rest were lost in a crash.
	From       int64 `json:"from_step"`
	Step       int64 `json:"to_step"`
	Kept       int64 `json:"kept_steps"`
	RolledBack int64 `json:"rolled_back_steps"`
	Repeated   int64 `json:"repeated_steps"`
	// Times includes the down time before the attempt.
	Times Times `json:"seconds"`

	records *attemptRecords
	inSave  Seconds // spent in a save that had not returned by Ended
}

// Length is how long the attempt lasted, or has so far.
func (a *Attempt) Length() Seconds { return between(a.Started, a.Ended) }

// extend notes that the attempt had done a step by some time.
func (a *Attempt) extend(step int64, by time.Time) {
	if step > a.Step && !by.Before(a.Started) {
		a.Step, a.StepTime = step, by
	}
	a.Ended = latest(a.Ended, by)
}

// meanStep is the mean length of the attempt's steps, with saves and waits included.
func (a *Attempt) meanStep() Seconds {
	return between(a.Began, a.StepTime) / Seconds(max(a.Step-a.From, 1))
}

// A history is all that a status and its timeline are worked out from.
type history struct {
	*Snapshot
	cursor journal.Mark    // of the lowest rank
	saves  map[int]Summary // the newest checkpoint of each attempt
	// running is the number of the attempt that is running, or 0.
	running int
	now     time.Time
}

// timeline returns the attempts that trained, and where their time went.
func (h *history) timeline() (attempts []Attempt, total Times) {
	found := make(map[int]rundir.LastStep)
	for _, recs := range h.attempts {
		if p := recs.progress; p != nil {
			found[p.Found.Attempt] = p.Found
		}
	}
	attempts = []Attempt{}
	for _, recs := range h.attempts {
		if recs.Trains() {
			attempts = append(attempts, h.outline(recs, found[recs.Number]))
		}
	}
	h.classifySteps(attempts)
	for i := range attempts {
		a := &attempts[i]
		// A job that was believed dead may have run on beside its successor.
		if i+1 < len(attempts) && a.Ended.After(attempts[i+1].Started) {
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

// outline finds an attempt's times and steps. Several records may name the same step, so those
// that know best when it ended come first. found is the cursor that the next attempt found.
func (h *history) outline(recs *attemptRecords, found rundir.LastStep) Attempt {
	p, start, end := recs.progress, recs.start, recs.end
	a := Attempt{Number: recs.Number, World: recs.World, Outcome: recs.outcome(), Started: recs.Started, From: recs.Base().Step, records: recs}
	a.Began, a.Ended, a.Step = a.Started, a.Started, a.From
	if start != nil && start.Started.Before(a.Started) {
		a.Started = start.Started
	}
	if p != nil {
		a.Began, a.From, a.Step = latest(a.Began, p.Began), p.From, p.From
		a.extend(p.Step, p.StepTime)
		a.Ended = latest(a.Ended, p.Time)
	}
	var cursor journal.Mark
	if h.cursor.Attempt == a.Number {
		cursor = h.cursor
		a.extend(cursor.Step, cursor.Time)
	} else if h.cursor.Beat.After(recs.Started) && recs == h.newestAttempt() {
		cursor = h.cursor // The attempt has had a heartbeat, but no step yet.
	}
	a.extend(found.Step, found.StepTime)
	if start != nil {
		a.extend(start.Step, start.StepTime)
	}
	a.extend(h.saves[a.Number].Step, h.saves[a.Number].Created)
	if end != nil {
		a.extend(end.Step, end.Time)
	}

	switch {
	case a.Number == h.running:
		a.Outcome, a.Ended = "running", latest(a.Ended, h.now)
	case recs.endedCleanly():
		a.Ended = end.Time
	case start != nil && start.Cause != rundir.LostNode: // A loss is noticed long after the job has stopped.
		a.Ended = latest(a.Ended, cursor.Beat, start.Ended)
	default:
		a.Ended = latest(a.Ended, cursor.Beat)
	}
	if p == nil && a.Step == a.From {
		a.Began = a.Ended
	}
	quiet := latest(a.Began, a.StepTime, cursor.Beat)
	stalled := a.Step > a.From && !cursor.Busy && between(quiet, a.Ended) > max(stallTime, stallSteps*a.meanStep())
	if !recs.endedCleanly() && (stalled || start != nil && start.Cause == rundir.Hung) {
		a.HungSince = quiet
	} else if cursor.Busy && end == nil {
		a.inSave = between(cursor.Beat, a.Ended)
	}
	return a
}

// outcome prefers the job's own record to its supervisor's, unless the supervisor knows more.
func (a *attemptRecords) outcome() string {
	switch end, start := a.end, a.start; {
	case end != nil && a.preempted():
		return "preempted and saved"
	case a.endedCleanly() && a.commandFailed():
		return fmt.Sprintf("%s, but then its command failed: %s", end.Outcome, startOutcome(start))
	case a.endedCleanly():
		return string(end.Outcome)
	case end != nil && end.Error != "":
		return "failed: " + end.Error
	case start != nil && start.Cause != "":
		return startOutcome(start)
	case end != nil:
		return string(end.Outcome)
	}
	return "killed"
}

func startOutcome(start *rundir.Start) (text string) {
	switch {
	case start.Cause == "":
		text = "killed"
	case start.Cause == rundir.Hung && start.Rank == rundir.UnknownRank:
		return "hung, on a rank that cannot be told"
	case start.Cause == rundir.Hung:
		text = "hung"
	case start.Cause == rundir.LostNode:
		return "lost the node " + start.Host
	case start.Preempted():
		text = "preempted"
	case start.Signal != "":
		text = "killed by " + start.Signal
	default:
		text = fmt.Sprint("exited with code ", start.Code)
	}
	if start.Unsaved {
		text = "preempted, and not saved: " + text
	}
	if start.Rank != 0 || start.Host != "" {
		text += fmt.Sprint(" on rank ", start.Rank)
	}
	if start.Host != "" {
		text += " (" + start.Host + ")"
	}
	if start.Refusal != "" {
		text += ": " + start.Refusal
	}
	return text
}
