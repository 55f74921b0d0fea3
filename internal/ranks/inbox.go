package ranks

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/checkedjson"
)

const (
	// parallelRequests is how many ranks' messages rank 0 reads or writes at once.
	parallelRequests = 64
	// missingName is the message in which rank 0 tells the others whom it waits for.
	missingName = "missing"
	// recount is the least time between two searches for all the ranks that are missing.
	recount = 2 * time.Second
)

// An inbox is rank 0's view of a folder to which each other rank sends one message. It
// reads each message once, and lists nothing, so a poll costs the same at any world size.
type inbox[T any] struct {
	group  *Group
	folder string
	values []T     // by rank
	faults []error // by rank
	unread []int

	countAt time.Time
	posted  string
}

func newInbox[T any](g *Group, folder string) *inbox[T] {
	b := &inbox[T]{group: g, folder: folder, values: make([]T, g.World), faults: make([]error, g.World), countAt: time.Now().Add(recount)}
	for rank := 1; rank < g.World; rank++ {
		b.unread = append(b.unread, rank)
	}
	return b
}

// look reads what has come, and names the ranks that are still awaited.
func (b *inbox[T]) look(ctx context.Context) (awaited string, err error) {
	g, count := b.group, time.Now().After(b.countAt)
	if err := b.read(ctx, count); err != nil {
		return "", err
	}
	if count {
		b.countAt = time.Now().Add(max(recount, g.interval()))
	}
	if len(b.unread) > 0 {
		awaited = Names(b.unread, g.World)
	}
	// The others only log this, so a failure does not matter.
	switch name := g.dir + "/" + b.folder + "/" + missingName; {
	case awaited == b.posted:
	case awaited == "":
		_ = g.store.Delete(ctx, name)
	case count:
		b.posted = awaited
		_ = g.store.Put(ctx, name, checkedjson.WriteCompact(message[string]{Value: awaited}))
	}
	return awaited, nil
}

// read tries all unread messages, or stops at the first that has not come.
func (b *inbox[T]) read(ctx context.Context, all bool) error {
	var reads errgroup.Group
	reads.SetLimit(parallelRequests)
	var stop atomic.Bool
	for i, rank := range b.unread {
		if stop.Load() {
			break
		}
		reads.Go(func() error {
			m, ok, err := peek[T](ctx, b.group.store, b.group.dir+"/"+nameOf(b.folder, rank))
			if ok {
				b.values[rank], b.faults[rank], b.unread[i] = m.Value, m.Fault.Err(), 0
			} else if err != nil || !all {
				stop.Store(true)
			}
			return err
		})
		if i == 0 {
			_ = reads.Wait() // While that rank is late, a poll is one request.
		}
	}
	err := reads.Wait()
	b.unread = slices.DeleteFunc(b.unread, func(rank int) bool { return rank == 0 })
	return err
}

// gather returns the values that have come, by rank, and the first failure.
func gather[In any](ctx context.Context, g *Group, folder, label string, own In, limit time.Duration) ([]In, error) {
	b := newInbox[In](g, folder)
	b.values[0] = own
	err := g.wait(ctx, label, limit, func() (string, error) { return b.look(ctx) })
	if errors.Is(err, ErrTimeout) && b.read(ctx, true) == nil && len(b.unread) > 0 {
		err = g.late(label, Names(b.unread, g.World))
	}
	return b.values, cmp.Or(err, cmp.Or(b.faults...))
}

// whoIsLate returns a function for another rank's polls, which names the ranks that the
// inbox of a folder waits for, or else rank 0.
func (g *Group) whoIsLate(ctx context.Context, folder string) func() string {
	leader := Names([]int{0}, g.World)
	awaited, asked := leader, time.Now()
	return func() string {
		if g.dir != "" && time.Since(asked) > 2*recount {
			missing, _, _ := Peek[string](ctx, g, folder+"/"+missingName)
			awaited, asked = cmp.Or(missing, leader), time.Now()
		}
		return awaited
	}
}
