package cairn

import (
	"context"
	"os"
	"os/signal"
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
}

func watchSignals(signals []os.Signal) *preemption {
	p := &preemption{wake: context.Background(), stopWake: func() {}}
	if len(signals) > 0 {
		p.signals, p.arrived = signals, make(chan os.Signal, 1)
		signal.Notify(p.arrived, signals...)
		p.wake, p.stopWake = signal.NotifyContext(p.wake, signals...)
	}
	return p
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
// cause: the save that a signal asks for must outlive it.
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
	stop := context.AfterFunc(ctx, follow)
	return shielded, func() {
		stop()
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
	p.stopWake()
	if p.arrived != nil {
		signal.Stop(p.arrived)
	}
}
