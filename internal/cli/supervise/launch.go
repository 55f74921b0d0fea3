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
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
)

// A launch is one start of the command, on all local ranks.
type launch struct {
	*supervisor
	record        rundir.Launch
	before, after progress
	pulse         *pulse

	started int
	exits   chan exit
	ended   []exit // in the order in which they came
	relays  []*relay
	output  sync.Mutex // keeps the ranks' lines whole
	// relaying counts the relays that wait for their text to be taken.
	relaying atomic.Int32

	signal       os.Signal // the last one passed on
	hung, mute   bool
	graceExpired bool
}

// An exit is the end of a rank's process.
type exit struct {
	rank int
	*os.ProcessState
}

func (e exit) preempted() bool { return e.ExitCode() == cairn.ExitPreempted }
func (e exit) failed() bool    { return !e.Success() && !e.preempted() }

// signal returns the one that killed the process, or nil.
func (e exit) signal() os.Signal {
	if status, ok := e.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return status.Signal()
	}
	return nil
}

// run returns when nothing is left of the launch, and its record is complete.
// It fails only if the command cannot be started.
func (l *launch) run(ctx context.Context) error {
	l.pulse = newPulse(l.policy, l.before)
	l.log.switchTo(l.path(rundir.LogName(l.record.Number)))
	l.record.Started = time.Now().UTC()
	l.store(ctx)

	err := l.start()
	if err == nil {
		l.watch(ctx)
	}
	l.family.Kill()
	l.await(0, l.allEnded)
	l.await(releaseTime, func() bool { return !l.jobLive() })
	finishRelays(l.relays)

	l.after = l.progress(ctx)
	l.conclude(err == nil)
	l.store(ctx)
	return err
}

// store writes the launch's record. No resume depends on it.
func (l *launch) store(ctx context.Context) {
	if err := rundir.Write(ctx, l.local, rundir.LaunchName(l.record.Number), l.record); err != nil {
		l.sayf("cannot record this start: %v", err)
	}
}

func (l *launch) start() error {
	world := max(l.policy.Ranks, 1)
	l.exits = make(chan exit, world)
	for rank := range world {
		if err := l.startRank(rank); err != nil {
			return fmt.Errorf("cannot start the command in %s: %w", l.command.Dir, err)
		}
		l.started++
	}
	return nil
}

func (l *launch) startRank(rank int) error {
	cmd := exec.Command(l.command.Args[0], l.command.Args[1:]...)
	cmd.Dir = l.command.Dir
	if world := l.policy.Ranks; world > 0 {
		cmd.Env = append(cmd.Environ(), ranks.LocalEnvironment(rank, world)...)
	}
	var label string
	if l.policy.Ranks > 1 {
		label = fmt.Sprintf("[rank %d] ", rank)
	}
	// Results are passed on without the label, for programs to read.
	stdout, err := l.relay(l.Stdout, "", label)
	if err != nil {
		return err
	}
	defer stdout.Close()
	stderr, err := l.relay(l.Stderr, label, label)
	if err != nil {
		return err
	}
	defer stderr.Close()

	cmd.Stdout, cmd.Stderr = stdout, stderr
	proc, err := l.family.Start(cmd)
	if err != nil {
		return err
	}
	go func() {
		<-proc.Exited()
		l.exits <- exit{rank, cmd.ProcessState}
	}()
	return nil
}

// relay returns a pipe that leads to w and to the log, each with its label.
func (l *launch) relay(w io.Writer, label, logLabel string) (*os.File, error) {
	r, pipe, err := startRelay(l.policy.Ranks > 1, func(text []byte) {
		l.relaying.Add(1)
		defer l.relaying.Add(-1)
		_, _ = l.log.Write(labelled(logLabel, text))
		l.output.Lock()
		defer l.output.Unlock()
		_, _ = w.Write(labelled(label, text)) // The job goes on if nobody reads.
	})
	if err == nil {
		l.relays = append(l.relays, r)
	}
	return pipe, err
}
