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

// conclude completes the record of a launch that is over.
func (l *launch) conclude(started bool) {
	r := &l.record
	r.Ended = time.Now().UTC()
	if l.after.attempt > l.before.attempt {
		r.Attempt = l.after.attempt
	}
	r.Step = l.after.base
	for _, mark := range l.after.cursors {
		if mark.Attempt > l.before.attempt && (r.StepTime.IsZero() || mark.Step > r.Step) {
			r.Step, r.StepTime = mark.Step, mark.Time
		}
	}
	if known := max(l.after.saved, l.after.reported); r.Attempt > 0 && known > r.Step {
		r.Step, r.StepTime = known, time.Time{} // It went on without a journal.
	}
	if !started {
		r.Cause, r.Code = rundir.Exited, exitCannotStart
		return
	}

	e := l.decisive()
	r.Cause, r.Rank, r.Code = rundir.Exited, e.rank, e.ExitCode()
	if sig := e.signal(); sig != nil {
		r.Cause, r.Code, r.Signal = rundir.Signalled, 0, signalName(sig)
	}
	switch {
	case slices.ContainsFunc(l.ended, exit.preempted), r.Attempt > 0 && l.after.end.Outcome == rundir.Preempted:
		r.Cause = rundir.Preemption
	case l.hung:
		r.Cause = rundir.Hung
	case l.ranToEnd(): // Nothing was left to save.
	case l.graceExpired, l.signal != nil && e.failed():
		r.Cause, r.Unsaved = rundir.Preemption, true
	}
}

// ranToEnd reports whether the launch got through the run's last step and save.
func (l *launch) ranToEnd() bool { return l.record.Attempt > 0 && l.after.end.Outcome.Complete() }

// decisive returns the exit that speaks for the launch: that of the rank furthest
// behind if it hung, and otherwise the first that was no success.
func (l *launch) decisive() exit {
	if l.hung {
		return slices.MinFunc(l.ended, func(a, b exit) int {
			return cmp.Or(cmp.Compare(l.stepOf(a.rank), l.stepOf(b.rank)), cmp.Compare(a.rank, b.rank))
		})
	}
	return l.ended[max(slices.IndexFunc(l.ended, func(e exit) bool { return !e.Success() }), 0)]
}

// stepOf returns the last step that a rank did, or else the one that it began at.
func (l *launch) stepOf(rank int) int64 {
	switch mark := l.after.cursors[rank]; {
	case mark.Attempt > l.before.attempt:
		return mark.Step
	case l.after.fromCursor:
		return max(mark.Step, l.after.saved)
	}
	return l.after.saved
}

// summary says how a launch failed.
func (l *launch) summary() string {
	who, step := "the command", l.record.Step
	if l.policy.Ranks > 1 && !l.hung && !l.graceExpired {
		if who = fmt.Sprint("rank ", l.record.Rank); !l.journalFellBehind() {
			step = l.stepOf(l.record.Rank)
		}
	}
	how := fmt.Sprint("ended with ", l.decisive().ProcessState)
	if l.hung {
		how = "hung"
	} else if l.graceExpired {
		how = fmt.Sprintf("outlasted its grace period of %v and was killed", l.policy.Grace)
	}
	if l.record.Attempt == 0 {
		return fmt.Sprintf("%s %s before its run had started", who, how)
	}
	return fmt.Sprintf("%s %s after step %d", who, how, step)
}

// suspects returns the ranks whose samples may have ended the launch. Which it
// was is known only if a process of ours, one of several, has failed.
func (l *launch) suspects() []int {
	if l.policy.Ranks > 1 && !l.hung {
		return []int{l.record.Rank}
	}
	return slices.SortedFunc(maps.Keys(l.after.cursors), func(a, b int) int {
		return cmp.Or(cmp.Compare(l.stepOf(a), l.stepOf(b)), cmp.Compare(a, b))
	})
}

func signalName(sig os.Signal) string {
	number, _ := sig.(syscall.Signal)
	return cmp.Or(unix.SignalName(number), sig.String())
}
