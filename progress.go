package cairn

import (
	"context"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/rundir"
)

// progressInterval is how often rank 0 stores its progress.
const progressInterval = 10 * time.Second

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
	return func() {
		l.progress.update(func(p *rundir.Progress) { p.Saving += time.Since(began).Seconds() })
		l.beat()
	}
}

// A progress keeps an attempt's record of that name up to date, for cairn status.
// No resume depends on it. A nil one, as on other ranks than 0, does nothing.
type progress struct {
	launch  *launch
	name    string
	stop    context.CancelFunc
	stopped sync.WaitGroup

	mu  sync.Mutex
	now rundir.Progress
	// earlier is the last record with fewer steps, from which the rate is taken.
	earlier rundir.Progress
}

func startProgress(ctx context.Context, l *launch) *progress {
	r, now := l.run, time.Now().UTC()
	p := &progress{launch: l, name: rundir.ProgressName(l.attempt)}
	p.now = rundir.Progress{Began: now, From: r.Step(), Step: r.Step(), MaxSteps: r.opts.MaxSteps, Batches: l.position.Step}
	mark, _ := l.journal.last()
	p.now.Found = rundir.Reach{Attempt: mark.Attempt, Step: mark.Step, StepTime: mark.Time.UTC()}
	p.earlier = rundir.Progress{Step: r.Step(), StepTime: now}
	p.store(ctx)

	ctx, p.stop = context.WithCancel(context.Background())
	p.stopped.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(progressInterval):
				p.store(ctx)
			}
		}
	})
	return p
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

func (p *progress) store(ctx context.Context) {
	var record rundir.Progress
	p.update(func(now *rundir.Progress) {
		if took := now.StepTime.Sub(p.earlier.StepTime); now.Step > p.earlier.Step && took > 0 {
			now.Rate, p.earlier = float64(now.Step-p.earlier.Step)/took.Seconds(), *now
		}
		now.Time, now.Waited = time.Now().UTC(), p.launch.data.Stats().Waited.Seconds()
		record = *now
	})
	// A store that fails shows in the saves.
	_ = rundir.Write(ctx, p.launch.run.home.store, p.name, record)
}

func (p *progress) close(ctx context.Context) {
	if p != nil {
		p.stop()
		p.stopped.Wait()
		p.store(ctx)
	}
}
