package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

// Decide is one round among all ranks. Each brings a value, or the error that
// kept it from making one. Rank 0 passes them to decide, with an error if any
// rank failed or is missing, and all ranks return what decide does.
//
// The label is a verb that says what the ranks meet for. Calls pair up by their
// label and their number under it. A round costs each rank one write and its
// polls, and rank 0 a read for each rank.
//
// A rank that has failed because the store is down does not wait for it to come back.
func Decide[In, Out any](ctx context.Context, g *Group, label string, in In, failure error, decide func([]In, error) (Out, error)) (Out, error) {
	if g.World == 1 {
		return decide([]In{in}, failure)
	}
	g.mu.Lock()
	g.rounds[label]++
	n := g.rounds[label]
	g.mu.Unlock()
	folder := fmt.Sprintf("%s-%d", label, n)
	if failure != nil {
		failure = fmt.Errorf("rank %d: %w", g.Rank, failure)
	}

	if errors.Is(failure, storage.ErrUnavailable) && g.TryStore(ctx) != nil {
		return *new(Out), leave(g, folder, failure, decide)
	}
	if !g.Leads() {
		out, err := await[Out](ctx, g, folder, label, publish(ctx, g, g.Own(folder), in, failure))
		// All ranks must come to the same decision about trying again.
		if err != nil && errors.Is(err, storage.ErrUnavailable) != errors.Is(failure, storage.ErrUnavailable) && !errors.Is(err, ErrTimeout) && ctx.Err() == nil {
			return out, err
		}
		return out, cmp.Or(failure, err)
	}
	limit := g.Timeout
	if failure != nil {
		limit = g.retryLimit() // The verdict is certain, and the others may be unable to write too.
	}
	all, err := gather(ctx, g, folder, label, in, limit)
	out, verdict := decide(all, cmp.Or(failure, err))
	if err := publish(ctx, g, folder+"/verdict", out, verdict); err != nil {
		return out, cmp.Or(verdict, err)
	}
	if n > 1 && err == nil {
		// All ranks are in this round, so they have read the last one's verdict.
		_ = g.store.DeleteAll(ctx, fmt.Sprintf("%s/%s-%d", g.dir, label, n-1))
	}
	return out, verdict
}

// Share has rank 0 compute a value, once all ranks have arrived without a
// failure, and returns it on all.
func Share[Out any](ctx context.Context, g *Group, label string, failure error, compute func() (Out, error)) (Out, error) {
	return Decide(ctx, g, label, struct{}{}, failure, func(_ []struct{}, err error) (out Out, _ error) {
		if err != nil {
			return out, err
		}
		return compute()
	})
}

// Agree returns an error on all ranks if any has one.
func Agree(ctx context.Context, g *Group, label string, failure error) error {
	_, err := Share(ctx, g, label, failure, func() (struct{}, error) { return struct{}{}, nil })
	return err
}

// publish also tells of a rank's cancellation, so that the others need not wait.
func publish[T any](ctx context.Context, g *Group, name string, value T, failure error) error {
	ctx, done := guard.Outlast(ctx)
	defer done()
	defer guard.Remind(func(waited time.Duration) {
		g.store.Log.WarnContext(ctx, "waiting for the store, to reach the other ranks", "waited", waited)
	})()
	return put(ctx, g, name, message[T]{value, FaultOf(failure)})
}

// gather returns the values that have come, by rank, and the first failure.
func gather[In any](ctx context.Context, g *Group, folder, label string, own In, limit time.Duration) (all []In, failure error) {
	all = make([]In, g.World)
	all[0] = own
	failure = g.Wait(ctx, label, limit, func() ([]int, error) {
		missing, err := g.Missing(ctx, folder)
		return missing[1:], err // Rank 0 does not write to itself.
	})
	if failure != nil && !errors.Is(failure, ErrTimeout) {
		return all, failure
	}

	faults := make([]error, g.World)
	var reads errgroup.Group
	reads.SetLimit(32)
	for rank := 1; rank < g.World; rank++ {
		reads.Go(func() error {
			return g.retry(ctx, func() error {
				m, _, err := peek[In](ctx, g.store, g.dir+"/"+nameOf(folder, rank))
				all[rank], faults[rank] = m.Value, m.Fault.Err()
				return err
			})
		})
	}
	err := reads.Wait()
	return all, cmp.Or(failure, cmp.Or(faults...), err)
}

func await[Out any](ctx context.Context, g *Group, folder, label string, unsent error) (out Out, err error) {
	if unsent != nil {
		return out, unsent
	}
	var verdict message[Out]
	err = g.awaitLeader(ctx, folder, label, func() (ok bool, err error) {
		verdict, ok, err = peek[Out](ctx, g.store, g.dir+"/"+folder+"/verdict")
		return ok, err
	})
	return verdict.Value, cmp.Or(err, verdict.Fault.Err())
}

// awaitLeader waits for rank 0's answer to a round. Rank 0 knows better who is
// missing, so it gets a little longer to say.
func (g *Group) awaitLeader(ctx context.Context, folder, label string, answered func() (bool, error)) error {
	missing, asked := []int{0}, time.Now()
	return g.Wait(ctx, label, g.Timeout+g.Timeout/8, func() ([]int, error) {
		if ok, err := answered(); ok || err != nil {
			return nil, err
		}
		if g.dir != "" && time.Since(asked) > g.retryLimit()/8 {
			asked = time.Now()
			if now, err := g.Missing(ctx, folder); err == nil {
				missing = now
			}
		}
		return missing, nil
	})
}
