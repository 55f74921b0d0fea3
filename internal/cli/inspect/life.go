package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
)

// A State says whether a run needs anybody.
type State string

// The states. Only a checkpoint store that works alone, which records no signs of
// life, is Unknown.
const (
	Alive    State = "alive"
	Finished State = "finished"
	Dead     State = "dead"
	Unknown  State = "unknown"
)

// silenceLimit is how long a job whose lock cannot be seen counts as alive after its
// last sign of life. It stores its progress every ten seconds.
const silenceLimit = 45 * time.Second

// locks is what the lock files of a run's folder show.
type locks struct {
	job, supervisor *rundir.Holder // nil unless held
	// decisive is set if rank 0 last ran here, so that its lock would be seen.
	decisive bool
	// released holds, by rank, when a process of this machine took a lock that is free now.
	released map[int]time.Time
}

// lost returns the ranks of a running attempt whose locks show that they have ended. A
// cursor tells that a rank has had this folder, and not one of its own elsewhere.
func (l *locks) lost(a catalog.Attempt, cursors []Cursor) (ranks []int) {
	for _, c := range cursors {
		if since, ok := l.released[c.Rank]; ok && since.Before(a.Started) && latest(c.Time, c.Beat).After(a.Started) {
			ranks = append(ranks, c.Rank)
		}
	}
	return ranks
}

// probe adds what the locks show now. A lock that was seen held stays so.
func (l *locks) probe(r *Run) error {
	if r.local == nil {
		return nil
	}
	names, err := fs.Glob(os.DirFS(r.path), "job.*.lock")
	if err != nil {
		return err
	}
	host, _ := os.Hostname()
	l.released = make(map[int]time.Time)
	for _, name := range append([]string{rundir.SupervisorLock, rundir.JobLock(0)}, names...) {
		holder, held, err := rundir.Probe(r.path, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if holder == nil {
			holder = &rundir.Holder{Program: "a process"}
		} else if name == rundir.JobLock(0) {
			l.decisive = holder.Host == host && (r.local == r.store || slices.Contains(rundir.JournalRanks(r.path), 0))
		}
		if rank, ok := rundir.LockRank(name); ok && !held && holder.Host == host {
			l.released[rank] = holder.Since
		}
		if held && name == rundir.SupervisorLock {
			l.supervisor = holder
		} else if held && l.job == nil {
			l.job = holder
		}
	}
	return nil
}

// lastSign returns when the newest attempt last showed that it was alive.
func (e *evidence) lastSign() time.Time {
	a := e.attempts[len(e.attempts)-1]
	sign := latest(a.Started, e.saves[a.Number].Created, e.cursor.Time, e.cursor.Beat)
	if a.progress != nil {
		sign = latest(sign, a.progress.Time)
	}
	return sign
}

// runningAttempt returns the number of the attempt that is running, or 0.
func (e *evidence) runningAttempt(l locks) int {
	if len(e.attempts) == 0 || e.identity == nil && l.job == nil {
		return 0
	}
	switch a := e.attempts[len(e.attempts)-1]; {
	case a.isRollback(), a.end != nil, a.launch != nil && !a.launch.Ended.IsZero():
		return 0
	case l.job != nil && l.job.Since.After(a.Started): // Its successor has the lock.
		return 0
	case l.job != nil, !l.decisive && e.now.Sub(e.lastSign()) < silenceLimit:
		return a.Number
	}
	return 0
}

// state gives the verdict, and the reason for it.
func (e *evidence) state(l locks, attempts []Attempt) (State, string) {
	var last Attempt
	if len(attempts) > 0 {
		last = attempts[len(attempts)-1]
	}
	switch {
	case e.running != 0 && l.job != nil:
		return Alive, fmt.Sprintf("attempt %d is running as %s", e.running, process(l.job))
	case e.running != 0:
		return Alive, fmt.Sprintf("attempt %d had a heartbeat %v ago; its lock cannot be seen from here", e.running, between(e.lastSign(), e.now))
	case l.job != nil && last.records != nil && last.records.end != nil && !l.job.Since.After(last.records.Started):
		return Alive, fmt.Sprintf("attempt %d is over (%s), but %s has not closed the run", last.Number, last.Outcome, process(l.job))
	case l.job != nil:
		return Alive, process(l.job) + " has opened the run, and is not training yet"
	case l.supervisor != nil:
		return Alive, fmt.Sprintf("no job has the run open, but its supervisor, %s, is there", process(l.supervisor))
	case e.identity == nil && len(e.warnings) == 0 && last.records != nil && last.records.progress == nil:
		return Unknown, "a checkpoint store that works alone records no heartbeats"
	}

	// A launch that fails early, as on changed data, leaves no attempt.
	var failedLaunch string
	if n := len(e.launches); n > 0 && e.launches[n-1].Started.After(last.Started) {
		l := e.launches[n-1]
		failedLaunch = fmt.Sprintf("start %d ended before it began an attempt: %s", l.Number, launchOutcome(l))
	}
	ago := between(last.Ended, e.now)
	switch n := len(e.attempts); {
	case failedLaunch != "":
		return Dead, failedLaunch
	case n == 0:
		return Dead, "no attempt has begun"
	case e.attempts[n-1].isRollback():
		return Dead, fmt.Sprintf("rolled back to step %d, and not started since", e.attempts[n-1].Base().Step)
	case last.records.complete() && !last.records.commandFailed():
		return Finished, fmt.Sprintf("attempt %d %s %v ago", last.Number, last.Outcome, ago)
	case last.records.preempted():
		return Dead, fmt.Sprintf("attempt %d saved and ended %v ago", last.Number, ago)
	case last.records.end == nil && (last.records.launch == nil || last.records.launch.Cause == ""):
		return Dead, fmt.Sprintf("attempt %d did not record how it ended; its last heartbeat was %v ago", last.Number, ago)
	}
	return Dead, fmt.Sprintf("attempt %d ended %v ago: %s", last.Number, ago, last.Outcome)
}

// preempted reports whether the last thing to run was a job that got a signal and saved.
func (e *evidence) preempted(attempts []Attempt) bool {
	if len(attempts) == 0 {
		return false
	}
	last, n := attempts[len(attempts)-1], len(e.launches)
	if n > 0 && e.launches[n-1].Started.After(last.Started) {
		return e.launches[n-1].Cause == rundir.Preemption && !e.launches[n-1].Unsaved && last.records.preempted()
	}
	return last.records.preempted()
}

func process(h *rundir.Holder) string {
	if h.PID == 0 {
		return h.Program
	}
	return fmt.Sprintf("%s (pid %d on %s)", h.Program, h.PID, h.Host)
}
