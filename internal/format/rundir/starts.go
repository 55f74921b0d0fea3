package rundir

import (
	"context"
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/storage"
)

// StartsDir holds, in the run's own folder, a record and a log of each time
// that a supervisor has started the command.
const StartsDir = "launches"

// StartName is the name of a start's record. Starts are numbered from 1.
func StartName(number int) string { return fmt.Sprintf("%s/%06d.json", StartsDir, number) }

// LogName is the name of the file that holds a start's output.
func LogName(number int) string { return fmt.Sprintf("%s/%06d.log", StartsDir, number) }

// Starts returns, in order, the numbers of the starts that left a record or a log.
func Starts(ctx context.Context, b storage.Backend) ([]int, error) {
	return catalog.Numbers(ctx, b, StartsDir)
}

// A Cause is why the command ended, as its supervisor saw it.
type Cause string

// The causes. A start has none while it runs, or if its supervisor was killed.
const (
	Exited     Cause = "exit"
	Signalled  Cause = "signal"
	Hung       Cause = "hang"
	Preemption Cause = "preemption"
)

// A Start is the supervisor's record of running the command once, on all local ranks.
type Start struct {
	Number int `json:"launch"`
	// Attempt is the attempt that the command began, or 0 if it did not get that far.
	Attempt int       `json:"attempt,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Cause   Cause     `json:"cause,omitempty"`
	// Rank is the rank that ended first, with an exit Code or by a Signal such as
	// "SIGKILL". After a hang it is the rank that was furthest behind.
	Rank   int    `json:"rank"`
	Code   int    `json:"code"`
	Signal string `json:"signal,omitempty"`
	// Unsaved is set if a Preemption ended before the job had saved.
	Unsaved bool `json:"unsaved,omitempty"`
	// Step is the last step done, at StepTime. If the command did no step, it is the
	// step to resume after. StepTime is zero then, and also if the journal had failed.
	Step     int64     `json:"step"`
	StepTime time.Time `json:"step_time,omitzero"`
}

// Succeeded reports whether the command has exited with code 0 on all ranks.
func (s *Start) Succeeded() bool { return s.Cause == Exited && s.Code == 0 }

// Preempted reports whether the command got a signal and saved.
func (s *Start) Preempted() bool { return s.Cause == Preemption && !s.Unsaved }
