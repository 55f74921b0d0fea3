package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

// outageWait is how long Status waits for a store that the job has reported as failing.
const outageWait = 3 * time.Second

// Status reads the run's small records and cursors, but no journal and no history. While
// the store is down, it returns what the run's own folder knows.
func (r *Run) Status(ctx context.Context) (*Status, error) {
	reading, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for reading.Err() == nil {
			select {
			case <-reading.Done():
			case <-time.After(outageWait):
				if r.localOutage(ctx) != nil {
					cancel()
				}
			}
		}
	}()
	s, err := despitePruning(func() (*Status, error) { return r.status(reading) })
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
	o, _ := rundir.Read[rundir.Outage](ctx, r.local, rundir.OutageName) // An unreadable record counts as no outage.
	return o
}

func (r *Run) statusWithoutStore(o *rundir.Outage) (*Status, error) {
	var held locks
	if err := held.probe(r); err != nil {
		return nil, err
	}
	s := &Status{
		Time: time.Now().UTC(), State: Dead, Reason: fmt.Sprintf("attempt %d has ended while its store was failing", o.Attempt),
		Step: o.Step, Outage: o, Repairs: []Repair{}, Attempts: []Attempt{}, storeless: true,
		ByCursor: r.link.FromCursor(),
		Warnings: []string{fmt.Sprintf("%s cannot be read, so this is only what %s knows", r.store, r.path)},
	}
	if held.job != nil {
		s.State, s.Reason = Alive, fmt.Sprintf("attempt %d is running as %v", o.Attempt, held.job)
	}
	if mark, ok := ReadCursors(r.path)[0]; ok && mark.Attempt == o.Attempt {
		s.Step, s.StepTime = mark.Step, mark.Time
	}
	if !s.ByCursor {
		s.AtRisk.Steps = s.Step - max(o.Saved, 0)
	}
	return s, nil
}
