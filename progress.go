package cairn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
)

// Rank 0 stores its progress at the first interval. At the second it looks for faults of
// the store, and tries one that has failed again, which is how it learns of its return.
const progressInterval, faultInterval = 10 * time.Second, 2 * time.Second

// Heartbeat tells a supervisor that the job is alive. Steps, saves and [Evaluate]
// do so themselves: call it during other work that takes longer than the
// supervisor's limit for a hang.
func (r *Run) Heartbeat() {
	if r.launch != nil && !r.closed {
		r.launch.beat()
	}
}

// beat leaves a fault of the journal for the end of the step to report. Once the
// loop is over, no sign of life is owed.
func (l *launch) beat() { _ = l.journal.beat(l.ended != nil) }

// saving notes that the trainer waits for a save, until the function is called.
func (l *launch) saving() (done func()) {
	began := time.Now()
	_ = l.journal.beat(true)
	step := l.run.Step()
	stop := guard.Remind(func(waited time.Duration) {
		l.run.opts.Logger.Info("waiting for a save", "step", step, "store", l.run.home.store, "waited", waited)
	})
	return func() {
		stop()
		l.progress.update(func(p *rundir.Progress) { p.Saving += time.Since(began).Seconds() })
		l.beat()
	}
}

// A progress keeps an attempt's record of that name up to date, for cairn status.
// No resume depends on it. A nil one, as on other ranks than 0, does nothing.
type progress struct {
	launch  *launch
	name    string
	attempt int
	due     chan struct{}
	stop    context.CancelFunc
	stopped sync.WaitGroup

	mu  sync.Mutex
	now rundir.Progress
	// earlier is the last record with fewer steps, from which the rate is taken.
	earlier rundir.Progress
	// newest is the step of the newest checkpoint, and failing why there is no later one.
	newest  int64
	failing guard.Fault
}

func startProgress(ctx context.Context, l *launch) *progress {
	r, now := l.run, time.Now().UTC()
	p := &progress{launch: l, name: rundir.ProgressName(l.attempt), attempt: l.attempt, due: make(chan struct{}, 1), newest: l.saves.newest}
	p.now = rundir.Progress{Began: now, From: r.Step(), Step: r.Step(), MaxSteps: r.opts.MaxSteps, Batches: l.position.Step, Batching: l.position.Batching}
	mark, _ := l.journal.last()
	p.now.Found = rundir.Reach{StepID: mark.StepID(), StepTime: mark.Time.UTC()}
	p.earlier = rundir.Progress{Step: r.Step(), StepTime: now}
	_ = p.store(ctx)
	if old, _ := rundir.Read[rundir.Outage](ctx, r.home.local, rundir.OutageName); old != nil {
		_ = r.home.local.Delete(ctx, rundir.OutageName)
	}

	ctx, p.stop = context.WithCancel(context.Background())
	p.stopped.Go(func() { p.storeRegularly(ctx) })
	p.stopped.Go(func() { p.watchFaults(ctx) })
	return p
}

func (p *progress) storeRegularly(ctx context.Context) {
	for pause := progressInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-p.due:
		case <-time.After(pause):
		}
		if pause = progressInterval; p.store(ctx) != nil {
			pause = faultInterval
		}
	}
}

// watchFaults keeps the record of an outage in the run's own folder, while there is one.
func (p *progress) watchFaults(ctx context.Context) {
	local := p.launch.run.home.local
	var silent []int
	for recorded := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-time.After(faultInterval):
		}
		o, last := p.outage(), context.WithoutCancel(ctx)
		if o != nil {
			_ = rundir.Write(last, local, rundir.OutageName, *o)
		} else if recorded {
			_ = local.Delete(last, rundir.OutageName)
		}
		now := p.launch.peers.group.Silent()
		if o != nil || !slices.Equal(now, silent) {
			p.hurry()
		}
		recorded, silent = o != nil, now
	}
}

func (p *progress) outage() *rundir.Outage {
	fault := p.launch.run.home.store.Fault()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failing.Err != nil {
		fault = p.failing
	}
	if fault.Err == nil {
		return nil
	}
	return &rundir.Outage{Attempt: p.attempt, Since: fault.Since.UTC(), Error: fault.Err.Error(), Step: p.now.Step, Saved: p.newest}
}

// hurry has the record stored before the clock does.
func (p *progress) hurry() {
	if p != nil {
		select {
		case p.due <- struct{}{}:
		default:
		}
	}
}

func (p *progress) savesFail(since time.Time, err error) {
	p.update(func(*rundir.Progress) { p.failing = guard.Fault{Since: since, Err: err} })
}

func (p *progress) saved(step int64) {
	p.update(func(*rundir.Progress) { p.newest, p.failing = step, guard.Fault{} })
}

func (p *progress) update(change func(*rundir.Progress)) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		change(&p.now)
	}
}

func (p *progress) stepped(step, batches int64) {
	p.update(func(now *rundir.Progress) { now.Step, now.Batches, now.StepTime = step, batches, time.Now().UTC() })
}

func (p *progress) store(ctx context.Context) error {
	var record rundir.Progress
	p.update(func(now *rundir.Progress) {
		if took := now.StepTime.Sub(p.earlier.StepTime); now.Step > p.earlier.Step && took > 0 {
			now.Rate, p.earlier = float64(now.Step-p.earlier.Step)/took.Seconds(), *now
		}
		now.Time, now.Waited = time.Now().UTC(), p.launch.data.Stats().Waited.Seconds()
		record = *now
	})
	record.Outage, record.Silent = p.outage(), p.launch.peers.group.Silent()
	return rundir.Write(ctx, p.launch.run.home.store, p.name, record)
}

func (p *progress) close(ctx context.Context) {
	if p != nil {
		p.stop()
		p.stopped.Wait()
		_ = p.store(ctx)
	}
}
