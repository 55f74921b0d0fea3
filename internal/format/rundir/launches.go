package rundir

import (
	"fmt"
	"time"
)

// LaunchesDir holds, in the run's own folder, a record and a log of each time
// that a supervisor has started the command.
const LaunchesDir = "launches"

// LaunchName is the name of a launch's record. They are numbered from 1.
func LaunchName(number int) string { return fmt.Sprintf("%s/%06d.json", LaunchesDir, number) }

// LogName is the name of the file that holds a launch's output.
func LogName(number int) string { return fmt.Sprintf("%s/%06d.log", LaunchesDir, number) }

// A Cause is why a launch ended, as its supervisor saw it.
type Cause string

// The causes. A launch has none while it runs, or if its supervisor was killed.
const (
	Exited     Cause = "exit"
	Signalled  Cause = "signal"
	Hung       Cause = "hang"
	Preemption Cause = "preemption"
)

// A Launch is one start of the command, on all local ranks.
type Launch struct {
	Number int `json:"launch"`
	// Attempt is the one that the command began, or 0 if it did not get that far.
	Attempt int       `json:"attempt,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Cause   Cause     `json:"cause,omitempty"`
	// Rank is the one that ended the launch, with that Code or by that Signal,
	// such as "SIGKILL". After a hang it is the one that was furthest behind.
	Rank   int    `json:"rank"`
	Code   int    `json:"code"`
	Signal string `json:"signal,omitempty"`
	// Unsaved is set if a Preemption ended before the job had saved.
	Unsaved bool `json:"unsaved,omitempty"`
	// Step is the last one done, at StepTime. If the launch did none, it is the
	// one to go on from. StepTime is zero then, and if the journal had failed.
	Step     int64     `json:"step"`
	StepTime time.Time `json:"step_time,omitzero"`
}

// Succeeded reports whether the command has exited with code 0 on all ranks.
func (l *Launch) Succeeded() bool { return l.Cause == Exited && l.Code == 0 }
