package guard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// A call is one call of a back end, or a file for as long as it is open. The store's
// mutex guards it.
type call struct {
	store        *Store
	verb, name   string
	queue        queue
	outer, inner context.Context
	cancel       context.CancelCauseFunc
	timer        *time.Timer

	// waiting counts the goroutines that are inside the back end, since entered.
	waiting int
	entered time.Time
	// retrying is the failure of a request that the back end is repeating.
	retrying error
}

// A queue is all calls of one kind below one top folder. The files of a save share
// connections, so one may stand still while the others move. But a store that can be read
// may still take no writes.
type queue struct {
	folder string
	writes bool
}

type callKey struct{}

// Moved lets a back end report progress within the call that ctx belongs to.
func Moved(ctx context.Context) { report(ctx, (*call).moved) }

// Retrying lets a back end report a failed request that it is going to repeat.
func Retrying(ctx context.Context, err error) {
	if notify, ok := ctx.Value(retryKey{}).(func()); ok {
		notify()
	}
	report(ctx, func(c *call) {
		c.retrying = err
		c.failed(err)
	})
}

type retryKey struct{}

// OnRetry returns a context under which each call of [Retrying] also calls notify.
func OnRetry(ctx context.Context, notify func()) context.Context {
	return context.WithValue(ctx, retryKey{}, notify)
}

func report(ctx context.Context, change func(*call)) {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		c.store.mu.Lock()
		defer c.store.mu.Unlock()
		change(c)
	}
}

const reading, listing = "reading", "listing"

func (s *Store) begin(ctx context.Context, verb, name string) *call {
	c := &call{store: s, verb: verb, name: name, outer: ctx, waiting: 1, entered: time.Now()}
	c.queue.folder, _, _ = strings.Cut(name, "/")
	c.queue.writes = verb != reading && verb != listing
	c.inner, c.cancel = context.WithCancelCause(context.WithValue(ctx, callKey{}, c))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[c] = struct{}{}
	c.timer = time.AfterFunc(tick, c.review)
	return c
}

func (c *call) close() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	delete(c.store.calls, c)
	c.timer.Stop()
	c.cancel(nil)
}

// enter and leave bracket a wait for the back end.
func (c *call) enter() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.waiting++; c.waiting == 1 {
		c.entered = time.Now()
	}
}

func (c *call) leave(progressed bool) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.waiting--
	if progressed {
		c.moved()
	}
}

func (c *call) moved() {
	c.store.moved[c.queue], c.retrying = time.Now(), nil
	if c.provesRecovery() {
		c.store.gaveUp = false
	}
}

// provesRecovery reports whether the call's success shows that the store's fault has passed.
func (c *call) provesRecovery() bool { return c.queue.writes || !c.store.writesFail }

// failed notes a fault that may pass.
func (c *call) failed(err error) {
	s := c.store
	if s.fault.Err == nil {
		s.fault.Since = c.quietSince()
	}
	s.fault.Err, s.writesFail = err, s.writesFail || c.queue.writes
}

func (c *call) quietSince() time.Time {
	if moved := c.store.moved[c.queue]; moved.After(c.entered) {
		return moved
	}
	return c.entered
}

func (c *call) unanswered() error {
	if c.retrying != nil {
		return fmt.Errorf("%s %s/%s: %w", c.verb, c.store, c.name, c.retrying)
	}
	return fmt.Errorf("%s %s/%s: no answer for %v", c.verb, c.store, c.name, time.Since(c.quietSince()).Round(time.Second))
}

// review runs each second. It only cancels a context, so a slow system call, such as
// the sync of a large file, still ends well.
func (c *call) review() {
	s := c.store
	s.mu.Lock()
	if _, open := s.calls[c]; !open {
		s.mu.Unlock()
		return
	}
	c.timer.Reset(tick)
	var warning error
	switch quiet := time.Since(c.quietSince()); {
	case c.waiting == 0:
	case s.signalled && (quiet >= Grace || s.gaveUp && quiet >= tick/2):
		c.cancel(gaveUp(c.unanswered()))
	case s.limit > 0 && (quiet >= s.limit || c.retrying != nil && quiet >= downAfter):
		c.cancel(c.unanswered())
	case quiet >= noticeable && time.Since(s.warned) >= Reminder:
		s.warned, warning = time.Now(), c.unanswered()
	}
	s.mu.Unlock()
	if warning != nil {
		s.Log.Warn("waiting for the store", "cause", warning)
	}
}

// result ends a wait, and returns its error as the caller is to see it.
func (c *call) result(err error) error {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	c.waiting--
	if err != nil && c.outer.Err() != nil {
		return err
	}
	cut := err != nil && c.inner.Err() != nil
	if cut {
		err = context.Cause(c.inner)
	}
	if !cut && (err == nil || err == io.EOF || !mayPass(err)) { //nolint:errorlint // Only ReadAt's own EOF is an answer.
		c.moved()
		if c.provesRecovery() {
			s.fault, s.writesFail = Fault{}, false
		}
		return err
	}
	c.failed(err)
	switch {
	case errors.Is(err, errGaveUp):
		s.gaveUp = true
		return err
	case s.signalled && (s.gaveUp || time.Since(s.fault.Since) >= Grace):
		s.gaveUp = true
		return gaveUp(err)
	}
	return unavailableError{err}
}
