package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

const (
	// The pause before a failed save is tried again grows from firstRetry to maxRetry.
	// While no step can be made, it is at most maxIdleRetry.
	firstRetry, maxRetry, maxIdleRetry = 50 * time.Millisecond, time.Minute, 2 * time.Second
	// lastTry is how long after a signal a save is still begun. A store that is down takes
	// as long again to fail that save.
	lastTry = 10 * time.Second
)

// An outage is a time in which saves fail for a fault of the store that may pass.
type outage struct {
	since           time.Time // zero if there is none
	pause           time.Duration
	retryAt, warned time.Time
}

// tolerate returns the error of a regular save, or nil if the run is to go on without it.
func (s *saver) tolerate(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case errors.Is(err, checkpoint.ErrVetoed):
	case s.Saves.OnError != nil:
		if err := s.Saves.OnError(err); err != nil {
			return err
		}
	case errors.Is(err, storage.ErrUnavailable):
		return s.postpone(ctx, err)
	default:
		return err
	}
	if errors.Is(err, storage.ErrUnavailable) {
		_ = s.postpone(ctx, err) // OnError takes the place of the limit.
		return nil
	}
	s.outage = outage{}
	s.Log.WarnContext(ctx, "going on without a checkpoint", "newest", s.newest, "error", err)
	return nil
}

// noteMissedSave counts a save as failed if it is due while the store is down. The ranks
// vote through the store, so they cannot even agree to try that save.
func (s *saver) noteMissedSave(ctx context.Context) error {
	if !s.peers.votes() || !s.dueByClock() {
		return nil
	}
	down := s.folder.backend.Down()
	if down == nil {
		return nil
	}
	err := s.postpone(ctx, down)
	if s.Saves.OnError != nil {
		return nil
	}
	return err
}

// postpone plans the next try after a failed save. It returns an error once the store
// has failed for too long.
func (s *saver) postpone(ctx context.Context, cause error) error {
	o, now := &s.outage, time.Now()
	if o.since.IsZero() {
		o.since = cmp.Or(s.folder.backend.Fault().Since, now)
	}
	o.pause = min(max(4*o.pause, firstRetry), maxRetry)
	o.retryAt = now.Add(o.pause)
	if s.folder.backend.Down() != nil {
		o.pause, o.retryAt = 0, now.Add(maxIdleRetry) // A try costs nothing until the store is back.
	}
	s.status.setSaves(s.newest, guard.Fault{Since: o.since, Err: cause})

	failing, atRisk := time.Since(o.since), s.Step()-max(s.newest, 0)
	if failing >= s.Saves.StoreTimeout {
		return fmt.Errorf("cairn: the store has failed for %v, which is past Options.StoreTimeout, and %d steps are not saved: %w", failing.Round(time.Second), atRisk, cause)
	}
	if now.Sub(o.warned) >= guard.Reminder {
		o.warned = now
		s.Log.WarnContext(ctx, "cannot save; going on without a checkpoint, and trying again",
			"steps_at_risk", atRisk, "newest", s.newest, "failing_for", failing.Round(time.Second), "limit", s.Saves.StoreTimeout, "error", cause)
	}
	return nil
}

// endOutage is called after each commit.
func (s *saver) endOutage(ctx context.Context) {
	if since := s.outage.since; !since.IsZero() {
		s.Log.InfoContext(ctx, "the store works again", "after", time.Since(since).Round(time.Second))
	}
	s.outage = outage{}
	s.status.setSaves(s.newest, guard.Fault{})
}

// retry repeats a write without which the attempt cannot go on, while its fault may pass.
func (s *saver) retry(ctx context.Context, write func() error) error {
	for {
		err := write()
		if !errors.Is(err, storage.ErrUnavailable) || s.signals.age() > lastTry {
			return err
		}
		if err := s.postpone(ctx, err); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-time.After(min(time.Until(s.outage.retryAt), maxIdleRetry)):
		}
	}
}
