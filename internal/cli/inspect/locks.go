package inspect

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
)

// locks is what the lock files of a run's folder show.
type locks struct {
	job, supervisor *rundir.Holder // nil unless held
	// conclusive is set if rank 0 last ran on this machine and in this folder. Only then
	// does a free lock prove that the job has ended.
	conclusive bool
	// released holds, by rank, when a process of this machine took a lock that is free now.
	released map[int]time.Time
}

// probe adds what the locks show now. A lock that was once seen held stays so.
func (l *locks) probe(r *Run) error {
	if r.local == nil {
		return nil
	}
	host, _ := os.Hostname()
	l.released = make(map[int]time.Time)
	for _, name := range append([]string{rundir.SupervisorLock}, rundir.JobLocks(r.path)...) {
		holder, held, err := rundir.Probe(r.path, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		here := holder.PID != 0 && holder.Host == host
		if name == rundir.JobLock(0) && holder.PID != 0 {
			l.conclusive = here && (r.local == r.store || slices.Contains(rundir.JournalRanks(r.path), 0))
		}
		rank, ofRank := rundir.LockRank(name)
		switch {
		case held && name == rundir.SupervisorLock:
			l.supervisor = &holder
		case held && l.job == nil:
			l.job = &holder
		case !held && ofRank && here:
			l.released[rank] = holder.Since
		}
	}
	return nil
}

// deadRanks returns the ranks of a running attempt that have released their locks. A rank
// counts only if its cursor shows that it used this folder, and not one on another machine.
func (l *locks) deadRanks(a catalog.Attempt, cursors []Cursor) (ranks []int) {
	for _, c := range cursors {
		if since, ok := l.released[c.Rank]; ok && since.Before(a.Started) && latest(c.Time, c.Beat).After(a.Started) {
			ranks = append(ranks, c.Rank)
		}
	}
	return ranks
}
