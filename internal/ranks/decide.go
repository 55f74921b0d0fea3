package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

// verdictName, within a round's folder, is rank 0's message to all.
const verdictName = "/verdict"

func roundFolder(label string, n int) string { return fmt.Sprintf("%s-%d", label, n) }

// nextRound returns the folder of the round that this rank will come to next under a label.
func (g *Group) nextRound(label string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return roundFolder(label, g.rounds[label]+1)
}

// Decide is one round among all ranks. Each brings a value, or the error that
// kept it from making one. Rank 0 passes them to decide, with an error if any
// rank failed or is missing, and all ranks return what decide does.
//
// The label is a verb that says what the ranks meet for. Calls pair up by their
// label and their number under it. A round costs each rank one write and its
// polls, and rank 0 a read for each rank. All ranks read what decide returns, so
// that must not grow with the world size: see [Scatter].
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
	folder := roundFolder(label, n)
	if failure != nil {
		failure = fmt.Errorf("rank %d: %w", g.Rank, failure)
	}

	if errors.Is(failure, storage.ErrUnavailable) && g.TryStore(ctx) != nil {
		return *new(Out), leave(g, folder, failure, decide)
	}
	if !g.Leads() {
		var out Out
		err := publish(ctx, g, g.Own(folder), in, failure)
		if err == nil {
			out, err = await[Out](ctx, g, folder, folder+verdictName, label)
		}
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
	if err := publish(ctx, g, folder+verdictName, out, verdict); err != nil {
		return out, cmp.Or(verdict, err)
	}
	if n > 1 && err == nil {
		// All ranks are in this round, so they have read the last one's verdict.
		_ = g.store.DeleteAll(ctx, g.dir+"/"+roundFolder(label, n-1))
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

func publish[T any](ctx context.Context, g *Group, name string, value T, failure error) error {
	ctx, done := g.sending(ctx)
	defer done()
	err := put(ctx, g, name, message[T]{value, FaultOf(failure)})
	if err != nil && g.patient {
		// Whoever waits for this message does so for as long as the ranks make steps.
		g.outbox.add(g, unsent{name, FaultOf(err)})
	}
	return err
}

// sending returns the context for the messages of a round. They also tell of a rank's
// cancellation, so that the others need not wait.
func (g *Group) sending(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := guard.Outlast(ctx)
	stop := guard.Remind(func(waited time.Duration) {
		g.store.Log.WarnContext(ctx, "waiting for the store, to reach the other ranks", "waited", waited)
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// await returns the message of that name, with which rank 0 answers a round.
func await[Out any](ctx context.Context, g *Group, folder, name, label string) (Out, error) {
	var answer message[Out]
	err := g.awaitLeader(ctx, folder, label, func() (ok bool, err error) {
		answer, ok, err = peek[Out](ctx, g.store, g.dir+"/"+name)
		return ok, err
	})
	return answer.Value, cmp.Or(err, answer.Fault.Err())
}

// awaitLeader waits for rank 0's answer to a round. Rank 0 knows better who is
// missing, so it gets a little longer to say.
func (g *Group) awaitLeader(ctx context.Context, folder, label string, answered func() (bool, error)) error {
	late := g.whoIsLate(ctx, folder)
	return g.wait(ctx, label, g.Timeout+g.Timeout/8, func() (string, error) {
		if ok, err := answered(); ok || err != nil {
			return "", err
		}
		return late(), nil
	})
}
