package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
)

// exitCannotStart is the code that a shell gives to a command that it cannot run.
const exitCannotStart = 127

// An outcome is what the leader learns of one start, from all nodes.
type outcome struct {
	*leader
	record        rundir.Start
	before, after *inspect.Snapshot
	runID         instructionID
	// These are by node.
	nodes []startReport
	hosts []string

	lost *int // the first node to be lost
	hang *hang
}

// exits returns those of all nodes, in the order in which they came.
func (o *outcome) exits() (all []exit) {
	for _, n := range o.nodes {
		all = append(all, n.Exits...)
	}
	slices.SortStableFunc(all, func(a, b exit) int { return a.Time.Compare(b.Time) })
	return all
}

// passed returns a signal that some node has passed on, or 0.
func (o *outcome) passed() (sig syscall.Signal) {
	for _, n := range o.nodes {
		sig = cmp.Or(sig, n.Passed)
	}
	return sig
}

func (o *outcome) graceExpired() bool {
	return slices.ContainsFunc(o.nodes, func(n startReport) bool { return n.GraceExpired })
}

// startError returns why some node could not start the command.
func (o *outcome) startError() error {
	switch node := slices.IndexFunc(o.nodes, func(n startReport) bool { return n.Error != "" }); {
	case node < 0:
		return nil
	case o.alone():
		return errors.New(o.nodes[node].Error)
	default:
		return fmt.Errorf("node %d on %s: %s", node, o.hosts[node], o.nodes[node].Error)
	}
}

// health returns a rank's last report, which is zero if it has sent none.
func (o *outcome) health(rank int) rankHealth {
	for _, n := range o.nodes {
		if i := slices.IndexFunc(n.Health.Ranks, func(r rankHealth) bool { return r.Rank == rank }); i >= 0 {
			return n.Health.Ranks[i]
		}
	}
	return rankHealth{}
}

// completeRecord records how far the command got, and why it ended.
func (o *outcome) completeRecord() {
	o.recordProgress()
	r, e := &o.record, o.cause()
	r.Cause, r.Rank, r.Code = rundir.Exited, e.Rank, e.Code
	if e.Signal != 0 {
		r.Cause, r.Signal = rundir.Signalled, signalName(e.Signal)
	}
	switch {
	case o.startError() != nil:
		r.Cause, r.Code, r.Signal = rundir.Exited, exitCannotStart, ""
	case slices.ContainsFunc(o.exits(), exit.preempted), r.Attempt > 0 && o.after.End.Outcome == rundir.Preempted:
		r.Cause = rundir.Preemption
	case o.hang != nil:
		r.Cause, r.Stuck, r.Rank = rundir.Hung, o.hang.stuck, append(o.hang.stuck, rundir.UnknownRank)[0]
	case !o.ranToEnd() && (o.graceExpired() || o.passed() != 0 && (e.failed() || o.lost != nil)):
		r.Cause, r.Unsaved = rundir.Preemption, true
	case o.lost != nil:
		r.Cause, r.Rank, r.Code, r.Signal = rundir.LostNode, *o.lost*o.copies(), 0, ""
	case e.failed():
		for _, rank := range healthOf(o.nodes).Ranks {
			r.Refusal = cmp.Or(r.Refusal, rank.Refusal)
		}
	}
	if !o.alone() && r.Rank != rundir.UnknownRank && !r.Succeeded() {
		r.Host = o.hosts[min(r.Rank/o.copies(), len(o.hosts)-1)]
		if r.Cause == rundir.Hung { // The rank is by the job's count, which is another if the command is a launcher.
			r.Host = cmp.Or(o.health(r.Rank).Host, r.Host)
		}
	}
}

func (o *outcome) recordProgress() {
	r := &o.record
	r.Ended, r.Pauses = time.Now().UTC(), o.watchdog.longest
	if o.after.Attempt > o.before.Attempt {
		r.Attempt = o.after.Attempt
	}
	r.Step = o.after.ResumeStep()
	for _, mark := range o.after.Cursors {
		if mark.Attempt > o.before.Attempt && (r.StepTime.IsZero() || mark.Step > r.Step) {
			r.Step, r.StepTime = mark.Step, mark.Time
		}
	}
	reported := max(o.after.Head.Step, cmp.Or(o.after.Progress, new(rundir.Progress)).Step)
	for _, rank := range healthOf(o.nodes).Ranks {
		reported = max(reported, rank.Step)
	}
	if r.Attempt > 0 && reported > r.Step {
		r.Step, r.StepTime = reported, time.Time{} // The job went on without a journal.
	}
}

// verdict says how the job ends, unless the command may be restarted.
func (o *outcome) verdict(ctx context.Context) (_ verdict, over bool, _ error) {
	switch r := o.record; {
	case ctx.Err() != nil:
		return verdict{}, true, ctx.Err()
	case o.startError() != nil:
		return verdict{}, true, o.startError()
	case r.Unsaved:
		return verdict{}, true, fmt.Errorf("%s, and had not saved; %s", o.summary(), o.resumeAdvice(o.after))
	case r.Cause == rundir.Preemption:
		return verdict{Preempted: true}, true, nil
	case r.Succeeded():
		// Only a new snapshot holds the final record of this start.
		finished := o.snapshot(ctx).NothingLeft()
		if finished {
			o.logf("the run is finished, at step %d", o.after.End.Step)
		}
		return verdict{Finished: finished}, true, nil
	case o.passed() != 0:
		return verdict{}, true, fmt.Errorf("%s; not restarting after %s", o.summary(), signalName(o.passed()))
	case r.Refusal != "":
		return verdict{}, true, fmt.Errorf("%s; not restarting, since it would be refused again: %s", o.summary(), r.Refusal)
	}
	return verdict{}, false, nil
}

// ranToEnd reports whether the start got through the run's last step and save.
func (o *outcome) ranToEnd() bool { return o.record.Attempt > 0 && o.after.End.Outcome.Complete() }

// cause returns the first exit that was no success, if there is one.
func (o *outcome) cause() exit {
	exits := o.exits()
	if i := slices.IndexFunc(exits, func(e exit) bool { return !e.succeeded() }); i >= 0 {
		return exits[i]
	}
	return exit{Text: "exit status 0"}
}

// stepOf returns the last step that a rank did, or else the step at which it began.
func (o *outcome) stepOf(rank int) int64 {
	step := o.after.Base().Step
	switch mark := o.after.Cursors[rank]; {
	case mark.Attempt > o.before.Attempt:
		step = mark.Step
	case o.after.ByCursor:
		step = max(step, mark.Step)
	}
	return max(step, o.health(rank).Step)
}

// startedRanks reports whether the nodes started each of several ranks, and so know which one ended.
func (o *outcome) startedRanks() bool { return o.Place.Nodes*o.copies() > 1 }

// summary says how a start failed.
func (o *outcome) summary() string {
	r := o.record
	what, step, why := "the command ended with "+o.cause().Text, r.Step, ""
	switch {
	case o.hang != nil:
		what = "the command hung"
		if o.hang.why != "" {
			why = " (" + o.hang.why + ")"
		}
	case o.graceExpired():
		what = fmt.Sprintf("the command outlasted its grace period of %v and was killed", o.policy.Grace)
	case o.lost != nil:
		what = fmt.Sprintf("node %d on %s was lost", *o.lost, o.hosts[*o.lost])
	case o.startedRanks():
		what = fmt.Sprint("rank ", r.Rank)
		if r.Host != "" {
			what += " on " + r.Host
		}
		what += " ended with " + o.cause().Text
		if !o.journalFellBehind() {
			step = o.stepOf(r.Rank)
		}
	}
	if r.Attempt == 0 {
		return what + " before its run had started" + why
	}
	return fmt.Sprintf("%s after step %d%s", what, step, why)
}

// suspects returns the ranks whose samples may have caused the failure.
func (o *outcome) suspects() []int {
	switch {
	case o.lost != nil:
		return nil
	case len(o.record.Stuck) > 0:
		return o.record.Stuck
	case o.startedRanks() && o.hang == nil:
		return []int{o.record.Rank}
	}
	return slices.SortedFunc(maps.Keys(o.after.Cursors), func(a, b int) int {
		return cmp.Or(cmp.Compare(o.after.Cursors[a].Step, o.after.Cursors[b].Step), cmp.Compare(a, b))
	})
}

func signalName(sig syscall.Signal) string { return cmp.Or(unix.SignalName(sig), sig.String()) }
