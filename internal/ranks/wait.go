package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

// patience is how many times as long a patient group pauses between polls.
const patience = 5

// wait calls look until that names no rank, and logs whom it waits for if that
// takes long. The verb says what for. It fails with [ErrTimeout] once the limit has
// passed, counted from the last step that any rank is known to have made.
func (g *Group) wait(ctx context.Context, verb string, limit time.Duration, look func() (awaited string, err error)) error {
	var awaited atomic.Pointer[string]
	defer guard.Remind(func(waited time.Duration) {
		if g.patient {
			return
		}
		if fault := g.store.Fault(); fault.Err != nil {
			g.store.Log.WarnContext(ctx, "the ranks are waiting for the store, to "+verb, "waited", waited, "cause", fault.Err)
		} else if ranks := awaited.Load(); ranks != nil {
			g.store.Log.WarnContext(ctx, fmt.Sprintf("waiting for %s to %s", *ranks, verb), "waited", waited, "limit", g.Timeout)
		}
	})()
	for left := limit; left > 0; left = limit - time.Since(g.lastStep()) {
		done, err := g.poll(ctx, left, func() (bool, error) {
			ranks, err := look()
			if err == nil && ranks != "" {
				awaited.Store(&ranks)
			}
			return ranks == "", err
		})
		if done || err != nil {
			return err
		}
	}
	return g.late(verb, *awaited.Load())
}

func (g *Group) late(verb, missing string) error {
	return fmt.Errorf("%w after %v waiting for %s to %s", ErrTimeout, g.Timeout, missing, verb)
}

// poll calls look, at growing intervals, until it reports true or the time has run
// out. It sits out a fault of the store that may pass, and any other for a while.
func (g *Group) poll(ctx context.Context, limit time.Duration, look func() (bool, error)) (bool, error) {
	deadline, worked := time.Now().Add(limit), time.Now()
	longest := g.interval()
	if g.Leads() {
		longest = minInterval
	}
	if g.patient {
		longest *= patience
	}
	for pause := longest / 32; ; pause = min(2*pause, longest) {
		done, err := look()
		if err == nil || errors.Is(err, storage.ErrUnavailable) {
			worked = time.Now()
		}
		done = done && err == nil
		if done || time.Now().After(deadline) || time.Since(worked) > g.retryLimit() {
			return done, err
		}
		if gaveUp := g.store.GaveUp(); gaveUp != nil {
			return false, cmp.Or(err, gaveUp)
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pause):
		}
	}
}
