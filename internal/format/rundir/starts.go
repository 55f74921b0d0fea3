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

// NodeDir is the folder of a node's logs. Node 0 has the records beside them.
func NodeDir(node int) string {
	if node == 0 {
		return StartsDir
	}
	return fmt.Sprintf("%s/node-%d", StartsDir, node)
}

// LogName is the name of the file that holds a start's output on a node.
func LogName(node, number int) string { return fmt.Sprintf("%s/%06d.log", NodeDir(node), number) }

// StacksName is the name of the file that holds what a rank printed once it was found hung.
func StacksName(node, number, rank int) string {
	return fmt.Sprintf("%s/%06d.rank-%d.stacks", NodeDir(node), number, rank)
}

// NodeCommandName is the name of a node's Command. Nodes may differ in theirs, and need not share a folder.
func NodeCommandName(node int) string {
	if node == 0 {
		return CommandName
	}
	return NodeDir(node) + "/" + CommandName
}

// NodeLock is the name of the lock of a node's supervisor.
func NodeLock(node int) string {
	if node == 0 {
		return SupervisorLock
	}
	return fmt.Sprintf("supervisor.%d.lock", node)
}

// NodesDir holds the messages between the supervisors of several nodes.
const NodesDir = "nodes"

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
	LostNode   Cause = "lost_node"
)

// A Start is the supervisor's record of running the command once, on all ranks.
type Start struct {
	Number int `json:"launch"`
	// Attempt is the attempt that the command began, or 0 if it did not get that far.
	Attempt int       `json:"attempt,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Cause   Cause     `json:"cause,omitempty"`
	// Rank is the rank that ended first, with an exit Code or by a Signal such as
	// "SIGKILL". After a hang it is the first of Stuck, or UnknownRank.
	Rank   int    `json:"rank"`
	Code   int    `json:"code"`
	Signal string `json:"signal,omitempty"`
	// Stuck lists the ranks that held up the others in a hang. It is empty if that cannot be told.
	Stuck []int `json:"stuck_ranks,omitempty"`
	// Host is the machine of Rank, or of the lost node, in a job of several nodes.
	Host string `json:"host,omitempty"`
	// Refusal is the error for which the command was not restarted.
	Refusal string `json:"refusal,omitempty"`
	// Unsaved is set if a Preemption ended before the job had saved.
	Unsaved bool `json:"unsaved,omitempty"`
	// Step is the last step done, at StepTime. If the command did no step, it is the
	// step to resume after. StepTime is zero then, and also if the journal had failed.
	Step     int64     `json:"step"`
	StepTime time.Time `json:"step_time,omitzero"`
	// Pauses are those of the run so far, from which later starts take their limits for a hang.
	Pauses Pauses `json:"longest_pauses,omitzero"`
}

// UnknownRank is the Rank of a start for whose end no rank can be named.
const UnknownRank = -1

// Pauses are the longest times without a heartbeat that a job has come out of.
type Pauses struct {
	Step time.Duration `json:"step_ns"`
	// Busy is for start-up and saves.
	Busy time.Duration `json:"busy_ns"`
}

// Succeeded reports whether the command has exited with code 0 on all ranks.
func (s *Start) Succeeded() bool { return s.Cause == Exited && s.Code == 0 }

// Preempted reports whether the command got a signal and saved.
func (s *Start) Preempted() bool { return s.Cause == Preemption && !s.Unsaved }
