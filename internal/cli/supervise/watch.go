package supervise

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

const (
	// lastWords is for the other ranks to report an error that one has died of.
	lastWords = 500 * time.Millisecond
	// dumpTime is for a hung job to print its goroutines.
	dumpTime = 5 * time.Second
	// releaseTime is for the kernel to free a killed job's memory, and then its locks.
	releaseTime = time.Minute

	awaitInterval = 25 * time.Millisecond
)

// watch returns when whatever is left of the launch is to be killed.
func (l *launch) watch(ctx context.Context) {
	tick := time.NewTicker(l.pulse.interval())
	defer tick.Stop()
	for !l.allEnded() {
		select {
		case sig := <-l.signals:
			l.pass(sig)
			l.awaitSave()
			return
		case e := <-l.exits:
			l.ended = append(l.ended, e)
			if e.preempted() {
				l.awaitSave()
				return
			}
			if e.failed() {
				l.afterFailure(e)
				return
			}
		case <-tick.C:
			l.family.Forget()
			if l.hung = l.hangs(ctx); l.hung {
				l.askForDump()
				return
			}
		}
	}
}

// afterFailure lets the rest of the launch report an error, or save if the failure
// turns out to be a preemption.
func (l *launch) afterFailure(e exit) {
	if sig := e.signal(); slices.Contains(preemptions, sig) && l.held(rundir.JobLock(e.rank)) {
		l.pass(sig) // It has killed a wrapper, and was meant for the job beneath.
	} else {
		// If a scheduler signals every process, ours may be yet to come.
		l.await(lastWords, l.over)
	}
	if l.signal != nil {
		l.awaitSave()
	}
}

func (l *launch) allEnded() bool { return len(l.ended) == l.started }

// over asks for more than allEnded: a wrapper such as a shell may die of a signal
// while the job beneath it is still saving.
func (l *launch) over() bool { return l.allEnded() && !l.jobLive() }

func (l *launch) pass(sig os.Signal) {
	if sig == syscall.SIGHUP {
		sig = syscall.SIGTERM // A lost terminal is a reason to save.
	}
	l.signal = sig
	l.family.Signal(sig)
	l.sayf("passed on %s", signalName(sig))
}

// await reports whether done became true within limit, or at all if that is 0.
// Meanwhile it notes exits and passes on signals.
func (l *launch) await(limit time.Duration, done func() bool) bool {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	for !done() {
		select {
		case sig := <-l.signals:
			l.pass(sig)
		case e := <-l.exits:
			l.ended = append(l.ended, e)
		case <-time.After(awaitInterval):
			l.family.Forget()
		case <-expired:
			return false
		}
	}
	return true
}

// awaitSave gives a preempted job its grace period.
func (l *launch) awaitSave() {
	l.graceExpired = !l.await(l.policy.Grace, func() bool {
		if !l.pulse.stepped() {
			// A Go program ignores SIGUSR1 until its run has started.
			if l.pulse.take(readCursors(l.dir)); l.pulse.stepped() && l.signal == syscall.SIGUSR1 {
				l.family.Signal(l.signal)
			}
		}
		// A rank that died in start-up leaves the others waiting, with nothing to save.
		if !l.pulse.stepped() && slices.ContainsFunc(l.ended, func(e exit) bool { return e.failed() && !l.held(rundir.JobLock(e.rank)) }) {
			return true
		}
		return l.over()
	})
}

// hangs takes the launch's pulse.
func (l *launch) hangs(ctx context.Context) bool {
	if l.relaying.Load() > 0 {
		return false // The job may be waiting for our reader, so this time does not count.
	}
	l.pulse.take(readCursors(l.dir))
	l.pulse.setClosed(!l.jobLive())
	if attempt := l.pulse.attempt(); attempt != l.record.Attempt {
		l.record.Attempt = attempt
		l.store(ctx)
	}
	if !l.pulse.overdue() {
		return false
	}
	// A job trains on when its journal fails, which is mostly when the disk is
	// full. To kill it then would lose work that it has had no chance to save.
	// It opens its journal right after it has begun its attempt.
	ranks := append(rundir.JournalRanks(l.dir), 0)
	if !slices.ContainsFunc(ranks, l.withoutJournal) || l.progress(ctx).attempt <= l.before.attempt {
		return true
	}
	if l.pulse.silence = 0; !l.mute {
		l.mute = true
		l.sayf("the job has no heartbeat, because its journal has failed: it is left to run, and a hang would go unnoticed")
	}
	return false
}

// askForDump sends SIGQUIT, on which a Go program prints its goroutines and ends.
func (l *launch) askForDump() {
	l.sayf("no heartbeat for %v; asking for a goroutine dump", l.pulse.allowance())
	l.family.SignalAll(syscall.SIGQUIT)
	l.family.SignalAll(syscall.SIGCONT) // in case it was stopped
	l.await(dumpTime, func() bool { return l.family.Empty() && !l.jobLive() })
}
