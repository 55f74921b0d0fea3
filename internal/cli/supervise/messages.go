package supervise

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/ranks/health"
)

// An action is what the leader wants of all nodes. A node may miss any but the latest.
type action string

// The actions.
//
//	stop → run → save ─────────→ stop → exit
//	        └──→ freeze → dump ───↗
const (
	doStop   action = "stop"   // kill what is left of the start, and be ready for the next
	doRun    action = "run"    // start the command
	doSave   action = "save"   // pass a signal on, if there is one, and wait for the save
	doFreeze action = "freeze" // stop the processes, so that none sees another die before it has printed its stacks
	doDump   action = "dump"   // have them print their stacks, and kill them
	doExit   action = "exit"
)

// An instructionID tells an instruction from all others, those that earlier jobs have left included.
type instructionID struct {
	Leader string `json:"leader"`
	Number int    `json:"number"`
}

// An instruction is the leader's message to all nodes.
type instruction struct {
	ID instructionID `json:"id"`
	Do action        `json:"do"`
	// Note is for each node's log.
	Note   string         `json:"note,omitempty"`
	Run    runDetails     `json:"run,omitzero"`
	Signal syscall.Signal `json:"signal,omitempty"`
	Exit   verdict        `json:"exit,omitzero"`
}

type runDetails struct {
	Shape shape `json:"shape"`
	Start int   `json:"start"`
	// Attempt is the last one before this start.
	Attempt    int    `json:"attempt"`
	MasterAddr string `json:"master_addr"`
	MasterPort string `json:"master_port"`
}

// A shape is what all supervisors of a job must have been told alike.
type shape struct {
	Nodes  int `json:"nodes"`
	Copies int `json:"ranks"`
}

func (s *supervisor) shape() shape { return shape{s.Place.Nodes, s.copies()} }

func shapeError(node int, own, leaders shape) error {
	return fmt.Errorf("node %d has --nodes %d --ranks %d, but node 0 has --nodes %d --ranks %d", node, own.Nodes, own.Copies, leaders.Nodes, leaders.Copies)
}

// A verdict is how the job has ended.
type verdict struct {
	// Error is empty after a success or a preemption.
	Error     string `json:"error,omitempty"`
	Preempted bool   `json:"preempted,omitempty"`
	// Finished is set if the run has nothing left to do.
	Finished bool `json:"finished,omitempty"`
	// Signalled is set if the job ends because some supervisor got a signal.
	Signalled bool `json:"signalled,omitempty"`
}

func (v verdict) err(dir string) error {
	switch {
	case v.Preempted:
		return fmt.Errorf("%w; continue with: cairn resume %s", cairn.ErrPreempted, quote(dir))
	case v.Error != "":
		return errors.New(v.Error)
	}
	return nil
}

// A report is a node's message to the leader.
type report struct {
	Host  string `json:"host"`
	Shape shape  `json:"shape"`
	// Done is the last instruction that the node has carried out.
	Done instructionID `json:"done"`
	// Signal is the last one that the supervisor itself got.
	Signal syscall.Signal `json:"signal,omitempty"`
	// Start describes the node's present or last start.
	Start startReport `json:"start"`
}

type startReport struct {
	// Run is the instruction that began the start.
	Run   instructionID `json:"run"`
	Ended bool          `json:"ended,omitempty"`
	// Error says why the command could not be started.
	Error string `json:"error,omitempty"`
	Exits []exit `json:"exits,omitempty"`
	// Passed is the last signal that the processes were given.
	Passed       syscall.Signal `json:"passed,omitempty"`
	GraceExpired bool           `json:"grace_expired,omitempty"`
	Health       nodeHealth     `json:"health"`
	// Cursors are those of the node's ranks, once the start has ended.
	Cursors inspect.Cursors `json:"cursors,omitempty"`
}

// nodeHealth is what a node has seen of its ranks.
type nodeHealth struct {
	// Open is set while any of them has the run open.
	Open bool `json:"open"`
	// Quiet is how long none has had a heartbeat.
	Quiet time.Duration `json:"quiet_ns"`
	Ranks []rankHealth  `json:"ranks"`
}

type rankHealth struct {
	health.Report
	// Unheard is how long the rank has sent no report, as when its process is frozen or dead.
	Unheard time.Duration `json:"unheard_ns,omitempty"`
	// ByCursor is set if the report is made from the rank's cursor, which says much less.
	ByCursor bool `json:"by_cursor,omitempty"`
}

// An exit is the end of a process that a node has started.
type exit struct {
	Rank   int            `json:"rank"`
	Code   int            `json:"code"`
	Signal syscall.Signal `json:"signal,omitempty"`
	// Text is as in "exit status 2".
	Text string    `json:"text"`
	Time time.Time `json:"time"`
}

func (e exit) succeeded() bool { return e.Code == 0 && e.Signal == 0 }
func (e exit) preempted() bool { return e.Code == cairn.ExitPreempted }
func (e exit) failed() bool    { return !e.succeeded() && !e.preempted() }
