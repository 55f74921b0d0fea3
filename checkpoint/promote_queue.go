package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

func (p *promoter) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

// A backlog is the promoter's state at one moment.
type backlog struct {
	waiting, failures int
	failure           error
	failingSince      time.Time
	// changed is closed when it is out of date.
	changed <-chan struct{}
}

func (p *promoter) backlog() backlog {
	p.mu.Lock()
	defer p.mu.Unlock()
	return backlog{len(p.waiting()), p.failures, p.failure, p.failingSince, p.changed}
}

// waiting returns the checkpoints that are yet to be promoted. The caller holds the lock.
func (p *promoter) waiting() []localCheckpoint {
	return slices.DeleteFunc(slices.Clone(p.held), func(c localCheckpoint) bool { return c.ID.Compare(p.settled) <= 0 })
}

func (p *promoter) unpromoted() []localCheckpoint {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting()
}

// newest returns the last checkpoint in the tier, if there is one.
func (p *promoter) newest() (catalog.ID, bool) {
	if p == nil {
		return catalog.ID{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.held) == 0 {
		return catalog.ID{}, false
	}
	return p.held[len(p.held)-1].ID, true
}

// holds reports whether the tier is to keep a checkpoint: for its promotion, or for a resume.
func (p *promoter) holds(id catalog.ID) bool {
	newest, _ := p.newest()
	return id == newest || slices.ContainsFunc(p.unpromoted(), func(c localCheckpoint) bool { return c.ID == id })
}

// heldUpTo returns the checkpoints in the tier if id is the last of them, or else nil.
func (p *promoter) heldUpTo(id catalog.ID) []localCheckpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.held); n == 0 || p.held[n-1].ID != id {
		return nil
	}
	return slices.Clone(p.held)
}

func (p *promoter) hold(held []localCheckpoint) { p.update(func() { p.held = held }) }

// add takes a new checkpoint, on rank 0, and returns all that are to be held.
func (p *promoter) add(ctx context.Context, c localCheckpoint) (held []localCheckpoint) {
	p.update(func() {
		p.held = append(p.waiting(), c)
		p.thin(ctx)
		held = slices.Clone(p.held)
	})
	return held
}

// thin drops the waiting checkpoints that a later one has made needless. The caller holds the lock.
func (p *promoter) thin(ctx context.Context) {
	var ids []catalog.ID
	for _, c := range p.waiting() {
		ids = append(ids, c.ID)
	}
	keep := p.store.keep
	keep.Last = min(keep.Last, 1)
	// If the tier cannot say which are pinned or the best, all are kept.
	surplus, _ := keep.Surplus(ctx, p.store.tier, ids, p.scores)
	surplus = without(surplus, p.begun...)
	p.held = slices.DeleteFunc(p.held, func(c localCheckpoint) bool { return slices.Contains(surplus, c.ID) })
	maps.DeleteFunc(p.scores, func(id catalog.ID, _ *catalog.Score) bool { return !slices.Contains(ids, id) })
}

// admit returns once the tier may take another checkpoint. It fails if promotions do so for good.
func (p *promoter) admit(ctx context.Context) error {
	now := p.backlog()
	switch failure, failing := now.failure, time.Since(now.failingSince); {
	case !p.store.place.Leads():
		return nil // Only rank 0 knows which checkpoints are needless, and the save waits for it.
	case failure == nil:
	case !errors.Is(failure, storage.ErrUnavailable) && !errors.Is(failure, ranks.ErrTimeout):
		return fmt.Errorf("promoting an earlier checkpoint: %w", failure)
	case failing >= p.store.promoteTimeout:
		// The cause is not wrapped, so that the save is not tried again.
		return fmt.Errorf("no checkpoint could be promoted for %v: %s", failing.Round(time.Second), failure.Error())
	}
	return p.awaitFewer(ctx, maxWaiting+p.store.keep.Best)
}

// drain returns once no checkpoint waits.
func (p *promoter) drain(ctx context.Context) error {
	if p == nil {
		return nil
	}
	return p.awaitFewer(ctx, 1)
}

// awaitFewer waits until fewer than n checkpoints do, or a round fails, or a rank is gone.
func (p *promoter) awaitFewer(ctx context.Context, n int) error {
	first := p.backlog()
	for now := first; now.waiting >= n; now = p.backlog() {
		if now.failures > first.failures && now.failure != nil {
			return now.failure
		}
		if silent := p.group.Silent(); len(silent) > 0 {
			return fmt.Errorf("%s sends no heartbeat", ranks.Names(silent, p.group.World))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case p.hurry <- struct{}{}:
		case <-now.changed:
		case <-time.After(time.Second):
		}
	}
	return nil
}

// hasLost reports whether the newest checkpoint is of that step, and was found damaged.
func (p *promoter) hasLost(step int64) bool {
	newest, _ := p.newest()
	return newest.Step == step && p.backlog().waiting == 0 && p.lost() != nil
}

// lost returns an error if the newest checkpoint was found damaged.
func (p *promoter) lost() error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.damage == nil || len(p.held) == 0 {
		return nil
	}
	return fmt.Errorf("step %d: %w: %s", p.settled.Step, ErrDamaged, p.damage.Text)
}
