package cairn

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

// A preemption watches for the signals that ask a run to save and end. They are
// only noted when they arrive, and acted on at a step boundary.
type preemption struct {
	signals []os.Signal
	// arrived is never drained, so that its length answers from any goroutine.
	arrived chan os.Signal
	// wake ends on a signal, to interrupt a wait for data.
	wake     context.Context
	stopWake context.CancelFunc

	// hopeless ends once a signal has come and the ranks that a save needs are not there.
	// They are looked for through group, which is nil until they have met.
	hopeless     context.Context
	group        atomic.Pointer[ranks.Group]
	at           atomic.Pointer[time.Time] // of the signal
	released     atomic.Bool
	stopWatching func()
}

// watchSignals calls heard, on another goroutine, when the first signal comes.
func watchSignals(signals []os.Signal, heard func()) *preemption {
	p := &preemption{wake: context.Background(), stopWake: func() {}, hopeless: context.Background(), stopWatching: func() {}}
	if len(signals) == 0 {
		return p
	}
	p.signals, p.arrived = signals, make(chan os.Signal, 1)
	signal.Notify(p.arrived, signals...)
	p.wake, p.stopWake = signal.NotifyContext(p.wake, signals...)

	var giveUp context.CancelCauseFunc
	p.hopeless, giveUp = context.WithCancelCause(p.hopeless)
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		<-p.wake.Done()
		if p.released.Load() && !p.requested() {
			return
		}
		p.at.Store(new(time.Now()))
		heard()
		if cause := p.awaitLoss(ctx); cause != nil {
			giveUp(cause)
		}
	})
	p.stopWatching = func() {
		stop()
		watching.Wait()
	}
	return p
}

// awaitLoss returns why the other ranks cannot be waited for, or nil once ctx has ended.
func (p *preemption) awaitLoss(ctx context.Context) error {
	for {
		switch g := p.group.Load(); {
		case g == nil && p.age() >= guard.Grace:
			return errors.New("cairn: ending on a signal, since the other ranks have not all started")
		case g != nil && len(g.Silent()) > 0:
			return fmt.Errorf("cairn: ending on a signal without a save, since %s shows no sign of life", ranks.Names(g.Silent(), g.World))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// age returns the time since the signal, or zero.
func (p *preemption) age() time.Duration {
	if at := p.at.Load(); at != nil {
		return time.Since(*at)
	}
	return 0
}

// explain replaces the error of a wait that was given up with the reason for that.
func (p *preemption) explain(err error) error {
	if p.hopeless.Err() != nil && errors.Is(err, context.Canceled) {
		return context.Cause(p.hopeless)
	}
	return err
}

func (p *preemption) requested() bool { return len(p.arrived) > 0 }

// behind reports whether a context that has ended did so because of one of the
// signals, as that of a signal.NotifyContext does.
func (p *preemption) behind() bool {
	if p.arrived != nil {
		// Listeners get a signal one after another. Stop waits until all have.
		flush := make(chan os.Signal, 1)
		signal.Notify(flush, p.signals...)
		signal.Stop(flush)
	}
	return p.requested()
}

// shield returns a context that ends with ctx, unless one of the signals is the
// cause: the save that a signal asks for must outlive it. It also ends once that save
// is hopeless.
func (p *preemption) shield(ctx context.Context) (context.Context, func()) {
	shielded, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	follow := func() {
		if !p.behind() {
			cancel(context.Cause(ctx))
		}
	}
	if ctx.Err() != nil {
		follow()
	}
	stop, stopHoping := context.AfterFunc(ctx, follow), context.AfterFunc(p.hopeless, func() { cancel(nil) })
	return shielded, func() {
		stop()
		stopHoping()
		cancel(nil)
	}
}

// expose returns a context that ends with ctx, and on one of the signals.
func (p *preemption) expose(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(p.wake, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// release gives the signals back their earlier effect.
func (p *preemption) release() {
	p.released.Store(true)
	p.stopWake()
	if p.arrived != nil {
		signal.Stop(p.arrived)
	}
}
