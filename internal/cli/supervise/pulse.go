package supervise

import (
	"cmp"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

// leastBusyTimeout is the least that a busy job is allowed unless a policy says otherwise.
const leastBusyTimeout = 30 * time.Minute

func busyTimeout(p rundir.Policy) time.Duration {
	if p.BusyTimeout > 0 || p.HangTimeout == 0 {
		return p.BusyTimeout
	}
	return max(p.HangTimeout, leastBusyTimeout)
}

// A pulse judges from the ranks' cursors whether a launch is alive. Any change
// of any cursor is a sign of life.
//
// It reads no clock, neither the job's nor its own: silence is the number of
// looks times their interval. So a machine that was suspended, or whose time was
// set, wakes to no false alarm.
type pulse struct {
	policy  rundir.Policy
	before  progress
	changed cursors // only those that this launch has written
	silence time.Duration
	closed  bool // no job has the run open, so none owes a step
}

func newPulse(policy rundir.Policy, before progress) *pulse {
	return &pulse{policy: policy, before: before, changed: make(cursors)}
}

// interval is the time between calls of take.
func (p *pulse) interval() time.Duration {
	limit := cmp.Or(p.policy.HangTimeout, p.policy.BusyTimeout, time.Hour)
	return min(max(limit/10, 10*time.Millisecond), time.Second)
}

// take notes what the cursors say now.
func (p *pulse) take(now cursors) {
	p.silence += p.interval()
	for rank, mark := range now {
		last, ok := p.changed[rank]
		if !ok {
			last = p.before.cursors[rank]
		}
		if mark != last {
			p.changed[rank], p.silence = mark, 0
		}
	}
}

// setClosed notes whether the run is closed. To open it is a sign of life, and so
// is to close it.
func (p *pulse) setClosed(closed bool) {
	if closed != p.closed {
		p.closed, p.silence = closed, 0
	}
}

// attempt returns the attempt in which the launch has finished a step, or 0.
func (p *pulse) attempt() (attempt int) {
	for _, mark := range p.changed {
		if mark.Attempt > p.before.attempt {
			attempt = max(attempt, mark.Attempt)
		}
	}
	return attempt
}

func (p *pulse) stepped() bool { return p.attempt() > 0 }

// busy reports whether some rank is doing what may take longer than a step.
func (p *pulse) busy() bool {
	for _, mark := range p.changed {
		if mark.Busy {
			return true
		}
	}
	return p.closed || !p.stepped()
}

// allowance returns how long the launch may be silent now, or 0 for no limit.
func (p *pulse) allowance() time.Duration {
	if p.busy() {
		return busyTimeout(p.policy)
	}
	return p.policy.HangTimeout
}

func (p *pulse) overdue() bool { return p.allowance() > 0 && p.silence >= p.allowance() }
