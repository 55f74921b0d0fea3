package ranks

import (
	"context"
	"sync"

	"github.com/cairn/cairn/internal/format/checkedjson"
)

// leave ends a rank's part in a round without the store. Its own failure makes the round
// fail on all ranks, so it needs no verdict, and the others can hear of it later.
func leave[In, Out any](g *Group, folder string, failure error, decide func([]In, error) (Out, error)) error {
	name := g.Own(folder)
	if g.Leads() {
		name = folder + "/verdict"
		_, failure = decide(make([]In, g.World), failure)
	}
	g.outbox.add(g, letter{name, FaultOf(failure)})
	return failure
}

// TryStore writes to the store until that works or the store counts as down, which is then
// the error. A rank that brings it to a round can leave, where one whose message may or may
// not have arrived has to wait for the verdict.
func (g *Group) TryStore(ctx context.Context) (down error) {
	if g.World == 1 || !g.store.FailsFast() {
		return nil
	}
	_, _ = g.poll(ctx, g.outage(), func() (bool, error) {
		if down = g.store.Down(); down != nil {
			return true, nil //nolint:nilerr // It ends the tries, and is returned below.
		}
		return true, g.store.Put(ctx, g.dir+"/"+g.Own("probe"), checkedjson.Write(message[bool]{}))
	})
	return down
}

// An outbox holds the failures that a rank has yet to tell of.
type outbox struct {
	mu      sync.Mutex
	letters []letter
	cancel  context.CancelFunc // nil unless they are being sent
	sending sync.WaitGroup
}

type letter struct {
	name  string
	fault *Fault
}

func (o *outbox) add(g *Group, l letter) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.letters = append(o.letters, l)
	if o.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	o.cancel = cancel
	o.sending.Go(func() {
		defer cancel()
		for l, ok := o.next(); ok; l, ok = o.next() {
			// Should this fail for good, so will the wait of whoever needs it.
			_ = put(ctx, g, l.name, message[*struct{}]{Fault: l.fault})
		}
	})
}

// next returns the newest letter, for which another rank is likeliest to be waiting.
func (o *outbox) next() (l letter, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.letters) == 0 {
		o.cancel = nil
		return l, false
	}
	last := len(o.letters) - 1
	l, o.letters = o.letters[last], o.letters[:last]
	return l, true
}

// Close drops the messages that are still to be sent. The group may be nil.
func (g *Group) Close() {
	if g == nil {
		return
	}
	o := &g.outbox
	o.mu.Lock()
	o.letters = nil
	if o.cancel != nil {
		o.cancel()
	}
	o.mu.Unlock()
	o.sending.Wait()
}
