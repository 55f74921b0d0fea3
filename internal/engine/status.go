package engine

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/loader"
)

const (
	progressInterval = 10 * time.Second
	// faultInterval is how often the store is checked for a fault, and tried again after
	// one. That is also how the attempt learns that the store is back.
	faultInterval = 2 * time.Second
)

// A status keeps the records that cairn status reads up to date. No resume depends on
// them. Only rank 0 starts its status, and so stores them.
type status struct {
	*env
	peers     *coordinator
	summaries *summaries
	stats     func() loader.Stats
	due       chan struct{} // has the progress stored before the clock does
	attempt   int
	stop      context.CancelFunc // nil before start
	running   sync.WaitGroup

	mu       sync.Mutex
	progress rundir.Progress
	// earlier is the last record with fewer steps, from which the rate is taken.
	earlier rundir.Progress
	// newest is the step of the newest checkpoint, and failing why there is no later one.
	newest  int64
	failing guard.Fault
}

// start takes the loader's position, and the cursor that earlier attempts have left.
func (s *status) start(ctx context.Context, attempt int, newest int64, position iterstate.State, found journal.Mark) {
	step, now := s.Step(), time.Now().UTC()
	s.attempt, s.newest = attempt, newest
	s.progress = rundir.Progress{
		Began: now, From: step, Step: step, MaxSteps: s.MaxSteps, Batches: position.Step, Batching: position.Batching,
		Found: rundir.LastStep{StepID: found.StepID(), StepTime: found.Time.UTC()},
	}
	s.earlier = rundir.Progress{Step: step, StepTime: now}
	_ = s.storeProgress(ctx)
	if old, _ := rundir.Read[rundir.Outage](ctx, s.folder.local, rundir.OutageName); old != nil {
		_ = s.folder.local.Delete(ctx, rundir.OutageName)
	}

	ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(func() { s.storeRegularly(ctx) })
	s.running.Go(func() { s.watchFaults(ctx) })
}

func (s *status) storeRegularly(ctx context.Context) {
	for pause := progressInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.due:
		case <-time.After(pause):
		}
		pause = progressInterval
		if s.storeProgress(ctx) != nil {
			pause = faultInterval
		}
	}
}

// watchFaults keeps the record of an outage in the run's own folder, while there is one.
func (s *status) watchFaults(ctx context.Context) {
	var silent []int
	for recorded := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-time.After(faultInterval):
		}
		outage := s.outage()
		if outage != nil {
			_ = rundir.Write(context.WithoutCancel(ctx), s.folder.local, rundir.OutageName, *outage)
		} else if recorded {
			_ = s.folder.local.Delete(context.WithoutCancel(ctx), rundir.OutageName)
		}
		silentNow := s.peers.group.Silent()
		if outage != nil || !slices.Equal(silentNow, silent) {
			s.storeSoon()
		}
		recorded, silent = outage != nil, silentNow
	}
}

func (s *status) outage() *rundir.Outage {
	fault := s.folder.backend.Fault()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failing.Err != nil {
		fault = s.failing
	}
	if fault.Err == nil {
		return nil
	}
	return &rundir.Outage{Attempt: s.attempt, Since: fault.Since.UTC(), Error: fault.Err.Error(), Step: s.progress.Step, Saved: s.newest}
}

func (s *status) storeSoon() {
	select {
	case s.due <- struct{}{}:
	default:
	}
}

func (s *status) update(change func(*rundir.Progress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.progress)
}

func (s *status) setSaves(newest int64, failing guard.Fault) {
	s.update(func(*rundir.Progress) { s.newest, s.failing = newest, failing })
}

func (s *status) stepped(step, batches int64) {
	s.update(func(p *rundir.Progress) { p.Step, p.Batches, p.StepTime = step, batches, time.Now().UTC() })
}

func (s *status) storeProgress(ctx context.Context) error {
	var record rundir.Progress
	s.update(func(p *rundir.Progress) {
		if took := p.StepTime.Sub(s.earlier.StepTime); p.Step > s.earlier.Step && took > 0 {
			p.Rate, s.earlier = float64(p.Step-s.earlier.Step)/took.Seconds(), *p
		}
		p.Time, p.Waited = time.Now().UTC(), s.stats().Waited.Seconds()
		record = *p
	})
	record.Outage, record.Silent, record.Local = s.outage(), s.peers.group.Silent(), s.unpromoted()
	record.Metrics = make(map[string]rundir.Latest)
	for name, m := range s.summaries.snapshot() {
		record.Metrics[name] = rundir.Latest{Step: m.Step, Value: strconv.FormatFloat(m.Value, 'g', -1, 64)}
	}
	return rundir.Write(ctx, s.folder.backend, rundir.ProgressName(s.attempt), record)
}

func (s *status) close(ctx context.Context) {
	if s.stop != nil {
		s.stop()
		s.running.Wait()
		_ = s.storeProgress(ctx)
	}
}
