// Package supervise runs a job's command, and restarts it when it crashes or hangs.
package supervise

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// firstPause is the wait before a restart. It doubles while there is no progress.
const (
	firstPause = 100 * time.Millisecond
	maxPause   = 30 * time.Second
)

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
	family  *subprocess.Family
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

// sayf writes to the user, and to the log of the present launch.
func (s *supervisor) sayf(format string, args ...any) {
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

	if s.family, err = subprocess.NewFamily(exec.Command(s.Guard[0], s.Guard[1:]...)); err != nil {
		return err
	}
	defer s.family.Close()
	defer s.log.close()
	if err = s.keepRunning(ctx); err != nil {
		fmt.Fprintln(&s.log, err) // The caller tells the user.
	}
	return err
}

// keepRunning launches the command until it succeeds, is preempted or is given up.
func (s *supervisor) keepRunning(ctx context.Context) error {
	var best reach // of our own launches, since a rollback may have left earlier steps
	now, number := s.progress(ctx), s.lastLaunch(ctx)
	for futile, pause := 0, firstPause; ; futile++ {
		number++
		l := &launch{supervisor: s, record: rundir.Launch{Number: number}, before: now}
		if err := l.run(ctx); err != nil {
			return err
		}
		switch now = l.after; {
		case l.record.Unsaved:
			return fmt.Errorf("%s, and had not saved; %s", l.summary(), s.wayOn(now))
		case l.record.Cause == rundir.Preemption:
			return fmt.Errorf("%w; continue with: cairn resume %s", cairn.ErrPreempted, quote(s.dir))
		case l.record.Succeeded():
			if step, finished := s.finished(ctx); finished {
				s.sayf("the run is finished, at step %d", step)
			}
			return nil
		case l.signal != nil:
			return fmt.Errorf("%s; not restarting after %s", l.summary(), signalName(l.signal))
		case best.extend(now.reach):
			futile, pause = 0, firstPause
		}
		if futile >= s.policy.Restarts {
			return fmt.Errorf("%s; giving up after %d restarts without progress\n%s", l.summary(), futile, l.diagnosis())
		}

		s.sayf("%s; restarting in %v", l.summary(), pause)
		select {
		case <-time.After(pause):
			pause = min(2*pause, maxPause)
		case sig := <-s.signals:
			return fmt.Errorf("%s while waiting to restart; %s", signalName(sig), s.wayOn(now))
		}
	}
}

func (s *supervisor) wayOn(p progress) string {
	return fmt.Sprintf("continue from step %d with: cairn resume %s", p.base, quote(s.dir))
}
