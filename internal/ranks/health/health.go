// Package health says what each rank of a job is doing, and which rank holds up the others.
//
// A rank's [Tracker] makes the reports. They go to the rank's supervisor through a
// socket, which works on a full disk too, and into the store for cairn status.
package health

import (
	"os"
	"sync"
	"time"
)

// An Activity is what a rank's trainer is doing.
type Activity string

// The activities.
const (
	Starting Activity = "starting"
	Left     Activity = "left" // its loop, before the attempt's end
	Saving   Activity = "saving"
	Between  Activity = "between" // two steps, in the program's own code
	Loading  Activity = "loading"
	Stepping Activity = "stepping"
	Agreeing Activity = "agreeing"
	Ended    Activity = "ended" // it has no step left to do
)

// order lists the activities as they follow each other after a step.
var order = []Activity{Starting, Left, Saving, Between, Loading, Stepping, Agreeing, Ended}

var inWords = map[Activity]string{
	Starting: "starting", Left: "out of its loop", Saving: "saving", Between: "between steps", Loading: "waiting for a batch",
	Stepping: "in a step", Agreeing: "waiting for the other ranks", Ended: "past its last step",
}

// Words completes "the rank is".
func (a Activity) Words() string { return inWords[a] }

// A Report is the state of a rank at a moment. Its times are by the rank's own clock.
type Report struct {
	Rank  int    `json:"rank"`
	World int    `json:"world"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	// Attempt is 0 until the attempt is recorded.
	Attempt int `json:"attempt"`
	// Step is the last step done, and Stepped is set if this attempt did it.
	Step     int64    `json:"step"`
	Stepped  bool     `json:"stepped,omitempty"`
	Activity Activity `json:"activity"`
	// Heartbeat is when the trainer last changed its activity, or called Heartbeat. Time is
	// when the report was made, which goes on while the trainer hangs.
	Heartbeat time.Time `json:"heartbeat"`
	Time      time.Time `json:"time"`
	// StepSeconds is how long the latest steps took, without saves and votes. DataSeconds
	// is the part of that in which the trainer waited for batches.
	StepSeconds float64 `json:"step_seconds"`
	DataSeconds float64 `json:"data_seconds"`

	Closed        bool `json:"closed,omitempty"`
	JournalFailed bool `json:"journal_failed,omitempty"`
	StoreFailing  bool `json:"store_failing,omitempty"`
	// Refusal is an error that the same command would get again.
	Refusal string `json:"refusal,omitempty"`
}

// Over reports whether the rank will take no further step.
func (r Report) Over() bool { return r.Closed || r.Activity == Ended || r.Activity == Left }

// A Tracker follows one rank. It is safe for concurrent use.
type Tracker struct {
	mu      sync.Mutex
	report  Report
	entered time.Time // the present activity
	// These are spent on the current step so far.
	work, data time.Duration
}

// NewTracker returns the tracker of a rank that is starting.
func NewTracker(rank, world, pid int) *Tracker {
	host, _ := os.Hostname()
	now := time.Now()
	return &Tracker{entered: now, report: Report{Rank: rank, World: world, Host: host, PID: pid, Activity: Starting, Heartbeat: now}}
}

// Enter notes a new activity, and returns the one before.
func (t *Tracker) Enter(a Activity) (before Activity) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.enter(a)
}

func (t *Tracker) enter(a Activity) (before Activity) {
	now, before := time.Now(), t.report.Activity
	switch spent := now.Sub(t.entered); before {
	case Loading:
		t.work, t.data = t.work+spent, t.data+spent
	case Between, Stepping:
		t.work += spent
	default:
	}
	t.report.Activity, t.report.Heartbeat, t.entered = a, now, now
	return before
}

// EndStep notes that a step is done.
func (t *Tracker) EndStep(step int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.enter(Between)
	r, weight := &t.report, 1.0/8
	if !r.Stepped {
		weight = 1
	}
	r.StepSeconds += weight * (t.work.Seconds() - r.StepSeconds)
	r.DataSeconds += weight * (t.data.Seconds() - r.DataSeconds)
	r.Step, r.Stepped, t.work, t.data = step, true, 0, 0
}

// Update changes the report, and counts as a heartbeat.
func (t *Tracker) Update(change func(*Report)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Heartbeat = time.Now()
	change(&t.report)
}

// Heartbeat notes that the trainer is making progress within its activity.
func (t *Tracker) Heartbeat() { t.Update(func(*Report) {}) }

// Report returns the rank's state now.
func (t *Tracker) Report() Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.report
	r.Heartbeat, r.Time = r.Heartbeat.UTC(), time.Now().UTC()
	return r
}
