package cairn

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
	// The pause before a failed save is tried again grows from the first to the second.
	// While no step can be made, it is at most the third.
	firstRetry, maxRetry, maxIdleRetry = 50 * time.Millisecond, time.Minute, 2 * time.Second
	// lastTry is how long after a signal a save is still begun. A store that is down
	// fails it in as long again.
	lastTry = 10 * time.Second
)

// An outage is a time in which saves fail for a fault of the store that may pass.
type outage struct {
	since           time.Time // zero if there is none
	pause           time.Duration
	retryAt, warned time.Time
}

// judgeSave returns the error of a regular save, unless the run is to go on.
func (l *launch) judgeSave(ctx context.Context, err error) error {
	opts := l.run.opts
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case errors.Is(err, checkpoint.ErrVetoed):
	case opts.OnSaveError != nil:
		if err := opts.OnSaveError(err); err != nil {
			return err
		}
	case errors.Is(err, storage.ErrUnavailable):
		return l.postpone(ctx, err)
	default:
		return err
	}
	if errors.Is(err, storage.ErrUnavailable) {
		_ = l.postpone(ctx, err) // OnSaveError takes the place of the limit.
		return nil
	}
	l.saves.outage = outage{}
	opts.Logger.WarnContext(ctx, "going on without a checkpoint", "newest", l.saves.newest, "error", err)
	return nil
}

// noteMissedSave counts a save as failed that the ranks cannot even vote on.
func (l *launch) noteMissedSave(ctx context.Context) error {
	if l.peers.voter == nil || !l.dueByClock() {
		return nil
	}
	down := l.run.home.store.Down()
	if down == nil {
		return nil
	}
	if err := l.postpone(ctx, down); l.run.opts.OnSaveError == nil {
		return err
	}
	return nil
}

// postpone plans the next try after a failed save. It returns an error once the store
// has failed for too long.
func (l *launch) postpone(ctx context.Context, cause error) error {
	r, o, now := l.run, &l.saves.outage, time.Now()
	if o.since.IsZero() {
		o.since = cmp.Or(r.home.store.Fault().Since, now)
	}
	o.pause = min(max(4*o.pause, firstRetry), maxRetry)
	o.retryAt = now.Add(o.pause)
	if r.home.store.Down() != nil {
		o.pause, o.retryAt = 0, now.Add(maxIdleRetry) // A try costs nothing until the store is back.
	}
	l.progress.savesFail(o.since, cause)

	failing, atRisk := time.Since(o.since), r.Step()-max(l.saves.newest, 0)
	if failing >= r.opts.StoreTimeout {
		return fmt.Errorf("cairn: the store has failed for %v, which is past Options.StoreTimeout, and %d steps are not saved: %w", failing.Round(time.Second), atRisk, cause)
	}
	if now.Sub(o.warned) >= guard.Reminder {
		o.warned = now
		r.opts.Logger.WarnContext(ctx, "cannot save; going on without a checkpoint, and trying again",
			"steps_at_risk", atRisk, "newest", l.saves.newest, "failing_for", failing.Round(time.Second), "limit", r.opts.StoreTimeout, "error", cause)
	}
	return nil
}

// endOutage is called after each commit.
func (l *launch) endOutage(ctx context.Context) {
	if since := l.saves.outage.since; !since.IsZero() {
		l.run.opts.Logger.InfoContext(ctx, "the store works again", "after", time.Since(since).Round(time.Second))
	}
	l.saves.outage = outage{}
	l.progress.saved(l.saves.newest)
}

// persist repeats a write without which the launch cannot go on, while its fault may pass.
func (l *launch) persist(ctx context.Context, write func() error) error {
	for {
		err := write()
		if !errors.Is(err, storage.ErrUnavailable) || l.signals.age() > lastTry {
			return err
		}
		if err := l.postpone(ctx, err); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-time.After(min(time.Until(l.saves.outage.retryAt), maxIdleRetry)):
		}
	}
}
