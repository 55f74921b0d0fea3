package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
)

// storePatience is how long Status waits for a store of which the job says that it fails.
const storePatience = 3 * time.Second

// Status reads the run's small records and cursors, but no journal and no history. While
// the store is down, it tells what the run's own folder knows.
func (r *Run) Status(ctx context.Context) (*Status, error) {
	asking, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for asking.Err() == nil {
			select {
			case <-asking.Done():
			case <-time.After(storePatience):
				if r.localOutage(ctx) != nil {
					cancel()
				}
			}
		}
	}()
	s, err := despitePruning(func() (*Status, error) { return r.status(asking) })
	cancel()
	<-watched
	if o := r.localOutage(ctx); err != nil && o != nil {
		return r.statusWithoutStore(o)
	}
	return s, err
}

func (r *Run) localOutage(ctx context.Context) *rundir.Outage {
	if r.local == nil {
		return nil
	}
	o, _ := rundir.Read[rundir.Outage](ctx, r.local, rundir.OutageName) // It only informs.
	return o
}

func (r *Run) statusWithoutStore(o *rundir.Outage) (*Status, error) {
	var held locks
	if err := held.probe(r); err != nil {
		return nil, err
	}
	s := &Status{
		Time: time.Now().UTC(), State: Dead, Reason: fmt.Sprintf("attempt %d has ended while its store was failing", o.Attempt),
		Step: o.Step, Outage: o, Orders: []Order{}, Attempts: []Attempt{}, storeless: true,
		ByCursor: r.link != nil && r.link.Resume == byCursor,
		Warnings: []string{fmt.Sprintf("%s cannot be read, so this is only what %s knows", r.store, r.path)},
	}
	if held.job != nil {
		s.State, s.Reason = Alive, fmt.Sprintf("attempt %d is running as %s", o.Attempt, process(held.job))
	}
	if mark, err := journal.ReadCursor(rundir.JournalDir(r.path, 0)); err == nil && mark.Attempt == o.Attempt {
		s.Step, s.StepTime = mark.Step, mark.Time
	}
	if !s.ByCursor {
		s.AtRisk.Steps = s.Step - max(o.Saved, 0)
	}
	return s, nil
}
