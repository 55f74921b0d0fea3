package inspect

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// A Status is how a run stands. docs/cli.md says how each part is reckoned.
type Status struct {
	Time   time.Time `json:"time"`
	State  State     `json:"state"`
	Reason string    `json:"reason"`
	// Preempted is set if the State is Dead only because the job got a signal and saved.
	Preempted bool `json:"preempted,omitempty"`
	// Step is the last one done, or the one that a pending rollback goes back to.
	Step     int64     `json:"step"`
	StepTime time.Time `json:"step_ended,omitzero"`
	MaxSteps int64     `json:"max_steps,omitempty"`
	// Rate is in steps a second. Remaining is set only while the job trains to a budget.
	Rate      float64 `json:"steps_per_second,omitempty"`
	Remaining Seconds `json:"remaining_seconds,omitempty"`
	// Stalled is how long a running job has been silent, if that is like a hang.
	Stalled Seconds `json:"stalled_seconds,omitempty"`
	// ByCursor is set if the run resumes after its last step, not its last checkpoint.
	ByCursor   bool     `json:"by_cursor"`
	Checkpoint *Summary `json:"checkpoint,omitempty"`
	// Parts are those of a mix or a concatenation, as of that checkpoint.
	Parts  []iterstate.Part `json:"parts,omitempty"`
	AtRisk Work             `json:"at_risk"`
	// Outage is a fault of the store that the job is sitting out, or has ended in.
	Outage *rundir.Outage `json:"outage,omitempty"`
	// DeadRanks are those that a running job has lost.
	DeadRanks []int `json:"dead_ranks,omitempty"`
	// Replay is that of the last attempt which has compared any repeated steps.
	Replay *rundir.Replay `json:"replay,omitempty"`
	// Goodput is the fraction of Times that went to Training.
	Goodput  float64   `json:"goodput"`
	Times    Times     `json:"seconds"`
	Orders   []Order   `json:"orders"`
	Cursors  []Cursor  `json:"cursors,omitempty"`
	Attempts []Attempt `json:"attempts"`
	// Warnings tell of damage that was met. Only Verify looks for it.
	Warnings []string `json:"warnings,omitempty"`

	newest    int  // the number of the newest attempt record
	world     int  // of that attempt
	storeless bool // the store could not be read
}

// Work is some steps, and the time that they took.
type Work struct {
	Steps int64   `json:"steps"`
	Time  Seconds `json:"seconds"`
}

// A Cursor is that of a rank whose journal is in the run's folder.
type Cursor struct {
	Rank int `json:"rank"`
	journal.Mark
}

func (r *Run) status(ctx context.Context) (*Status, error) {
	// With a look at the locks on either side of the records, a job that ends or
	// starts meanwhile is not taken for dead.
	var held locks
	if err := held.probe(r); err != nil {
		return nil, err
	}
	survey, err := catalog.Scan(ctx, r.store)
	if err != nil {
		return nil, err
	}
	e := &evidence{head: survey.Head()}
	if e.records, err = r.readRecords(ctx); err != nil {
		return nil, err
	}
	if err := e.tolerate(survey.Loss(r.store)); err != nil {
		return nil, err
	}
	s := &Status{ByCursor: e.byCursor(), newest: survey.LastAttempt}
	if s.Checkpoint, err = r.readSaves(ctx, survey, e); err != nil {
		return nil, err
	}
	if s.Checkpoint != nil {
		s.Parts = r.partsAt(ctx, e.head)
	}
	if s.Cursors = r.readCursors(e.records); len(s.Cursors) > 0 {
		e.cursor = s.Cursors[0].Mark
	}
	if err := held.probe(r); err != nil {
		return nil, err
	}
	e.now = time.Now().UTC()
	s.reckon(e, held)
	if o := r.localOutage(ctx); o != nil && o.Attempt == e.running {
		s.Outage = o
	}
	return s, nil
}

// readSaves reads the checkpoints that tell of steps which no record does, and
// returns the newest of the lineage.
func (r *Run) readSaves(ctx context.Context, survey *catalog.Survey, e *evidence) (head *Summary, err error) {
	newest := make(map[int]catalog.ID)
	for _, id := range survey.Committed {
		newest[id.Attempt] = id
	}
	for _, a := range e.attempts {
		if a.end != nil {
			delete(newest, a.Number)
		}
	}
	ids := slices.Collect(maps.Values(newest))
	if len(survey.Lineage) > 0 && !slices.Contains(ids, e.head) {
		ids = append(ids, e.head)
	}
	saves, err := readEach(ctx, ids, r.listed)
	if err != nil {
		return nil, err
	}
	e.saves = make(map[int]Summary)
	for i, save := range saves {
		if save.Step >= e.saves[save.Attempt].Step {
			e.saves[save.Attempt] = save.Summary
		}
		if ids[i] == e.head {
			head = &save.Summary
		}
		if save.Damage != "" {
			e.warnings = append(e.warnings, save.Damage)
		}
	}
	return head, nil
}

func (r *Run) readCursors(recs *records) (cursors []Cursor) {
	if r.local == nil {
		return nil
	}
	for _, rank := range rundir.JournalRanks(r.path) {
		if n := len(recs.attempts); n > 0 && rank >= recs.attempts[n-1].World {
			break // It is left from a larger world.
		}
		mark, err := journal.ReadCursor(rundir.JournalDir(r.path, rank))
		if err == nil {
			cursors = append(cursors, Cursor{rank, mark})
		} else if !errors.Is(err, fs.ErrNotExist) {
			recs.warnings = append(recs.warnings, err.Error())
		}
	}
	return cursors
}

// reckon fills in all that follows from the evidence.
func (s *Status) reckon(e *evidence, held locks) {
	e.pairLaunches(held.supervisor != nil)
	e.running = e.runningAttempt(held)
	s.Time, s.Orders, s.Warnings, s.Step = e.now, e.listOrders(), e.warnings, e.head.Step
	s.Attempts, s.Times = e.timeline()
	s.State, s.Reason = e.state(held, s.Attempts)
	s.Preempted = s.State == Dead && e.preempted(s.Attempts)
	if s.State == Unknown {
		s.Attempts, s.Times = []Attempt{}, Times{}
	}
	if total := s.Times.Total(); total > 0 {
		s.Goodput = float64(s.Times.Training / total)
	}
	for _, a := range s.Attempts {
		if p := a.records.progress; p != nil {
			s.MaxSteps, s.Replay = p.MaxSteps, cmp.Or(p.Replay, s.Replay)
		}
	}
	if len(s.Attempts) == 0 || e.attempts[len(e.attempts)-1].isRollback() {
		return
	}

	last := s.Attempts[len(s.Attempts)-1]
	s.Step, s.StepTime = last.Step, last.StepTime
	if p := last.records.progress; p != nil && p.Rate > 0 {
		s.Rate = p.Rate
	} else if pace := last.pace(); pace > 0 {
		s.Rate = 1 / float64(pace)
	}
	if !s.ByCursor || e.cursorsDropped() {
		s.AtRisk.Steps = max(s.Step-e.head.Step, 0)
		s.AtRisk.Time = Seconds(s.AtRisk.Steps) * last.pace()
	} else if last.records.progress == nil {
		for _, a := range s.Attempts { // It has not said yet where it goes on.
			if a.Kept > 0 {
				s.Step = a.From + a.Kept
			}
		}
	}
	if e.running != 0 {
		s.world, s.DeadRanks = last.records.World, held.lost(last.records.Attempt, s.Cursors)
		if p := last.records.progress; p != nil {
			s.Outage, s.DeadRanks = p.Outage, slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.DeadRanks, p.Silent))))
		}
	}
	switch {
	case e.running == 0, len(s.DeadRanks) > 0:
	case !last.HungSince.IsZero():
		s.Stalled = between(last.HungSince, e.now)
	case s.Rate > 0 && s.MaxSteps > s.Step:
		s.Remaining = Seconds(float64(s.MaxSteps-s.Step) / s.Rate)
	}
}
