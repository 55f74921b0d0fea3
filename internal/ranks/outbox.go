package ranks

import (
	"context"
	"errors"
	"sync"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/storage"
)

// leave ends a rank's part in a round without the store. Its own failure makes the round
// fail on all ranks, so it needs no verdict, and the others can hear of it later.
func leave[In, Out any](g *Group, folder string, failure error, decide func([]In, error) (Out, error)) error {
	name := g.Own(folder)
	if g.Leads() {
		name = folder + verdictName
		_, failure = decide(make([]In, g.World), failure)
	}
	g.outbox.add(g, unsent{name, FaultOf(failure)})
	return failure
}

// TryStore writes to the store until that works, or returns an error once the store counts
// as down. A rank that brings this error to a round can leave the round at once. If its
// message to the round had failed instead, it would have to wait for the verdict, since the
// message might have arrived.
func (g *Group) TryStore(ctx context.Context) (down error) {
	if g.World == 1 || !g.store.FailsFast() {
		return nil
	}
	_, _ = g.poll(ctx, g.retryLimit(), func() (bool, error) {
		if down = g.store.Down(); down != nil {
			return true, nil //nolint:nilerr // It ends the tries, and is returned below.
		}
		return true, g.store.Put(ctx, g.dir+"/"+g.Own("probe"), checkedjson.WriteCompact(message[bool]{}))
	})
	return down
}

// An outbox holds the failures that a rank has yet to send.
type outbox struct {
	mu      sync.Mutex
	queue   []unsent
	cancel  context.CancelFunc // nil unless they are being sent
	sending sync.WaitGroup
}

type unsent struct {
	name  string
	fault *Fault
}

func (o *outbox) add(g *Group, l unsent) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, l)
	if o.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	o.cancel = cancel
	o.sending.Go(func() {
		defer cancel()
		for l, ok := o.next(); ok; l, ok = o.next() {
			l.send(ctx, g)
		}
	})
}

// send outlasts an outage of any length. Should it fail for good, so will the wait of whoever needs the message.
func (l unsent) send(ctx context.Context, g *Group) {
	for {
		err := put(ctx, g, l.name, message[*struct{}]{Fault: l.fault})
		if !errors.Is(err, storage.ErrUnavailable) || ctx.Err() != nil || g.store.GaveUp() != nil {
			return
		}
	}
}

// next returns the newest message, for which another rank is likeliest to be waiting.
func (o *outbox) next() (l unsent, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) == 0 {
		o.cancel = nil
		return l, false
	}
	last := len(o.queue) - 1
	l, o.queue = o.queue[last], o.queue[:last]
	return l, true
}

// Close drops the messages that are still to be sent. The group may be nil.
func (g *Group) Close() {
	if g == nil {
		return
	}
	o := &g.outbox
	o.mu.Lock()
	o.queue = nil
	if o.cancel != nil {
		o.cancel()
	}
	o.mu.Unlock()
	o.sending.Wait()
}
