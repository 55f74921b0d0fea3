package supervise

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
)

// A start runs the command once, on all local ranks.
type start struct {
	*supervisor
	record        rundir.Start
	before, after *inspect.Snapshot
	watchdog      *watchdog

	started int
	exits   chan exit
	ended   []exit // in the order in which they came
	relays  []*relay
	output  sync.Mutex // keeps the ranks' lines whole
	// relaying counts the relays that wait for their text to be taken.
	relaying atomic.Int32

	signal              os.Signal // the last signal passed on
	hung, journalFailed bool
	graceExpired        bool
}

// An exit is the end of a rank's process.
type exit struct {
	rank int
	*os.ProcessState
}

func (e exit) preempted() bool { return e.ExitCode() == cairn.ExitPreempted }
func (e exit) failed() bool    { return !e.Success() && !e.preempted() }

// signal returns the signal that killed the process, or nil.
func (e exit) signal() os.Signal {
	if status, ok := e.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return status.Signal()
	}
	return nil
}

// run returns when nothing is left of the start, and its record is complete.
// It fails only if the command cannot be started.
func (st *start) run(ctx context.Context) error {
	st.watchdog = newWatchdog(st.policy, st.before)
	st.log.switchTo(st.path(rundir.LogName(st.record.Number)))
	st.record.Started = time.Now().UTC()
	st.store(ctx)

	err := st.startRanks()
	if err == nil {
		st.watch(ctx)
	}
	st.tree.Kill()
	st.await(0, st.allEnded)
	st.await(releaseTime, func() bool { return !st.jobLive() })
	finishRelays(st.relays)

	st.after = st.snapshot(ctx)
	st.completeRecord(err == nil)
	st.store(ctx)
	return err
}

// store writes the start's record. No resume depends on it.
func (st *start) store(ctx context.Context) {
	if err := rundir.Write(ctx, st.local, rundir.StartName(st.record.Number), st.record); err != nil {
		st.logf("cannot record this start: %v", err)
	}
}

func (st *start) startRanks() error {
	world := max(st.policy.Ranks, 1)
	st.exits = make(chan exit, world)
	for rank := range world {
		if err := st.startRank(rank); err != nil {
			return fmt.Errorf("cannot start the command in %s: %w", st.command.Dir, err)
		}
		st.started++
	}
	return nil
}

func (st *start) startRank(rank int) error {
	cmd := exec.Command(st.command.Args[0], st.command.Args[1:]...)
	cmd.Dir = st.command.Dir
	if world := st.policy.Ranks; world > 0 {
		cmd.Env = append(cmd.Environ(), ranks.LocalEnvironment(rank, world)...)
	}
	var label string
	if st.policy.Ranks > 1 {
		label = fmt.Sprintf("[rank %d] ", rank)
	}
	// Results are passed on without the label, for programs to read.
	stdout, err := st.relay(st.Stdout, "", label)
	if err != nil {
		return err
	}
	defer stdout.Close()
	stderr, err := st.relay(st.Stderr, label, label)
	if err != nil {
		return err
	}
	defer stderr.Close()

	cmd.Stdout, cmd.Stderr = stdout, stderr
	proc, err := st.tree.Start(cmd)
	if err != nil {
		return err
	}
	go func() {
		<-proc.Exited()
		st.exits <- exit{rank, cmd.ProcessState}
	}()
	return nil
}

// relay returns a pipe that leads to w and to the log, each with its label.
func (st *start) relay(w io.Writer, label, logLabel string) (*os.File, error) {
	r, pipe, err := startRelay(st.policy.Ranks > 1, func(text []byte) {
		st.relaying.Add(1)
		defer st.relaying.Add(-1)
		_, _ = st.log.Write(labelled(logLabel, text))
		st.output.Lock()
		defer st.output.Unlock()
		_, _ = w.Write(labelled(label, text)) // The job goes on if nobody reads.
	})
	if err == nil {
		st.relays = append(st.relays, r)
	}
	return pipe, err
}
