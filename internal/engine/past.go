package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
)

// recentAttempts is how far back an attempt looks, for the rate of crashes and for
// steps that it repeats.
const recentAttempts = 20

// A pastAttempt is what an earlier attempt has recorded. A record that cannot be read is nil.
type pastAttempt struct {
	checkpoint.Attempt
	number   int
	progress *rundir.Progress
	end      *rundir.End
}

// readPast returns the recent attempts before one, oldest first. No resume depends on them, so
// it leaves out those that it cannot read. The first step waits for this, hence all at once.
func (e *env) readPast(ctx context.Context, attempt int) []pastAttempt {
	past := make([]pastAttempt, min(attempt-1, recentAttempts))
	var reads sync.WaitGroup
	for i := range past {
		p, n := &past[i], attempt-len(past)+i
		reads.Go(func() {
			if record, err := e.store.Attempt(ctx, n); err == nil {
				p.Attempt, p.number = record, n
			}
		})
		reads.Go(func() { p.progress, _ = rundir.Read[rundir.Progress](ctx, e.folder.backend, rundir.ProgressName(n)) })
		reads.Go(func() { p.end, _ = rundir.Read[rundir.End](ctx, e.folder.backend, rundir.EndName(n)) })
	}
	reads.Wait()
	return slices.DeleteFunc(past, func(p pastAttempt) bool { return p.number == 0 || p.Fork })
}
