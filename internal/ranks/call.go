package ranks

import (
	"context"
)

// Any rank may call the others to a round, and many may do so at once. But stores limit the
// writes to one key, so each caller writes a key of its own. Rank 0 lists those, and copies
// one to the key that the others poll. All of them lie in the round's folder, and go when that does.
const (
	callName    = "/call"
	callsFolder = "/calls"
)

// endedFolder holds a message from each rank that has taken its last step.
const endedFolder = "ended"

// Call asks all ranks to come to the next round under a label, and gives them a value.
func Call[T any](ctx context.Context, g *Group, label string, value T) error {
	name := g.nextRound(label) + callName
	if !g.Leads() {
		name = g.Own(g.nextRound(label) + callsFolder)
	}
	return put(ctx, g, name, message[T]{Value: value})
}

// called returns the value of one rank's call to the next round under a label, if any
// has called. A rank that gets one must not call that round itself.
func called[T any](ctx context.Context, g *Group, label string) (value T, ok bool, _ error) {
	folder := g.nextRound(label)
	if !g.Leads() {
		return Peek[T](ctx, g, folder+callName)
	}
	calls, err := g.store.List(ctx, g.dir+"/"+folder+callsFolder)
	if err != nil || len(calls) == 0 {
		return value, false, err
	}
	if value, ok, err = Peek[T](ctx, g, folder+callsFolder+"/"+calls[0].Name); !ok {
		return value, false, err
	}
	err = Call(ctx, g, label, value)
	return value, err == nil, err
}

// End says that the rank has taken its last step.
func (g *Group) End(ctx context.Context) error {
	return put(ctx, g, g.Own(endedFolder), message[struct{}]{})
}

// AwaitCall is for a rank that has called [Group.End]. It returns the value of a call to the
// next round under a label, or nil once all ranks have ended. It waits for as long as any
// of them makes steps, and calls idle before each poll.
func AwaitCall[T any](ctx context.Context, g *Group, label string, idle func()) (value *T, _ error) {
	late := g.whoIsLate(ctx, endedFolder)
	var ended *inbox[struct{}]
	if g.Leads() {
		ended = newInbox[struct{}](g, endedFolder)
	}
	err := g.wait(ctx, "finish", g.Timeout, func() (_ string, err error) {
		idle()
		var ok bool
		if value, ok, err = called[*T](ctx, g, label); ok || err != nil {
			return "", err
		}
		if !g.Leads() {
			return late(), nil
		}
		return ended.look(ctx)
	})
	if err == nil && value == nil && g.Leads() {
		err = Call(ctx, g, label, value)
	}
	return value, err
}
