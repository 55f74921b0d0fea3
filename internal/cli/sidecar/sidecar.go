// Package sidecar is the engine of a Python trainer: a child process that holds the trainer's run and
// its loaders. The folder python has the other side.
//
// The two take turns, so neither needs a thread for the other. Python sends a request, and waits for
// its result. Before that the sidecar may call back any number of times, as for the tensors of a save.
// A whole training loop is one request, with a callback for each batch:
//
//	Python:   batches         (a step)            answers        answers         (a step) …
//	sidecar:          batch             describe           copy           batch
//
// Three things join the processes. None has a name, so no other user can reach them:
//
//   - A socket carries the messages (channel.go).
//   - Two files in memory carry the bytes: one the tensors (state.go), and one the batches (parcel.go).
//   - The lifeline, the sidecar's standard input, carries what cannot wait for a turn. Its end tells
//     the sidecar that the trainer has died.
package sidecar

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/cairn/cairn/internal/engine"
)

// What the trainer writes to the lifeline.
const (
	askToPreempt = 'p'
	askToClose   = 'c'
)

// A session is the sidecar's state. All but its lifeline runs on one goroutine.
type session struct {
	*channel
	// preemption ends when the trainer has got a signal.
	preemption context.Context
	preempt    context.CancelFunc

	batches *memory
	state   *state
	feeds   map[int]openFeed
	// sets holds the data sets of the feed that is being made.
	sets []io.Closer

	attempt *engine.Attempt // nil without a run
	// opened passes attempt to the lifeline's goroutine.
	opened chan *engine.Attempt
	output io.Writer
}

// Serve answers a trainer until it closes the session or dies. The error is that of closing its run.
func Serve(ctx context.Context, socket *os.File, lifeline io.Reader) error {
	// A terminal or a scheduler signals the whole group. What that means is for the trainer to say.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGUSR1)
	// With a heap of a few MB, the collector would run every few steps. These pages are never touched.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	s, err := newSession(socket)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan struct{})
	go s.watch(lifeline, cancel, served)

	_, err = s.await(ctx)
	close(served)
	if errors.Is(err, errTrainerGone) {
		err = nil
	}
	// The trainer's end of the socket goes first. Only the lifeline tells whether it has died.
	_ = socket.Close()
	<-ctx.Done()
	return errors.Join(err, s.close())
}

func newSession(socket *os.File) (*session, error) {
	s := &session{feeds: make(map[int]openFeed), opened: make(chan *engine.Attempt, 1)}
	s.preemption, s.preempt = context.WithCancel(context.Background())
	s.channel = newChannel(socket, s.requests(), s.applyNotes)
	tensors, err := newMemory("cairn-tensors")
	if err != nil {
		return nil, err
	}
	if s.batches, err = newMemory("cairn-batches"); err != nil {
		return nil, err
	}
	s.state = &state{channel: s.channel, memory: tensors}
	return s, s.share(tensors.file, s.batches.file)
}

// watch follows the lifeline, and cancels the requests once the trainer wants nothing more.
func (s *session) watch(lifeline io.Reader, cancel func(), served <-chan struct{}) {
	for word := make([]byte, 1); ; {
		if _, err := io.ReadFull(lifeline, word); err != nil {
			break
		}
		switch word[0] {
		case askToPreempt:
			s.preempt()
		case askToClose:
			cancel()
		}
	}
	select {
	case attempt := <-s.opened:
		attempt.Abandon()
	default:
	}
	cancel()
	// Once preempted, a save no longer waits for a silent store or for dead ranks. But a request would
	// outlive its context, so it has to end first.
	<-served
	s.preempt()
}

// close waits for a save in the background.
func (s *session) close() (err error) {
	if s.attempt != nil {
		err = s.attempt.Close()
	}
	for _, f := range s.feeds {
		err = errors.Join(err, f.close())
	}
	return errors.Join(err, s.state.memory.free(), s.batches.free())
}
