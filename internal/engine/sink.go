package engine

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

const (
	// maxQueued is how many values may wait for a sink.
	maxQueued = 1 << 20
	// sinkTimeout is how long Close waits for it.
	sinkTimeout = 5 * time.Second
	// sinkQuiet is the least time between two warnings of its failures.
	sinkQuiet = time.Minute
)

// A sink queues the values for the user's [metrics.Sink]. A nil sink does nothing.
type sink struct {
	user   metrics.Sink
	log    *slog.Logger
	cancel func()
	// wake is closed when no more will come, and ended once the goroutine has.
	wake, ended chan struct{}
	warned      time.Time

	mu     sync.Mutex
	steps  []metriclog.Entries
	queued int   // values
	missed int64 // steps
}

// startSink takes the history up to the step after which the attempt goes on.
func startSink(user metrics.Sink, store storage.Backend, past metriclog.Query, log *slog.Logger) *sink {
	ctx, cancel := context.WithCancel(context.Background())
	s := &sink{user: user, log: log, cancel: cancel, wake: make(chan struct{}, 1), ended: make(chan struct{})}
	go s.run(ctx, store, past)
	return s
}

func (s *sink) run(ctx context.Context, store storage.Backend, past metriclog.Query) {
	defer close(s.ended)
	s.call(ctx, *past.Last, func() error { return s.resume(ctx, store, past) })
	for range s.wake {
		for logged := s.take(); logged != nil && ctx.Err() == nil; logged = s.take() {
			s.write(ctx, logged)
		}
	}
}

// resume goes back further than the attempt if the sink has the steps of another branch, as after an undone rollback.
func (s *sink) resume(ctx context.Context, store storage.Backend, past metriclog.Query) error {
	shared, err := past.SharedWithPrevious(ctx, store)
	if err != nil {
		shared = *past.Last
	}
	s.call(ctx, shared, func() error { return s.user.Resume(ctx, shared) })
	if shared == *past.Last {
		return err
	}
	past.First = shared + 1
	return metriclog.Walk(ctx, store, past, func(es metriclog.Entries) error {
		s.write(ctx, es)
		return ctx.Err()
	})
}

// write takes whole steps.
func (s *sink) write(ctx context.Context, es metriclog.Entries) {
	for len(es) > 0 && ctx.Err() == nil {
		step, values := es[0].Step, make(map[string]float64)
		for ; len(es) > 0 && es[0].Step == step; es = es[1:] {
			values[es[0].Name] = es[0].Value
		}
		s.call(ctx, step, func() error { return s.user.Write(ctx, step, values) })
	}
}

func (s *sink) call(ctx context.Context, step int64, f func() error) {
	if err := guard.Call(f); err != nil && ctx.Err() == nil && time.Since(s.warned) > sinkQuiet {
		s.warned = time.Now()
		s.log.WarnContext(ctx, "the sink of the metrics has failed; training goes on", "step", step, "error", err)
	}
}

// take returns nil if no step is waiting.
func (s *sink) take() (logged metriclog.Entries) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.steps) > 0 {
		logged, s.steps[0], s.steps = s.steps[0], nil, s.steps[1:]
		s.queued -= len(logged)
	}
	return logged
}

func (s *sink) add(step int64, logged metriclog.Entries) {
	if s == nil || len(logged) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queued >= maxQueued {
		if s.missed == 0 {
			s.log.Warn("the sink of the metrics is too slow, so it misses steps; cairn metrics has them all", "from_step", step)
		}
		s.missed++
		return
	}
	s.steps, s.queued = append(s.steps, slices.Clone(logged)), s.queued+len(logged)
	if len(s.wake) == 0 {
		s.wake <- struct{}{}
	}
}

// close gives up on a sink that does not end with its context.
func (s *sink) close() {
	if s == nil {
		return
	}
	close(s.wake)
	defer time.AfterFunc(sinkTimeout, s.cancel).Stop()
	defer s.cancel()
	select {
	case <-s.ended:
	case <-time.After(sinkTimeout + time.Second):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if missed := s.missed + int64(len(s.steps)); missed > 0 {
		s.log.Warn("the sink of the metrics has missed steps; cairn metrics has them all", "steps", missed)
	}
}
