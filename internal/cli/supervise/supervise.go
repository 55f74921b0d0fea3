// Package supervise runs a job's command, and restarts it when it crashes or hangs.
package supervise

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// firstPause is the wait before a restart. It doubles while there is no progress.
const (
	firstPause = 100 * time.Millisecond
	maxPause   = 30 * time.Second
)

// storeTimeout bounds the reading of a snapshot, since the store may be remote.
const storeTimeout = 20 * time.Second

// DefaultPolicy does not look for hangs, since only a job's owner knows how long
// a step may take.
var DefaultPolicy = rundir.Policy{Restarts: 3, Grace: 10 * time.Minute}

// preemptions are the signals that ask a job to save and end.
var preemptions = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1}

// Options tie a supervisor to its process.
type Options struct {
	// The command writes to Stdout and Stderr. The supervisor writes to Stderr.
	Stdout, Stderr io.Writer
	// Guard is a command line that calls [subprocess.Guard].
	Guard []string
}

type supervisor struct {
	Options
	dir     string
	local   storage.Backend // dir itself, wherever the checkpoints are
	command rundir.Command
	policy  rundir.Policy
	signals chan os.Signal
	tree    *subprocess.Tree
	log     logFile
}

func newSupervisor(dir string, opts Options) (*supervisor, error) {
	if strings.Contains(dir, "://") {
		return nil, fmt.Errorf("%s is a URL: give the run's folder on this machine, even if its checkpoints are elsewhere", dir)
	}
	local, err := storage.Dir(dir)
	if err != nil {
		return nil, err
	}
	return &supervisor{
		Options: opts,
		dir:     local.String(),
		local:   local,
		signals: make(chan os.Signal, 1),
		log:     logFile{warnings: opts.Stderr},
	}, nil
}

func (s *supervisor) path(name string) string { return filepath.Join(s.dir, name) }

// logf writes to the user, and to the log of the present start.
func (s *supervisor) logf(format string, args ...any) {
	fmt.Fprintf(io.MultiWriter(&s.log, s.Stderr), "cairn: "+format+"\n", args...)
}

func (s *supervisor) supervise(ctx context.Context) (err error) {
	signal.Notify(s.signals, preemptions...)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(s.signals, syscall.SIGHUP)
	}
	defer signal.Stop(s.signals)
	// A reader of our output that goes away must not take the job with it.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)

	if s.tree, err = subprocess.NewTree(s.Guard); err != nil {
		return err
	}
	defer s.tree.Close()
	defer s.log.close()
	err = s.keepRunning(ctx)
	if err != nil {
		fmt.Fprintln(&s.log, err) // The caller tells the user.
	}
	return err
}

// keepRunning starts the command until it succeeds, is preempted or is given up.
func (s *supervisor) keepRunning(ctx context.Context) error {
	// Earlier starts set no mark, since a rollback may have undone their steps.
	var best highWater
	starts, _ := rundir.Starts(ctx, s.local) // The job reports an unreadable folder better.
	now, number := s.snapshot(ctx), slices.Max(append(starts, 0))
	for restarts, pause := 0, firstPause; ; restarts++ {
		number++
		st := &start{supervisor: s, record: rundir.Start{Number: number}, before: now}
		if err := st.run(ctx); err != nil {
			return err
		}
		now = st.after
		switch {
		case st.record.Unsaved:
			return fmt.Errorf("%s, and had not saved; %s", st.summary(), s.resumeAdvice(now))
		case st.record.Cause == rundir.Preemption:
			return fmt.Errorf("%w; continue with: cairn resume %s", cairn.ErrPreempted, quote(s.dir))
		case st.record.Succeeded():
			// Only a new snapshot holds the final record of this start.
			if s.snapshot(ctx).NothingLeft() {
				s.logf("the run is finished, at step %d", now.End.Step)
			}
			return nil
		case st.signal != nil:
			return fmt.Errorf("%s; not restarting after %s", st.summary(), signalName(st.signal))
		case best.raise(now):
			restarts, pause = 0, firstPause
		}
		if restarts >= s.policy.Restarts {
			return fmt.Errorf("%s; giving up after %d restarts without progress\n%s", st.summary(), restarts, st.diagnosis())
		}

		s.logf("%s; restarting in %v", st.summary(), pause)
		select {
		case <-time.After(pause):
			pause = min(2*pause, maxPause)
		case sig := <-s.signals:
			return fmt.Errorf("%s while waiting to restart; %s", signalName(sig), s.resumeAdvice(now))
		}
	}
}

func (s *supervisor) resumeAdvice(now *inspect.Snapshot) string {
	return fmt.Sprintf("continue from step %d with: cairn resume %s", now.ResumeStep(), quote(s.dir))
}

func (s *supervisor) snapshot(ctx context.Context) *inspect.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return inspect.Latest(ctx, s.local)
}

// A highWater is the furthest that a run has come.
type highWater struct {
	steps int64 // summed over the ranks, since they need not be at the same step
	saved int64
}

// raise reports whether a snapshot shows progress beyond the mark.
func (h *highWater) raise(now *inspect.Snapshot) bool {
	var steps int64
	for _, mark := range now.Cursors {
		steps += mark.Step
	}
	was := *h
	*h = highWater{max(h.steps, steps), max(h.saved, now.Head.Step)}
	return *h != was
}
