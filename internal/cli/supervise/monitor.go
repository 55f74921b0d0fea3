package supervise

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/iterstate/journal"
)

// A monitor follows the health of a node's ranks in one start.
//
// Ranks report through a socket. A rank that cannot reach it, such as one that the command
// runs in a container or on another machine, is followed by its cursor in the run's folder.
//
// The monitor reads no clock, neither the job's nor its own: a time is a number of polls
// times their interval. So a machine that was suspended, or whose time was set, wakes to no false alarm.
type monitor struct {
	*supervisor
	listener *health.Listener // nil if there is no socket
	interval time.Duration
	// attempt and before are the last attempt and the cursors from before the start.
	attempt int
	before  inspect.Cursors

	open  bool
	quiet time.Duration
	ranks map[int]rankHealth
}

func (st *start) newMonitor(attempt int) *monitor {
	limit := cmp.Or(st.policy.HangTimeout, st.policy.BusyTimeout, time.Hour)
	m := &monitor{
		supervisor: st.supervisor, interval: min(max(limit/10, 10*time.Millisecond), time.Second),
		attempt: attempt, ranks: make(map[int]rankHealth),
	}
	private, err := st.tree.TempDir()
	if err == nil {
		m.listener, err = health.Listen(private, st.dir)
	}
	if err != nil {
		st.logf("cannot listen to the ranks, so only their journals will show a hang: %v", err)
	}
	m.before = m.cursors(m.ownRanks())
	return m
}

func (m *monitor) environment() []string {
	if m.listener == nil {
		return nil
	}
	return []string{m.listener.Environment()}
}

func (m *monitor) heard() []health.Report {
	if m.listener == nil {
		return nil
	}
	return m.listener.Reports()
}

// ownRanks returns the ranks of this node. The command may be a launcher that starts several.
func (m *monitor) ownRanks() (own []int) {
	if m.alone() {
		return rundir.JournalRanks(m.dir)
	}
	for _, r := range m.heard() {
		own = append(own, r.Rank)
	}
	if len(own) == 0 || m.policy.Ranks > 0 {
		for local := range m.copies() {
			own = append(own, m.Place.Node*m.copies()+local)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(own)))
}

func (m *monitor) cursors(ranks []int) inspect.Cursors {
	cursors := make(inspect.Cursors)
	for _, rank := range ranks {
		if mark, err := journal.ReadCursor(rundir.JournalDir(m.dir, rank)); err == nil {
			cursors[rank] = mark
		}
	}
	return cursors
}

// jobLive reports whether any of the node's ranks has the run open.
func (m *monitor) jobLive() bool {
	if m.lock.Err() != nil {
		return false // The locks are those of the successor's job.
	}
	if m.alone() {
		return slices.ContainsFunc(rundir.JobLocks(m.dir), m.held)
	}
	host, _ := os.Hostname()
	return slices.ContainsFunc(m.ownRanks(), func(rank int) bool {
		// A lock that a lost machine holds is for the next rank to take over.
		holder, held, _ := rundir.Probe(m.dir, rundir.JobLock(rank))
		return held && cmp.Or(holder.Host, host) == host
	})
}

// read returns the health of the ranks that the start has seen.
func (m *monitor) read() map[int]rankHealth {
	now := make(map[int]rankHealth)
	for _, r := range m.heard() {
		now[r.Rank] = rankHealth{Report: r}
	}
	unheard := slices.DeleteFunc(m.ownRanks(), func(rank int) bool { return now[rank].World > 0 })
	for rank, mark := range m.cursors(unheard) {
		if mark != m.before[rank] {
			now[rank] = m.fromCursor(rank, mark)
		}
	}
	return now
}

func (m *monitor) fromCursor(rank int, mark journal.Mark) rankHealth {
	r := health.Report{Rank: rank, Activity: health.Starting, Heartbeat: slices.MaxFunc([]time.Time{mark.Time, mark.Beat}, time.Time.Compare)}
	if mark.Attempt > m.attempt {
		r.Attempt, r.Step, r.Stepped, r.Activity = mark.Attempt, mark.Step, true, health.Stepping
	}
	if mark.Busy {
		r.Activity = health.Saving
	}
	// A job trains on when its journal fails, which is mostly when the disk is full. The journal then
	// lets go of pebble's lock. To kill the job would lose work that it has had no chance to save.
	if !rundir.JournalIsOpen(m.dir, rank) && m.held(rundir.JobLock(rank)) {
		r.JournalFailed, r.Heartbeat = true, time.Now()
	}
	return rankHealth{Report: r, ByCursor: true}
}

func (m *monitor) stepped() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.read())), func(r rankHealth) bool { return r.Stepped })
}

// poll is called at each interval. That time counts as silence only if counts is set.
func (m *monitor) poll(counts bool) nodeHealth {
	// Opening and closing the run are heartbeats too.
	now, open := m.read(), m.jobLive()
	moved := open != m.open
	for rank, r := range now {
		last := m.ranks[rank]
		moved = moved || !r.Heartbeat.Equal(last.Heartbeat)
		if !r.ByCursor && !r.Over() && r.Time.Equal(last.Time) {
			r.Unheard = last.Unheard + m.interval
		}
		// The job has its own limit for a store that fails, and a restart would lose what is unsaved.
		if r.StoreFailing && r.Unheard < time.Minute && m.policy.HangTimeout == 0 {
			counts = false
		}
		now[rank] = r
	}
	switch {
	case moved:
		m.quiet = 0
	case counts:
		m.quiet += m.interval
	}
	m.ranks, m.open = now, open
	return nodeHealth{Open: open, Quiet: m.quiet, Ranks: slices.Collect(maps.Values(now))}
}

// close returns the ranks' last reports, and their cursors.
func (m *monitor) close() (nodeHealth, inspect.Cursors) {
	if m.listener != nil {
		_ = m.listener.Close()
	}
	return m.poll(false), m.cursors(m.ownRanks())
}
