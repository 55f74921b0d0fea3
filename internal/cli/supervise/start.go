package supervise

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

// A start runs the command once, on all of a node's ranks. It keeps the node's report up to date.
type start struct {
	*node
	*startReport
	number  int
	monitor *monitor
	tick    <-chan time.Time
	// told is the leader's latest instruction, or a stop if the leader is lost.
	told instruction

	started int
	exits   chan exit
	relays  []*relay
	output  sync.Mutex // keeps the ranks' lines whole
	// relaying counts the relays that wait for their text to be taken.
	relaying atomic.Int32
	stacks   stacks
}

// run returns when nothing is left of the start.
func (st *start) run(in instruction) {
	st.report.Start = startReport{Run: in.ID}
	st.startReport, st.number, st.told = &st.report.Start, in.Run.Start, in
	st.log.switchTo(st.path(rundir.LogName(st.Place.Node, st.number)))
	st.monitor = st.newMonitor(in.Run.Attempt)
	st.tick = time.Tick(st.monitor.interval)

	if err := st.startRanks(in.Run); err != nil {
		st.Error = err.Error()
	}
	st.done(in.ID)
	if st.Error == "" {
		st.watch()
	}
	st.tree.Kill()
	st.await(0, st.allEnded)
	st.await(releaseTime, func() bool { return !st.monitor.jobLive() })
	finishRelays(st.relays)
	st.storeStacks()

	st.Health, st.Cursors = st.monitor.close()
	st.Ended = true
	st.post(true)
}

func (st *start) startRanks(run runDetails) error {
	st.exits = make(chan exit, st.copies())
	for local := range st.copies() {
		if err := st.startRank(local, run); err != nil {
			return fmt.Errorf("cannot start the command in %s: %w", st.command.Dir, err)
		}
		st.started++
	}
	return nil
}

func (st *start) startRank(local int, run runDetails) error {
	rank := st.Place.Node*st.copies() + local
	cmd := exec.Command(st.command.Args[0], st.command.Args[1:]...)
	cmd.Dir = st.command.Dir
	cmd.Env = append(append(cmd.Environ(), st.environment(local, run)...), st.monitor.environment()...)
	var label string
	if st.Place.Nodes*st.copies() > 1 {
		label = fmt.Sprintf("[rank %d] ", rank)
	}
	// Results are passed on without the label, for programs to read.
	stdout, err := st.relay(label, func(text []byte) { _, _ = st.Stdout.Write(text) })
	if err != nil {
		return err
	}
	defer stdout.Close()
	stderr, err := st.relay(label, func(text []byte) {
		st.stacks.add(rank, text)
		_, _ = st.Stderr.Write(labelled(label, text))
	})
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
		st.exits <- exitOf(rank, cmd.ProcessState)
	}()
	return nil
}

func exitOf(rank int, state *os.ProcessState) exit {
	e := exit{Rank: rank, Code: state.ExitCode(), Text: state.String(), Time: time.Now().UTC()}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		e.Code, e.Signal = 0, status.Signal()
	}
	return e
}

// relay returns a pipe that leads to the log and to emit. The job goes on if emit cannot write.
func (st *start) relay(label string, emit func([]byte)) (*os.File, error) {
	r, pipe, err := startRelay(label != "", func(text []byte) {
		st.relaying.Add(1)
		defer st.relaying.Add(-1)
		_, _ = st.log.Write(labelled(label, text))
		st.output.Lock()
		defer st.output.Unlock()
		emit(text)
	})
	if err == nil {
		st.relays = append(st.relays, r)
	}
	return pipe, err
}
