package supervise

import (
	"cmp"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
)

// defaultBusyTimeout applies to a job with a shorter hang timeout and no busy timeout of its own.
const defaultBusyTimeout = 30 * time.Minute

func busyTimeout(p rundir.Policy) time.Duration {
	if p.BusyTimeout > 0 || p.HangTimeout == 0 {
		return p.BusyTimeout
	}
	return max(p.HangTimeout, defaultBusyTimeout)
}

// A watchdog judges from the ranks' cursors whether a job hangs. Any change
// of any cursor is a heartbeat.
//
// It reads no clock, neither the job's nor its own: silence is the number of
// polls times their interval. So a machine that was suspended, or whose time was
// set, wakes to no false alarm.
type watchdog struct {
	policy  rundir.Policy
	before  *inspect.Snapshot
	changed inspect.Cursors // only the cursors that this start has written
	silence time.Duration
	closed  bool // no job has the run open, so no step is expected
}

func newWatchdog(policy rundir.Policy, before *inspect.Snapshot) *watchdog {
	return &watchdog{policy: policy, before: before, changed: make(inspect.Cursors)}
}

// interval is the time between calls of poll.
func (w *watchdog) interval() time.Duration {
	limit := cmp.Or(w.policy.HangTimeout, w.policy.BusyTimeout, time.Hour)
	return min(max(limit/10, 10*time.Millisecond), time.Second)
}

// poll notes what the cursors say now.
func (w *watchdog) poll(now inspect.Cursors) {
	w.silence += w.interval()
	for rank, mark := range now {
		last, ok := w.changed[rank]
		if !ok {
			last = w.before.Cursors[rank]
		}
		if mark != last {
			w.changed[rank], w.silence = mark, 0
		}
	}
}

// setClosed notes whether the run is closed. Opening and closing it are heartbeats.
func (w *watchdog) setClosed(closed bool) {
	if closed != w.closed {
		w.closed, w.silence = closed, 0
	}
}

// attempt returns the attempt in which the start has finished a step, or 0.
func (w *watchdog) attempt() (attempt int) {
	for _, mark := range w.changed {
		if mark.Attempt > w.before.Attempt {
			attempt = max(attempt, mark.Attempt)
		}
	}
	return attempt
}

func (w *watchdog) stepped() bool { return w.attempt() > 0 }

// busy reports whether some rank is doing what may take longer than a step.
func (w *watchdog) busy() bool {
	for _, mark := range w.changed {
		if mark.Busy {
			return true
		}
	}
	return w.closed || !w.stepped()
}

// limit returns how long the job may now go without a heartbeat, or 0 for no limit.
func (w *watchdog) limit() time.Duration {
	if w.busy() {
		return busyTimeout(w.policy)
	}
	return w.policy.HangTimeout
}

func (w *watchdog) overdue() bool { return w.limit() > 0 && w.silence >= w.limit() }
