package engine

import (
	"math"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
)

const (
	// firstSave is how long an attempt steps before it saves or, if its cadence does not
	// ask for that, rehearses a save. The current step and the ranks' vote have to fit
	// into the rest of ten seconds.
	firstSave = 4 * time.Second
	// minAuto keeps saves that cost the trainer nothing from keeping the store busy.
	minAuto = 10 * time.Second
	// tierFactor times the cost of a save is the longest interval with a local tier. The
	// saves then take 2% of the time, for a crash that costs next to nothing.
	tierFactor = 50
	// assumedUptime counts as one more attempt that ended in a crash, so that a
	// run without a history has an estimate, and one quick crash does not set it.
	assumedUptime = 4 * time.Hour
)

// A cadence says when a save is due by the clock.
type cadence struct {
	interval time.Duration
	auto     bool
	tier     bool
	// uptime and crashes are those of earlier attempts.
	uptime  time.Duration
	crashes int

	started, last time.Time
	// first is when the first save or rehearsal is due, and zero once there has been one.
	first time.Time
	// cost is the mean time for which a save holds up the trainer, and lastCost the latest.
	cost, lastCost time.Duration
}

func newCadence(c SaveConfig, tier bool) cadence {
	now := time.Now()
	return cadence{interval: c.Interval, auto: c.Auto, tier: tier, started: now, last: now}
}

// start is called as the first step begins.
func (c *cadence) start() {
	now := time.Now()
	c.started, c.last, c.first = now, now, now.Add(firstSave)
}

func (c *cadence) firstIsDue() bool { return !c.first.IsZero() && time.Now().After(c.first) }

func (c *cadence) due() bool {
	if c.interval == 0 && !c.auto {
		return false
	}
	since := time.Since(c.last)
	return c.interval > 0 && since >= c.interval || c.auto && since >= c.best()
}

// best is Young and Daly's interval, √(2 × cost × mean time between crashes). It
// balances the time spent saving against that spent repeating steps.
func (c *cadence) best() time.Duration {
	if c.cost == 0 {
		return firstSave
	}
	between := (assumedUptime + c.uptime + time.Since(c.started)).Seconds() / float64(1+c.crashes)
	best := time.Duration(math.Sqrt(2*c.cost.Seconds()*between) * float64(time.Second))
	if c.tier {
		best = min(best, tierFactor*c.lastCost) // The first saves into a RAM disk are much slower than the rest.
	}
	return max(best, minAuto)
}

func (c *cadence) saved(took time.Duration) {
	c.last, c.lastCost = time.Now(), took
	if c.cost == 0 {
		c.cost = max(took, 1)
	}
	c.cost += (took - c.cost) / 4
}

// rehearsed keeps the time of a rehearsal from counting as work at risk.
func (c *cadence) rehearsed(took time.Duration) { c.last = c.last.Add(took) }

// learn takes in how the earlier attempts went. The journal's last mark says how long the
// attempt that wrote it lived.
func (c *cadence) learn(past []pastAttempt, last journal.Mark) {
	next := time.Now()
	for _, p := range slices.Backward(past) {
		until := next // at the latest
		if p.end != nil {
			until = p.end.Time
		} else if last.Attempt == p.number {
			until = last.Time
		}
		if p.end == nil || p.end.Outcome == rundir.Failed || p.end.Outcome == rundir.Interrupted {
			c.crashes++
		}
		c.uptime, next = c.uptime+max(until.Sub(p.Started), 0), p.Started
	}
}
