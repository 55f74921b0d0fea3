package supervise

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/format/rundir"
)

// exitCannotStart is the code that a shell gives to a command that it cannot run.
const exitCannotStart = 127

// completeRecord records how far the command got, and why it ended.
func (st *start) completeRecord(started bool) {
	r := &st.record
	r.Ended = time.Now().UTC()
	if st.after.Attempt > st.before.Attempt {
		r.Attempt = st.after.Attempt
	}
	r.Step = st.after.ResumeStep()
	for _, mark := range st.after.Cursors {
		if mark.Attempt > st.before.Attempt && (r.StepTime.IsZero() || mark.Step > r.Step) {
			r.Step, r.StepTime = mark.Step, mark.Time
		}
	}
	stored := max(st.after.Head.Step, cmp.Or(st.after.Progress, new(rundir.Progress)).Step)
	if r.Attempt > 0 && stored > r.Step {
		r.Step, r.StepTime = stored, time.Time{} // The job went on without a journal.
	}
	if !started {
		r.Cause, r.Code = rundir.Exited, exitCannotStart
		return
	}

	e := st.cause()
	r.Cause, r.Rank, r.Code = rundir.Exited, e.rank, e.ExitCode()
	if sig := e.signal(); sig != nil {
		r.Cause, r.Code, r.Signal = rundir.Signalled, 0, signalName(sig)
	}
	switch {
	case slices.ContainsFunc(st.ended, exit.preempted), r.Attempt > 0 && st.after.End.Outcome == rundir.Preempted:
		r.Cause = rundir.Preemption
	case st.hung:
		r.Cause = rundir.Hung
	case st.ranToEnd(): // Nothing was left to save.
	case st.graceExpired, st.signal != nil && e.failed():
		r.Cause, r.Unsaved = rundir.Preemption, true
	}
}

// ranToEnd reports whether the start got through the run's last step and save.
func (st *start) ranToEnd() bool { return st.record.Attempt > 0 && st.after.End.Outcome.Complete() }

// cause returns the exit to report: after a hang that of the rank furthest
// behind, and otherwise the first exit that was no success.
func (st *start) cause() exit {
	if st.hung {
		return slices.MinFunc(st.ended, func(a, b exit) int {
			return cmp.Or(cmp.Compare(st.stepOf(a.rank), st.stepOf(b.rank)), cmp.Compare(a.rank, b.rank))
		})
	}
	return st.ended[max(slices.IndexFunc(st.ended, func(e exit) bool { return !e.Success() }), 0)]
}

// stepOf returns the last step that a rank did, or else the step at which it began.
func (st *start) stepOf(rank int) int64 {
	switch mark := st.after.Cursors[rank]; {
	case mark.Attempt > st.before.Attempt:
		return mark.Step
	case st.after.ByCursor:
		return max(mark.Step, st.after.Head.Step)
	}
	return st.after.Head.Step
}

// summary says how a start failed.
func (st *start) summary() string {
	who, step := "the command", st.record.Step
	if st.policy.Ranks > 1 && !st.hung && !st.graceExpired {
		who = fmt.Sprint("rank ", st.record.Rank)
		if !st.journalFellBehind() {
			step = st.stepOf(st.record.Rank)
		}
	}
	how := fmt.Sprint("ended with ", st.cause().ProcessState)
	if st.hung {
		how = "hung"
	} else if st.graceExpired {
		how = fmt.Sprintf("outlasted its grace period of %v and was killed", st.policy.Grace)
	}
	if st.record.Attempt == 0 {
		return fmt.Sprintf("%s %s before its run had started", who, how)
	}
	return fmt.Sprintf("%s %s after step %d", who, how, step)
}

// suspects returns the ranks whose samples may have caused the failure. The very rank
// is known only if the supervisor started several, and one of them failed.
func (st *start) suspects() []int {
	if st.policy.Ranks > 1 && !st.hung {
		return []int{st.record.Rank}
	}
	return slices.SortedFunc(maps.Keys(st.after.Cursors), func(a, b int) int {
		return cmp.Or(cmp.Compare(st.stepOf(a), st.stepOf(b)), cmp.Compare(a, b))
	})
}

func signalName(sig os.Signal) string {
	number, _ := sig.(syscall.Signal)
	return cmp.Or(unix.SignalName(number), sig.String())
}
