// Package supervise runs a job's command, and restarts it when it crashes or hangs.
//
// A job has one supervisor on each node. Each runs a [node], which starts and ends that
// machine's processes. The supervisor of node 0 also runs the [leader], which decides for all.
// The two talk only through a [board]: the leader posts one instruction, and each node one
// report. So a job on one machine works as a job on many does, with a board that needs no store.
//
//	messages.go  the instructions and the reports
//	board.go     how they travel, and how a node is found lost
//	leader.go    gather the nodes, start, and decide on a restart
//	watchdog.go  whether the job hangs, and which rank is stuck
//	node.go      follow the instructions
//	start.go     the processes of one start on one node
package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// storeTimeout bounds a call of a store, which may be remote.
const storeTimeout = 20 * time.Second

// DefaultPolicy is that of a command without flags.
var DefaultPolicy = rundir.Policy{Restarts: 3, Grace: 10 * time.Minute, NodeTimeout: 10 * time.Minute, LogBytes: 256 << 20}

// ErrPodEnded is wrapped by the error of a pod that got a signal and has not saved. Its Job is
// to replace it, unlike one that has given up.
var ErrPodEnded = errors.New("this pod was asked to end")

// preemptions are the signals that ask a job to save and end.
var preemptions = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1}

// Options tie a supervisor to its process.
type Options struct {
	// The command writes to Stdout and Stderr. The supervisor writes to Stderr.
	Stdout, Stderr io.Writer
	// Guard is a command line that calls [subprocess.Guard].
	Guard []string
	Place Place
}

// A supervisor is what the node and the leader share.
type supervisor struct {
	Options
	dir     string
	local   storage.Backend // dir itself, wherever the checkpoints are
	command rundir.Command
	policy  rundir.Policy
	lock    *rundir.Lock // of the node
	board   *board
	log     logFile
}

func newSupervisor(dir string, opts Options) (*supervisor, error) {
	if storage.IsURL(dir) {
		return nil, errors.New("the run is a URL: give its folder on this machine, even if its checkpoints are elsewhere")
	}
	local, err := storage.Dir(dir)
	if err != nil {
		return nil, err
	}
	return &supervisor{Options: opts, dir: local.String(), local: local, log: logFile{warnings: opts.Stderr}}, nil
}

func (s *supervisor) path(name string) string { return filepath.Join(s.dir, name) }

// alone reports whether the job has one node.
func (s *supervisor) alone() bool { return s.Place.Nodes == 1 }

// copies is how many processes each node starts.
func (s *supervisor) copies() int { return max(s.policy.Ranks, 1) }

// logf writes to the user, and to the log of the present start.
func (s *supervisor) logf(format string, args ...any) {
	fmt.Fprintf(io.MultiWriter(&s.log, s.Stderr), "cairn: "+format+"\n", args...)
}

func (s *supervisor) supervise(ctx context.Context) (err error) {
	n := &node{supervisor: s, signals: make(chan os.Signal, 1)}
	signal.Notify(n.signals, preemptions...)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(n.signals, syscall.SIGHUP)
	}
	defer signal.Stop(n.signals)
	// A reader of our output that goes away must not take the job with it.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)

	if s.board, err = s.openBoard(ctx); err != nil {
		return err
	}
	defer s.board.close()
	if n.tree, err = subprocess.NewTree(s.Guard); err != nil {
		return err
	}
	defer n.tree.Close()
	s.log.limit = s.policy.LogBytes
	defer s.log.close()

	for err = errStaying; errors.Is(err, errStaying); {
		err = s.superviseOnce(ctx, n)
	}
	if err != nil && n.report.Signal != 0 && schedulerReplacesNodes() && !errors.Is(err, cairn.ErrPreempted) {
		err = fmt.Errorf("%w: %w", ErrPodEnded, err)
	}
	if err != nil {
		fmt.Fprintln(&s.log, err) // The caller tells the user.
	}
	return err
}

// superviseOnce returns when the job has ended on this node.
func (s *supervisor) superviseOnce(ctx context.Context, n *node) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var leading sync.WaitGroup
	if s.Place.Node == 0 {
		leading.Go(func() { newLeader(s).lead(ctx) })
	}
	err := n.follow()
	if errors.Is(err, errReplaced) {
		cancel()
	}
	leading.Wait()
	return err
}

func (s *supervisor) snapshot(ctx context.Context) *inspect.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return inspect.Latest(ctx, s.local)
}
