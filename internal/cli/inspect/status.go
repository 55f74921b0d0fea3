package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// A Status is what `cairn status` shows. The command's help explains the JSON keys.
type Status struct {
	Time   time.Time `json:"time"`
	State  State     `json:"state"`
	Reason string    `json:"reason"`
	// Preempted is set if the State is Dead only because the job got a signal and saved.
	Preempted bool `json:"preempted,omitempty"`
	// Step is the last step done, or the step that a pending rollback goes back to.
	Step     int64     `json:"step"`
	StepTime time.Time `json:"step_ended,omitzero"`
	MaxSteps int64     `json:"max_steps,omitempty"`
	// Rate is in steps a second. Remaining is set only while the job trains to a budget.
	Rate      float64 `json:"steps_per_second,omitempty"`
	Remaining Seconds `json:"remaining_seconds,omitempty"`
	// Stalled is how long a running job has had no heartbeat, if that is long enough to look like a hang.
	Stalled Seconds `json:"stalled_seconds,omitempty"`
	// ByCursor is set if the run resumes after its last step, not its last checkpoint.
	ByCursor   bool     `json:"by_cursor"`
	Checkpoint *Summary `json:"checkpoint,omitempty"`
	// Parts says how far each part of a mix or a concatenation is, as of that checkpoint.
	Parts  []iterstate.Part `json:"parts,omitempty"`
	AtRisk Work             `json:"at_risk"`
	// Local is the newest checkpoint if that is only in the local tier. AtRisk then counts from
	// there, and AtRiskWithMachine from Checkpoint.
	Local             *rundir.LocalCheckpoint `json:"local_checkpoint,omitempty"`
	AtRiskWithMachine Work                    `json:"at_risk_with_machine,omitzero"`
	// Outage is a fault of the store that the job is waiting out, or during which it ended.
	Outage *rundir.Outage `json:"outage,omitempty"`
	// DeadRanks are the ranks that a running job has lost.
	DeadRanks []int `json:"dead_ranks,omitempty"`
	// Ranks describes each rank of a running job that has several.
	Ranks     []Rank            `json:"ranks,omitempty"`
	Straggler *health.Straggler `json:"straggler,omitempty"`
	// Replay comes from the last attempt that compared any repeated steps.
	Replay *rundir.Replay `json:"replay,omitempty"`
	// Goodput is the fraction of Times that went to Training.
	Goodput  float64   `json:"goodput"`
	Times    Times     `json:"seconds"`
	Repairs  []Repair  `json:"orders"`
	Cursors  []Cursor  `json:"cursors,omitempty"`
	Attempts []Attempt `json:"attempts"`
	// Metrics holds the newest value of each metric.
	Metrics map[string]Value `json:"metrics,omitempty"`
	// Parent is set if the run is a fork.
	Parent *catalog.Parent `json:"parent,omitempty"`
	// Config and Build are those of the last attempt that has recorded them.
	Config  settings.Values `json:"config,omitempty"`
	Build   settings.Values `json:"build,omitempty"`
	Changes []ConfigChange  `json:"config_changes,omitempty"`
	// Warnings name the damage that was met in passing. Only Verify looks for damage.
	Warnings []string `json:"warnings,omitempty"`

	newest    int  // the number of the newest attempt record
	world     int  // the world size of that attempt
	storeless bool // the store could not be read
}

// CurrentRate is the Rate of a job that is making steps, and otherwise 0.
func (s *Status) CurrentRate() float64 {
	if a := last(s.Attempts); s.State != Alive || s.Stalled > 0 || len(s.DeadRanks) > 0 || a.Ended.Before(s.Time) {
		return 0
	}
	return s.Rate
}

// Work is some steps, and the time that they took.
type Work struct {
	Steps int64   `json:"steps"`
	Time  Seconds `json:"seconds"`
}

// A Cursor is the cursor of a rank whose journal is in the run's folder.
type Cursor struct {
	Rank int `json:"rank"`
	journal.Mark
}

func (r *Run) status(ctx context.Context) (*Status, error) {
	// The locks are probed before and after the records are read, so that a job that
	// ends or starts in between is not taken for dead.
	var held locks
	if err := held.probe(r); err != nil {
		return nil, err
	}
	snapshot, err := r.snapshot(ctx, everyRecord)
	if err != nil {
		return nil, err
	}
	h := &history{Snapshot: snapshot}
	if err := h.tolerate(h.listing.Loss(r.store)); err != nil {
		return nil, err
	}
	s := &Status{ByCursor: h.ByCursor, newest: h.listing.LastAttempt}
	if s.Checkpoint, err = r.readSaves(ctx, h); err != nil {
		return nil, err
	}
	if s.Checkpoint != nil {
		s.Parts = r.partsAt(ctx, h.Head)
	}
	s.Cursors = h.currentCursors()
	if len(s.Cursors) > 0 {
		h.cursor = s.Cursors[0].Mark
	}
	if err := held.probe(r); err != nil {
		return nil, err
	}
	h.now = time.Now().UTC()
	h.pairStarts(held.supervisor != nil)
	h.running = h.runningAttempt(held)
	s.summarize(h, held)
	if err := r.readNewestValues(ctx, s, h); err != nil {
		s.Warnings = append(s.Warnings, "the newest metrics cannot be read: "+err.Error())
	}
	if s.world > 1 {
		s.setRanks(ranks.ReadHealth(ctx, r.store), h.running)
	}
	if o := r.localOutage(ctx); o != nil && o.Attempt == h.running {
		s.Outage = o
	}
	return s, nil
}

// readSaves fills h.saves, and returns the newest checkpoint that counts. For an attempt
// that did not record its end, a checkpoint may be the only trace of its last steps.
func (r *Run) readSaves(ctx context.Context, h *history) (head *Summary, err error) {
	newest := make(map[int]catalog.ID)
	for _, id := range h.listing.Committed {
		newest[id.Attempt] = id
	}
	for _, a := range h.attempts {
		if a.end != nil {
			delete(newest, a.Number)
		}
	}
	ids := slices.Collect(maps.Values(newest))
	if len(h.listing.Lineage) > 0 && !slices.Contains(ids, h.Head) {
		ids = append(ids, h.Head)
	}
	saves, err := readEach(ctx, ids, r.listed)
	if err != nil {
		return nil, err
	}
	h.saves = make(map[int]Summary)
	for i, save := range saves {
		if save.Step >= h.saves[save.Attempt].Step {
			h.saves[save.Attempt] = save.Summary
		}
		if ids[i] == h.Head {
			head = &save.Summary
		}
		if save.Damage != "" {
			h.warnings = append(h.warnings, save.Damage)
		}
	}
	return head, nil
}

// currentCursors returns the cursors by rank, and warns of those that are unreadable. It
// leaves out what is left from a larger world size.
func (h *history) currentCursors() (cursors []Cursor) {
	a := h.newestAttempt()
	current := func(rank int) bool { return a == nil || rank < a.World }
	for _, rank := range slices.Sorted(maps.Keys(h.Cursors)) {
		if current(rank) {
			cursors = append(cursors, Cursor{rank, h.Cursors[rank]})
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(h.cursorFaults)) {
		if current(rank) {
			h.warnings = append(h.warnings, h.cursorFaults[rank].Error())
		}
	}
	return cursors
}

// summarize fills in all that follows from the history.
func (s *Status) summarize(h *history, held locks) {
	s.Time, s.Repairs, s.Warnings, s.Step = h.now, h.listRepairs(), h.warnings, h.Base().Step
	s.Attempts, s.Times = h.timeline()
	s.setConfig(h)
	a := last(s.Attempts)
	s.State, s.Reason = h.state(held, a)
	s.Preempted = s.State == Dead && h.preempted(a)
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
	if len(s.Attempts) > 0 && !h.newestAttempt().isRollback() {
		s.setProgress(h, a)
		if h.running != 0 {
			s.setHealth(h, a, held)
		}
	}
}

// setProgress sets the step, the rate and the work at risk from the last attempt.
func (s *Status) setProgress(h *history, a Attempt) {
	s.Step, s.StepTime = a.Step, a.StepTime
	if p := a.records.progress; p != nil && p.Rate > 0 && h.running != 0 {
		s.Rate = p.Rate
	} else if each := a.meanStep(); each > 0 {
		s.Rate = 1 / float64(each)
	}
	if !s.ByCursor || h.cursorsDropped() {
		since := func(step int64) Work {
			steps := max(s.Step-step, 0)
			return Work{steps, Seconds(steps) * a.meanStep()}
		}
		s.AtRisk = since(h.Base().Step)
		if len(h.Local) > 0 {
			s.Local, s.AtRiskWithMachine = new(last(h.Local)), since(h.Head.Step)
		}
	} else if a.records.progress == nil { // The attempt has not recorded yet where it resumes.
		for _, earlier := range s.Attempts {
			if earlier.Kept > 0 {
				s.Step = earlier.From + earlier.Kept
			}
		}
	}
}

// setHealth sets what is wrong with a running attempt, or else how long it has to go.
func (s *Status) setHealth(h *history, a Attempt, held locks) {
	s.world, s.DeadRanks = a.World, held.deadRanks(a.records.Attempt, s.Cursors)
	if p := a.records.progress; p != nil {
		s.Outage = p.Outage
		s.DeadRanks = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.DeadRanks, p.Silent))))
	}
	switch {
	case len(s.DeadRanks) > 0:
	case !a.HungSince.IsZero():
		s.Stalled = between(a.HungSince, h.now)
	case s.Rate > 0 && s.MaxSteps > s.Step:
		s.Remaining = Seconds(float64(s.MaxSteps-s.Step) / s.Rate)
	}
}
