package inspect

import (
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

// A State says whether a run is training, is done, or has to be started again.
type State string

// The states. Only a checkpoint store without a run is Unknown, since it records no heartbeats.
const (
	Alive    State = "alive"
	Finished State = "finished"
	Dead     State = "dead"
	Unknown  State = "unknown"
)

// heartbeatLimit is how long a job whose lock cannot be seen counts as alive after its
// last heartbeat. A job stores its progress every ten seconds.
const heartbeatLimit = 45 * time.Second

// lastHeartbeat returns when the newest attempt last showed that it was alive.
func (h *history) lastHeartbeat() time.Time {
	a := h.newestAttempt()
	at := latest(a.Started, h.saves[a.Number].Created, h.cursor.Time, h.cursor.Beat)
	if a.progress != nil {
		at = latest(at, a.progress.Time)
	}
	return at
}

// runningAttempt returns the number of the attempt that is running, or 0.
func (h *history) runningAttempt(l locks) int {
	switch a := h.newestAttempt(); {
	case a == nil, h.identity == nil && l.job == nil:
		return 0
	case !a.Trains(), a.end != nil, a.start != nil && !a.start.Ended.IsZero():
		return 0
	case l.job != nil && l.job.Since.After(a.Started): // A later process has the lock.
		return 0
	case l.job != nil, !l.conclusive && h.now.Sub(h.lastHeartbeat()) < heartbeatLimit:
		return a.Number
	}
	return 0
}

// state returns the run's state and the reason for it. a is the last attempt of the
// timeline, or zero.
func (h *history) state(l locks, a Attempt) (State, string) {
	switch {
	case h.running != 0 && l.job != nil:
		return Alive, fmt.Sprintf("attempt %d is running as %v", h.running, l.job)
	case h.running != 0:
		return Alive, fmt.Sprintf("attempt %d had a heartbeat %v ago; its lock cannot be seen from here", h.running, between(h.lastHeartbeat(), h.now))
	case l.job != nil && a.records != nil && a.records.end != nil && !l.job.Since.After(a.records.Started):
		return Alive, fmt.Sprintf("attempt %d is over (%s), but %v has not closed the run", a.Number, a.Outcome, l.job)
	case l.job != nil:
		return Alive, fmt.Sprintf("%v has opened the run, and is not training yet", l.job)
	case l.supervisor != nil:
		return Alive, fmt.Sprintf("no job has the run open, but its supervisor, %v, is there", l.supervisor)
	case h.identity == nil && len(h.warnings) == 0 && a.records != nil && a.records.progress == nil:
		return Unknown, "a checkpoint store that works alone records no heartbeats"
	}
	return h.endedState(a)
}

// endedState is state for a run that no process has open.
func (h *history) endedState(a Attempt) (State, string) {
	start, newest, ago := h.startAfter(a), h.newestAttempt(), between(a.Ended, h.now)
	switch {
	case start != nil:
		return Dead, fmt.Sprintf("start %d ended before it began an attempt: %s", start.Number, startOutcome(start))
	case newest == nil:
		return Dead, "no attempt has begun"
	case newest.isRollback():
		return Dead, fmt.Sprintf("rolled back to step %d, and not started since", newest.Base().Step)
	case newest.Parent != nil:
		return Dead, "no job has been started on it yet"
	case newest.complete() && !newest.commandFailed():
		return Finished, fmt.Sprintf("attempt %d %s %v ago", a.Number, a.Outcome, ago)
	case newest.preempted():
		return Dead, fmt.Sprintf("attempt %d saved and ended %v ago", a.Number, ago)
	case newest.end == nil && (newest.start == nil || newest.start.Cause == ""):
		return Dead, fmt.Sprintf("attempt %d did not record how it ended; its last heartbeat was %v ago", a.Number, ago)
	}
	return Dead, fmt.Sprintf("attempt %d ended %v ago: %s", a.Number, ago, a.Outcome)
}

// startAfter returns the newest start if it came after an attempt, and otherwise nil. A
// command that fails early, as on changed data, leaves a start but no attempt.
func (h *history) startAfter(a Attempt) *rundir.Start {
	if start := last(h.starts); start != nil && start.Started.After(a.Started) {
		return start
	}
	return nil
}

// preempted reports whether an attempt got a signal and saved, and no start has failed since.
func (h *history) preempted(a Attempt) bool {
	start := h.startAfter(a)
	return a.records != nil && a.records.preempted() && (start == nil || start.Preempted())
}
