// Package ranks lets the processes of a job agree through their store alone.
// [Decide] is the one round that all else is built on, and [Voter] finds a common step.
package ranks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

// Dir is the folder of a store that holds the ranks' messages.
const Dir = "ranks"

// DefaultTimeout is how long a rank waits for the others unless told otherwise.
const DefaultTimeout = 10 * time.Minute

// ErrTimeout is wrapped by the error of a wait for other ranks that has run out.
var ErrTimeout = errors.New("timed out")

// A Place is a process's part in a job.
type Place struct {
	Rank, World int
	// Timeout bounds each wait for the others.
	Timeout time.Duration
}

// Check reports a place that no job has.
func (p Place) Check() error {
	if p.Rank < 0 || p.Rank >= p.World {
		return fmt.Errorf("there is no rank %d at a world size of %d", p.Rank, p.World)
	}
	if p.Timeout < 0 {
		return fmt.Errorf("a timeout of %v is negative", p.Timeout)
	}
	return nil
}

// Leads reports whether this is rank 0, which makes the group's decisions.
func (p Place) Leads() bool { return p.Rank == 0 }

// A Group is the ranks of one attempt. A group of one never touches the store.
// It is safe for concurrent use, though each label serves one goroutine.
type Group struct {
	*membership
	// fixedTimeout keeps the ranks' steps from extending a wait.
	fixedTimeout bool
	// patient is set if long waits are the rule.
	patient bool
}

// WithFixedTimeout returns the same group, for rounds that go on beside the steps. That
// the ranks make steps says nothing of such a round, so it does not extend a wait.
func (g *Group) WithFixedTimeout() *Group {
	return &Group{membership: g.membership, fixedTimeout: true}
}

// Patient returns the same group, for rounds that hold up no step and may take long. Its waits poll
// less often, and are not logged.
func (g *Group) Patient() *Group { return &Group{membership: g.membership, patient: true} }

type membership struct {
	Place
	store *guard.Store
	dir   string // of this attempt

	outbox outbox
	stale  []string // the folders of earlier attempts, on rank 0

	mu     sync.Mutex
	rounds map[string]int // by label
	// silent and stepped are what the heartbeats have shown, if they were started.
	silent  []int
	stepped time.Time
}

// put stores a message for the others to find, replacing any of that name.
func put[T any](ctx context.Context, g *Group, name string, m message[T]) error {
	return g.retry(ctx, func() error { return g.store.Put(ctx, g.dir+"/"+name, checkedjson.WriteCompact(m)) })
}

// retryLimit is how long a store is tried again after a fault that does not look as if it passes.
// A rank that gave up at one error would not learn what the others have done.
func (g *Group) retryLimit() time.Duration { return min(g.Timeout/4, 30*time.Second) }

func (g *Group) retry(ctx context.Context, op func() error) error {
	_, err := g.poll(ctx, g.Timeout, func() (bool, error) { return true, op() })
	return err
}

// Peek returns a message, if it is there.
func Peek[T any](ctx context.Context, g *Group, name string) (value T, ok bool, err error) {
	m, ok, err := peek[T](ctx, g.store, g.dir+"/"+name)
	return m.Value, ok, err
}

type message[T any] struct {
	Value T      `json:"value"`
	Fault *Fault `json:"fault,omitempty"`
}

func peek[T any](ctx context.Context, b storage.Backend, name string) (message[T], bool, error) {
	m, err := checkedjson.Read[message[T]](ctx, b, name)
	if errors.Is(err, fs.ErrNotExist) {
		return m, false, nil
	}
	if errors.Is(err, checkedjson.ErrDamaged) {
		// This must not pass for damage to a checkpoint, which would be a reason to fall back.
		err = errors.New(err.Error())
	}
	return m, err == nil, err
}

// DropStale removes the messages of earlier attempts. Only an attempt that has
// taken over the store may, since one of those could still be live.
func (g *Group) DropStale(ctx context.Context) {
	for _, dir := range g.stale {
		_ = g.store.DeleteAll(ctx, dir) // The next attempt tries again.
	}
	g.stale = nil
}

// Own is the name of this rank's message in a folder.
func (g *Group) Own(folder string) string { return nameOf(folder, g.Rank) }

func nameOf(folder string, rank int) string { return folder + "/r" + strconv.Itoa(rank) }

// Names puts some ranks into words.
func Names(ranks []int, world int) string {
	const shown = 16
	names := strings.ReplaceAll(strings.Trim(fmt.Sprint(ranks[:min(len(ranks), shown)]), "[]"), " ", ", ")
	if len(ranks) > shown {
		names += fmt.Sprintf(" and %d more", len(ranks)-shown)
	}
	return fmt.Sprintf("rank %s of %d", names, world)
}

// minInterval is rank 0's interval. It polls alone, and all others wait for it.
const minInterval = 50 * time.Millisecond

// interval is the longest pause between two polls of a rank other than 0. It grows with
// the world size, so that all ranks together poll at most about 500 times a second.
func (g *Group) interval() time.Duration {
	return max(time.Duration(g.World)*2*time.Millisecond, minInterval)
}
