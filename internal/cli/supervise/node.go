package supervise

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/cairn/cairn/internal/cli/subprocess"
)

var (
	errReplaced = errors.New("another supervisor has taken this node's place")
	// errStaying ends a job in which other nodes were evicted, on a node that waits for their replacements.
	errStaying = errors.New("the job goes on when the evicted nodes are back")
)

// A node follows the leader's instructions on one machine.
type node struct {
	*supervisor
	signals chan os.Signal
	tree    *subprocess.Tree
	report  report
	// seen is the last instruction that the node has read, though perhaps not carried out.
	seen instructionID
}

// follow returns when the job has ended on this node.
func (n *node) follow() error {
	n.report.Host, _ = os.Hostname()
	n.report.Shape = n.shape()
	for announced := false; ; {
		v := n.board.view()
		leader := v.peers[0]
		// A node takes part in a job from its first stop on. What else it finds may be an earlier job's.
		switch in, joined := n.instruction(v), n.report.Done.Leader == leader.Instruction.ID.Leader; {
		case v.replaced:
			return errReplaced
		case in.ID == n.report.Done:
		case in.Do == doExit && joined:
			n.done(in.ID)
			return n.exit(in.Exit)
		case in.Do == doRun && n.report.Done == (instructionID{in.ID.Leader, in.ID.Number - 1}):
			if in.Run.Shape != n.shape() {
				return shapeError(n.Place.Node, n.shape(), in.Run.Shape)
			}
			(&start{node: n}).run(in)
			continue
		case in.Do == doStop, joined && in.Do != doRun:
			n.done(in.ID)
		}

		led := leader.alive && !v.lost(0) && n.report.Done.Leader == leader.Instruction.ID.Leader
		switch {
		case n.report.Signal != 0 && !led && n.Place.Node != 0:
			return n.leaveAlone()
		case leader.still >= n.policy.NodeTimeout:
			return n.giveUp(leader.Instruction)
		case v.lost(0) && !announced:
			n.logf("waiting for node 0, for up to %v", n.policy.NodeTimeout)
		}
		announced = v.lost(0)
		select {
		case <-v.changed:
		case sig := <-n.signals:
			n.noteSignal(sig)
			n.post(true)
		}
	}
}

// instruction returns the leader's latest, and logs its note once.
func (n *node) instruction(v view) instruction {
	in := v.peers[0].Instruction
	if in.ID != n.seen && in.ID.Leader == n.report.Done.Leader && in.Note != "" && n.Place.Node != 0 {
		n.logf("%s", in.Note)
	}
	n.seen = in.ID
	return in
}

func (n *node) done(id instructionID) {
	n.report.Done = id
	n.post(true)
}

func (n *node) post(urgent bool) {
	r := n.report
	r.Start.Exits = slices.Clone(r.Start.Exits)
	n.board.post(urgent, func(own *notice) { own.Report = r })
}

// noteSignal returns the signal as the job is to get it.
func (n *node) noteSignal(sig os.Signal) syscall.Signal {
	n.report.Signal, _ = sig.(syscall.Signal)
	if sig == syscall.SIGHUP {
		n.report.Signal = syscall.SIGTERM // A lost terminal is a reason to save.
	}
	return n.report.Signal
}

// exit ends the job on this node. If only other pods were evicted, this one stays: a pod
// that ends has to be scheduled again, and lengthens its Job's back-off.
func (n *node) exit(v verdict) error {
	if v.Signalled && n.report.Signal == 0 && schedulerReplacesNodes() {
		n.logf("%v", errStaying)
		return errStaying
	}
	return v.err(n.dir)
}

// leaveAlone is for a signal when no leader is there to give a verdict.
func (n *node) leaveAlone() error {
	if n.report.Start.Passed != 0 && slices.ContainsFunc(n.report.Start.Exits, exit.preempted) {
		return verdict{Preempted: true}.err(n.dir)
	}
	return fmt.Errorf("%s while waiting for node 0", signalName(n.report.Signal))
}

// giveUp is for a leader that has not come, and whose last instruction is given.
func (n *node) giveUp(last instruction) error {
	if last.Exit.Finished && n.report.Done == (instructionID{}) && schedulerReplacesNodes() {
		n.logf("the other nodes have finished the run") // This pod replaces one that was lost at the very end.
		return nil
	}
	return fmt.Errorf("node 0 of %d has not come in %v: %s", n.Place.Nodes, n.policy.NodeTimeout, n.meetingAdvice())
}

func (s *supervisor) meetingAdvice() string {
	if s.policy.MeetAt != "" {
		return "start `cairn run` there, with the same --meet-at"
	}
	return fmt.Sprintf("start `cairn run` there; all nodes must share %s, or have the same --meet-at", quote(s.dir))
}
