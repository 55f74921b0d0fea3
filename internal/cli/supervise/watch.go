package supervise

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
)

const (
	// errorTime is for the other ranks to report the error that one rank has died of.
	errorTime = 500 * time.Millisecond
	// dumpTime is for a hung job to print its goroutines.
	dumpTime = 5 * time.Second
	// releaseTime is for the kernel to free a killed job's memory, and then its locks.
	releaseTime = time.Minute

	awaitInterval = 25 * time.Millisecond
)

// watch returns when whatever is left of the start is to be killed.
func (st *start) watch(ctx context.Context) {
	tick := time.NewTicker(st.watchdog.interval())
	defer tick.Stop()
	for !st.allEnded() {
		select {
		case sig := <-st.signals:
			st.pass(sig)
			st.awaitSave()
			return
		case e := <-st.exits:
			st.ended = append(st.ended, e)
			if e.preempted() {
				st.awaitSave()
				return
			}
			if e.failed() {
				st.afterFailure(e)
				return
			}
		case <-tick.C:
			st.tree.DropEnded()
			st.hung = st.hangs(ctx)
			if st.hung {
				st.askForDump()
				return
			}
		}
	}
}

// afterFailure lets the rest of the start report an error, or save if the failure
// turns out to be a preemption.
func (st *start) afterFailure(e exit) {
	if sig := e.signal(); slices.Contains(preemptions, sig) && st.held(rundir.JobLock(e.rank)) {
		st.pass(sig) // The signal has killed a wrapper, and was meant for the job beneath.
	} else {
		// If a scheduler signals every process, the supervisor's signal may be yet to come.
		st.await(errorTime, st.over)
	}
	if st.signal != nil {
		st.awaitSave()
	}
}

func (st *start) allEnded() bool { return len(st.ended) == st.started }

// over reports whether the job has ended too. allEnded is not enough: a wrapper such as a shell may die of a signal
// while the job beneath it is still saving.
func (st *start) over() bool { return st.allEnded() && !st.jobLive() }

func (st *start) pass(sig os.Signal) {
	if sig == syscall.SIGHUP {
		sig = syscall.SIGTERM // A lost terminal is a reason to save.
	}
	st.signal = sig
	st.tree.Signal(sig)
	st.logf("passed on %s", signalName(sig))
}

// await reports whether done became true within limit, or at all if that is 0.
// Meanwhile it notes exits and passes on signals.
func (st *start) await(limit time.Duration, done func() bool) bool {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	for !done() {
		select {
		case sig := <-st.signals:
			st.pass(sig)
		case e := <-st.exits:
			st.ended = append(st.ended, e)
		case <-time.After(awaitInterval):
			st.tree.DropEnded()
		case <-expired:
			return false
		}
	}
	return true
}

// awaitSave gives a preempted job its grace period.
func (st *start) awaitSave() {
	st.graceExpired = !st.await(st.policy.Grace, func() bool {
		if !st.watchdog.stepped() {
			// A Go program ignores SIGUSR1 until its run has started.
			st.watchdog.poll(inspect.ReadCursors(st.dir))
			if st.watchdog.stepped() && st.signal == syscall.SIGUSR1 {
				st.tree.Signal(st.signal)
			}
		}
		// A rank that died in start-up leaves the others waiting, with nothing to save.
		if !st.watchdog.stepped() && slices.ContainsFunc(st.ended, func(e exit) bool { return e.failed() && !st.held(rundir.JobLock(e.rank)) }) {
			return true
		}
		return st.over()
	})
}

// hangs polls the cursors, and reports whether the job is to be killed as hung.
func (st *start) hangs(ctx context.Context) bool {
	if st.relaying.Load() > 0 {
		return false // The job may be waiting for the reader of its output, so this time does not count.
	}
	st.watchdog.poll(inspect.ReadCursors(st.dir))
	st.watchdog.setClosed(!st.jobLive())
	if attempt := st.watchdog.attempt(); attempt != st.record.Attempt {
		st.record.Attempt = attempt
		st.store(ctx)
	}
	if !st.watchdog.overdue() {
		return false
	}
	// A job trains on when its journal fails, which is mostly when the disk is
	// full. To kill it then would lose work that it has had no chance to save.
	// A job that has begun no attempt has no journal yet, and may well hang.
	ranks := append(rundir.JournalRanks(st.dir), 0)
	if !slices.ContainsFunc(ranks, st.withoutJournal) || st.snapshot(ctx).Attempt <= st.before.Attempt {
		return true
	}
	st.watchdog.silence = 0
	if !st.journalFailed {
		st.journalFailed = true
		st.logf("the job has no heartbeat, because its journal has failed: it is left to run, and a hang would go unnoticed")
	}
	return false
}

// askForDump sends SIGQUIT, on which a Go program prints its goroutines and ends.
func (st *start) askForDump() {
	st.logf("no heartbeat for %v; asking for a goroutine dump", st.watchdog.limit())
	st.tree.SignalAll(syscall.SIGQUIT)
	st.tree.SignalAll(syscall.SIGCONT) // in case it was stopped
	st.await(dumpTime, func() bool { return st.tree.Empty() && !st.jobLive() })
}
