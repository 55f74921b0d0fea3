// Package guard protects a job from the code that cairn calls but does not control.
//
// [Call] runs a user's function, whose panic or io.EOF must not pass for cairn's own.
// [Watch] wraps a store. It logs the calls that go unanswered, tells the faults that
// may pass from those that cannot, and cuts short the waits that a job cannot afford.
package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/cairn/cairn/storage"
)

const (
	// noticeable is how long a wait lasts before it is logged.
	noticeable = 5 * time.Second
	// Reminder is how long it then takes to be logged again.
	Reminder = 30 * time.Second
	// Grace is how long a store or a rank may be silent once a signal has come.
	// Schedulers kill after 30 seconds.
	Grace = 15 * time.Second
	// downAfter is how long a store fails before it counts as down.
	downAfter = 10 * time.Second
	tick      = time.Second
)

// A Store is a back end whose calls are watched. Its errors wrap
// [storage.ErrUnavailable] if their cause may pass.
type Store struct {
	inner storage.Backend
	Log   *slog.Logger
	// allowed is the check of Require.
	allowed func() error

	mu    sync.Mutex
	calls map[*call]struct{}
	// moved holds when each queue last made progress.
	moved map[queue]time.Time
	// fault is the last one, unless a call has succeeded since: a write, if writesFail.
	fault      Fault
	writesFail bool
	warned     time.Time
	// limit is that of FailFast, or zero.
	limit time.Duration
	// After a signal, gaveUp is set while the store counts as lost.
	signalled, gaveUp bool
}

// A Fault is why a store cannot be used. The zero value is none.
type Fault struct {
	Since time.Time
	Err   error
}

// Watch returns b if it is watched already.
func Watch(b storage.Backend, log *slog.Logger) *Store {
	if s, ok := b.(*Store); ok {
		return s
	}
	return &Store{inner: b, Log: log, allowed: func() error { return nil }, calls: make(map[*call]struct{}), moved: make(map[queue]time.Time)}
}

// Require has the store fail for good once check does: it refuses all but reads of files, and
// [Store.GaveUp] ends the waits. Call it before the store is in use by several goroutines.
func (s *Store) Require(check func() error) { s.allowed = check }

// FailFast cuts a back end's own retries short once the store is down, and ends a
// call that makes no progress for the length of limit. It is for a caller that has
// other work, and tries again by itself.
func (s *Store) FailFast(limit time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = max(limit, downAfter)
}

// FailsFast reports whether FailFast has been called.
func (s *Store) FailsFast() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit > 0
}

// Signal says that the process has been asked to end. From then on, a store that
// makes no progress for [Grace] fails for good.
func (s *Store) Signal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.signalled = true
}

// GaveUp returns an error while the store has failed for good, after a signal or by [Store.Require].
func (s *Store) GaveUp() error {
	if err := s.allowed(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.gaveUp {
		return nil
	}
	return gaveUp(errors.New("it has made no progress for " + Grace.String()))
}

// Fault returns the store's present fault, or else its longest noticeable silence.
func (s *Store) Fault() Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.fault
	for c := range s.calls {
		if since := c.quietSince(); c.waiting > 0 && time.Since(since) >= noticeable && (f.Err == nil || since.Before(f.Since)) {
			f = Fault{since, c.unanswered()}
		}
	}
	return f
}

// Down returns the store's fault if nothing has succeeded for a while, so that a call
// need not be tried. That takes [Store.FailFast], whose caller goes on making others.
func (s *Store) Down() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limit == 0 || s.fault.Err == nil || time.Since(s.fault.Since) < downAfter {
		return nil
	}
	return unavailableError{s.fault.Err}
}

// ErrStartAgain is matched by the error of a write that a service wants made again from its
// first byte. Only the writer still has those bytes, and it need not pause.
var ErrStartAgain = errors.New("a concurrent request for the same name spoilt the upload, which must start again")

// An unavailableError reads as its cause does.
type unavailableError struct{ error }

func (e unavailableError) Unwrap() []error { return []error{e.error, storage.ErrUnavailable} }

// refusals are answers, which the same call would get again.
var refusals = []error{
	fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, fs.ErrClosed, errors.ErrUnsupported, storage.ErrFull,
	syscall.EROFS, syscall.ENOTDIR, syscall.EISDIR, syscall.ENAMETOOLONG, syscall.EFBIG,
}

// A permanentError is a back end's own verdict on one of its errors.
type permanentError interface {
	error
	Permanent() bool
}

func mayPass(err error) bool {
	if e, ok := errors.AsType[permanentError](err); ok {
		return !e.Permanent()
	}
	return !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// errGaveUp is wrapped by the errors of a store that has failed for good after a signal.
var errGaveUp = errors.New("giving up on the store because of a signal")

func gaveUp(cause error) error { return fmt.Errorf("%w: %w", errGaveUp, cause) }

// Outlast returns a context that ends a moment after ctx does, for the cleaning up
// and the messages to other ranks that a cancelled call still has to make.
func Outlast(ctx context.Context) (context.Context, func()) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-later.Done():
		case <-time.After(3 * tick):
			cancel()
		}
	})
	return later, func() {
		stop()
		cancel()
	}
}

// Remind calls say once a wait is noticeable, and then now and again, until stop
// has returned.
func Remind(say func(waited time.Duration)) (stop func()) {
	var mu sync.Mutex
	mu.Lock()
	defer mu.Unlock()
	began, stopped := time.Now(), false
	var timer *time.Timer
	timer = time.AfterFunc(noticeable, func() {
		mu.Lock()
		defer mu.Unlock()
		if !stopped {
			say(time.Since(began).Round(time.Second))
			timer.Reset(Reminder)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}

// IsClosed reports whether a channel has been closed, without waiting for that.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
