package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
)

// signals catches the signals that ask a run to save and end. They are only noted when
// they arrive. [Attempt.request] and [Attempt.outcome] act on them, at a step boundary.
//
// A program may tie its context to the same signals. Each wait therefore chooses between
// [signals.shield], which outlives a signal, and [signals.interruptible].
type signals struct {
	caught []os.Signal
	// arrived is never drained, so that its length answers from any goroutine.
	arrived chan os.Signal
	// preemption counts as a signal once it has ended.
	preemption context.Context
	// wake ends on a signal, to interrupt a wait for data.
	wake     context.Context
	stopWake context.CancelFunc

	// ranksLost ends once a signal has come and the ranks that a save needs are not there.
	// They are looked for through group, which is nil until they have met.
	ranksLost    context.Context
	group        atomic.Pointer[ranks.Group]
	at           atomic.Pointer[time.Time] // of the signal
	released     atomic.Bool
	stopWatching func()
}

// watchSignals calls heard, on another goroutine, when the first signal comes.
func watchSignals(preemption context.Context, caught []os.Signal, heard func()) *signals {
	s := &signals{caught: caught, preemption: preemption, wake: preemption, stopWake: func() {}}
	if len(caught) > 0 {
		s.arrived = make(chan os.Signal, 1)
		signal.Notify(s.arrived, caught...)
		s.wake, s.stopWake = signal.NotifyContext(preemption, caught...)
	}

	var giveUp context.CancelCauseFunc
	s.ranksLost, giveUp = context.WithCancelCause(context.Background())
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-s.wake.Done():
		case <-ctx.Done():
			return
		}
		if s.released.Load() && !s.received() {
			return
		}
		s.at.Store(new(time.Now()))
		heard()
		if cause := s.awaitLoss(ctx); cause != nil {
			giveUp(cause)
		}
	})
	s.stopWatching = func() {
		stop()
		watching.Wait()
	}
	return s
}

// awaitLoss returns why the other ranks cannot be waited for, or nil once ctx has ended.
func (s *signals) awaitLoss(ctx context.Context) error {
	for {
		switch g := s.group.Load(); {
		case g == nil && s.age() >= guard.Grace:
			return errors.New("cairn: ending on a signal, since the other ranks have not all started")
		case g != nil && len(g.Silent()) > 0:
			return fmt.Errorf("cairn: ending on a signal without a save, since %s sends no heartbeat", ranks.Names(g.Silent(), g.World))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// age returns the time since the signal, or zero.
func (s *signals) age() time.Duration {
	if at := s.at.Load(); at != nil {
		return time.Since(*at)
	}
	return 0
}

// explain replaces the error of a wait that was given up with the reason for that.
func (s *signals) explain(err error) error {
	if s.ranksLost.Err() != nil && errors.Is(err, context.Canceled) {
		return context.Cause(s.ranksLost)
	}
	return err
}

func (s *signals) received() bool { return len(s.arrived) > 0 || s.preemption.Err() != nil }

// delivered is like received, but also sees a signal that is still being delivered. So it
// tells whether a context has ended because of a signal, as that of signal.NotifyContext does.
func (s *signals) delivered() bool {
	if s.arrived != nil {
		// Listeners get a signal one after another. Stop waits until all have.
		flush := make(chan os.Signal, 1)
		signal.Notify(flush, s.caught...)
		signal.Stop(flush)
	}
	return s.received()
}

// shield returns a context that ends with ctx, unless one of the signals is the
// cause: the save that a signal asks for must outlive it. It also ends once the
// ranks that such a save needs are lost.
func (s *signals) shield(ctx context.Context) (context.Context, func()) {
	shielded, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	follow := func() {
		if !s.delivered() {
			cancel(context.Cause(ctx))
		}
	}
	if ctx.Err() != nil {
		follow()
	}
	stop, stopWatching := context.AfterFunc(ctx, follow), context.AfterFunc(s.ranksLost, func() { cancel(nil) })
	return shielded, func() {
		stop()
		stopWatching()
		cancel(nil)
	}
}

// interruptible returns a context that ends with ctx, and on one of the signals.
func (s *signals) interruptible(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.wake, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// release gives the signals back their earlier effect.
func (s *signals) release() {
	s.released.Store(true)
	s.stopWake()
	if s.arrived != nil {
		signal.Stop(s.arrived)
	}
}
