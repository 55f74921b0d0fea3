package supervise

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

const (
	// errorTime is for the other ranks to report the error that one rank has died of.
	errorTime = 500 * time.Millisecond
	// dumpTime is for a hung job to print its stacks.
	dumpTime = 5 * time.Second
	// releaseTime is for the kernel to free a killed job's memory, and then its locks.
	releaseTime = time.Minute

	awaitInterval = 25 * time.Millisecond
)

// watch returns when whatever is left of the start is to be killed.
func (st *start) watch() {
	if sig := st.report.Signal; sig != 0 {
		st.pass(sig)
	}
	for st.told.Do == doRun && !st.allEnded() && !st.saving() && !slices.ContainsFunc(st.Exits, exit.failed) {
		st.next(nil)
	}
	switch {
	case st.hung(), st.saving():
	case st.told.Do == doRun && !slices.ContainsFunc(st.Exits, exit.failed):
		return
	default:
		// If a scheduler signals every process, the supervisor's signal may be yet to come.
		st.await(errorTime, st.over)
	}
	if st.saving() {
		st.awaitSave()
	}
	if st.hung() {
		st.dumpStacks()
	}
}

func (st *start) hung() bool { return st.told.Do == doFreeze || st.told.Do == doDump }

// next waits for one event, or for wake, and deals with it.
func (st *start) next(wake <-chan time.Time) {
	v := st.board.view()
	if st.follows(v) {
		return
	}
	select {
	case <-wake:
	case <-v.changed:
	case sig := <-st.signals:
		st.pass(st.noteSignal(sig))
		st.post(true)
	case e := <-st.exits:
		if slices.Contains(preemptions, os.Signal(e.Signal)) && st.Passed == 0 && st.held(rundir.JobLock(e.Rank)) {
			st.pass(e.Signal) // The signal has killed a wrapper, and was meant for the job beneath.
		}
		st.Exits = append(st.Exits, e)
		st.post(true)
	case <-st.tick:
		st.tree.DropEnded()
		// The job may be waiting for the reader of its output, and then this time does not count.
		st.Health = st.monitor.poll(st.relaying.Load() == 0)
		st.post(false)
	}
}

// follows takes in a new instruction, and reports whether there was one.
func (st *start) follows(v view) bool {
	in := st.instruction(v)
	if v.replaced || v.lost(0) || in.ID.Leader != st.Run.Leader {
		in = instruction{Do: doStop, Note: "node 0 is lost, or this node was given up: ending its ranks"}
	}
	if in.ID == st.told.ID || st.told.Do == doStop {
		return false
	}
	st.told = in
	if in.ID == (instructionID{}) {
		st.logf("%s", in.Note)
	}
	if in.Signal != 0 && st.Passed == 0 {
		st.pass(in.Signal)
	}
	return true
}

// await reports whether done became true within limit, or at all if that is 0.
func (st *start) await(limit time.Duration, done func() bool) bool {
	for began := time.Now(); !done(); {
		if limit > 0 && time.Since(began) >= limit {
			return false
		}
		st.next(time.After(awaitInterval))
		st.tree.DropEnded()
	}
	return true
}

func (st *start) allEnded() bool { return len(st.Exits) == st.started }

// over reports whether the job has ended too. allEnded is not enough: a wrapper such as
// a shell may die of a signal while the job beneath it is still saving.
func (st *start) over() bool { return st.allEnded() && !st.monitor.jobLive() }

// saving reports whether the job has been preempted, on this node or another.
func (st *start) saving() bool {
	return st.Passed != 0 || st.told.Do == doSave || slices.ContainsFunc(st.Exits, exit.preempted)
}

func (st *start) pass(sig syscall.Signal) {
	st.Passed = sig
	st.tree.Signal(sig)
	st.logf("passed on %s", signalName(sig))
}

// awaitSave gives a preempted job its grace period, unless it hangs.
func (st *start) awaitSave() {
	stepped := st.monitor.stepped()
	st.GraceExpired = !st.await(st.policy.Grace, func() bool {
		if stepped || st.hung() {
			return st.hung() || st.over()
		}
		// A Go program ignores SIGUSR1 until its run has started.
		stepped = st.monitor.stepped()
		if stepped && st.Passed == syscall.SIGUSR1 {
			st.tree.Signal(st.Passed)
		}
		// A rank that died in start-up leaves the others waiting, with nothing to save.
		return st.over() || !stepped && slices.ContainsFunc(st.Exits, func(e exit) bool { return e.failed() && !st.held(rundir.JobLock(e.Rank)) })
	})
}

// dumpStacks sends SIGQUIT, on which a Go program prints its goroutines and ends.
func (st *start) dumpStacks() {
	st.tree.SignalAll(syscall.SIGSTOP)
	if st.told.Do == doFreeze {
		st.done(st.told.ID)
		st.await(0, func() bool { return st.told.Do != doFreeze })
	}
	st.stacks.begin(min(maxStacks, st.policy.LogBytes/logSegments/int64(st.copies())))
	st.tree.SignalAll(syscall.SIGQUIT)
	st.tree.SignalAll(syscall.SIGCONT)
	st.await(dumpTime, func() bool { return st.tree.Empty() && !st.monitor.jobLive() })
}
