// Package gc moves Go's garbage collection to chosen steps.
//
// Ranks that meet in a collective all wait for whichever is collecting. If each
// collects when its own heap asks for it, a large job is always waiting for one
// of them; if all collect at the same step, it waits once.
//
// A cairn.Run keeps a schedule when its Options.GC asks for one.
package gc

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Options configure a [Schedule].
type Options struct {
	// Every is the number of steps between collections. It is required.
	Every int64
	// KeepOffInEval leaves automatic collection off during [Schedule.Eval].
	KeepOffInEval bool
	// MemoryLimit is the size in bytes at which the runtime collects all the
	// same, so that a long interval cannot exhaust memory. The default is the
	// limit already set, as by GOMEMLIMIT; or else 90% of what the cgroup or
	// the machine allows, divided among the job's processes on the machine.
	MemoryLimit int64
	// Release, if set, is called after each scheduled collection, to free
	// caches that the runtime does not know of.
	Release func()
}

// active is set while a schedule controls the runtime's settings, which are global to the
// process.
var active atomic.Bool

// A Schedule is in charge of garbage collection from Start to Stop. It is safe
// for concurrent use, and a nil one does nothing.
type Schedule struct {
	opts Options
	// percent and limit are the runtime's settings from before.
	percent int
	limit   int64

	mu      sync.Mutex
	evals   int
	stopped bool
}

// Start turns automatic collection off, and collects. A process can have one
// schedule at a time. Defer its Stop.
func Start(opts Options) (*Schedule, error) {
	if opts.Every < 1 || opts.MemoryLimit < 0 {
		return nil, fmt.Errorf("gc: Every (%d) must be positive, and MemoryLimit (%d) cannot be negative", opts.Every, opts.MemoryLimit)
	}
	if !active.CompareAndSwap(false, true) {
		return nil, errors.New("gc: the process already has a schedule")
	}
	s := &Schedule{opts: opts, limit: debug.SetMemoryLimit(-1)}
	limit, err := memoryLimit(opts.MemoryLimit, s.limit)
	if err != nil {
		active.Store(false)
		return nil, fmt.Errorf("gc: %w", err)
	}
	debug.SetMemoryLimit(limit)
	s.percent = debug.SetGCPercent(-1)
	s.collect()
	return s, nil
}

func (s *Schedule) collect() {
	runtime.GC()
	if s.opts.Release != nil {
		s.opts.Release()
	}
}

// locked runs f unless the schedule is nil or stopped.
func (s *Schedule) locked(f func()) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		f()
	}
}

// Step collects if step is a multiple of Every. Given the job's step number, it
// does so at the same steps on all ranks, and after any resume.
func (s *Schedule) Step(step int64) {
	s.locked(func() {
		if step%s.opts.Every == 0 {
			s.collect()
		}
	})
}

// Eval runs an evaluation, and collects before and after it. Meanwhile automatic
// collection is on, unless KeepOffInEval is set.
func (s *Schedule) Eval(evaluate func() error) error {
	s.locked(func() {
		s.collect()
		s.evals++
		if !s.opts.KeepOffInEval {
			debug.SetGCPercent(s.percentWhenOn())
		}
	})
	defer s.locked(func() {
		s.evals--
		if s.evals == 0 {
			debug.SetGCPercent(-1)
		}
		s.collect()
	})
	return evaluate()
}

func (s *Schedule) percentWhenOn() int {
	if s.percent < 0 {
		return 100 // the runtime's default
	}
	return s.percent
}

// Stop collects, and gives the runtime its earlier settings back. It may be
// called again.
func (s *Schedule) Stop() {
	s.locked(func() {
		s.stopped = true
		debug.SetGCPercent(s.percent)
		debug.SetMemoryLimit(s.limit)
		active.Store(false)
		s.collect()
	})
}
