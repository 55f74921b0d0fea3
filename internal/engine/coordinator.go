package engine

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/ranks"
)

// A coordinator has the ranks agree on what to do at each boundary. For a lone rank, what
// it requests is agreed.
type coordinator struct {
	*env
	group         *ranks.Group // nil before join
	voter         *ranks.Voter // nil alone, or with Config.Agree
	stopHeartbeat func()
	// working is set during long work other than steps, for which the others are to wait.
	working atomic.Bool

	// agreed is what all ranks do after the step agreedAt.
	agreed   ranks.Request
	agreedAt int64

	// outOfStep is set if ranks may stand at different steps, and so end at different times.
	outOfStep bool
	// ended is set once such a rank has told the others that it has ended.
	ended bool
}

// join waits for the other ranks. From then on they watch each other's heartbeats.
func (c *coordinator) join(ctx context.Context) (err error) {
	if c.group, err = c.folder.link.Join(ctx); err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	c.signals.group.Store(c.group)
	progress := func() int64 {
		if c.working.Load() {
			return time.Now().UnixMilli() // Any change counts as progress.
		}
		return c.Step()
	}
	c.stopHeartbeat = c.group.StartHeartbeat(progress, c.report, func(silent []int) {
		if len(silent) > 0 {
			c.Log.Warn(ranks.Names(silent, c.World) + " sends no heartbeat")
		}
	})
	return nil
}

// keepWaiting keeps the other ranks from timing out, until the function is called.
func (c *coordinator) keepWaiting() (done func()) {
	c.working.Store(true)
	return func() { c.working.Store(false) }
}

func (c *coordinator) startVoting() {
	if !c.alone() && c.Agree == nil {
		c.voter = ranks.StartVoter(c.group, c.Step())
	}
}

// votes reports whether the ranks need the store to agree.
func (c *coordinator) votes() bool { return c.voter != nil }

// agree decides what all ranks do after a step.
func (c *coordinator) agree(ctx context.Context, step int64, request ranks.Request) (err error) {
	if !c.alone() {
		if request, err = c.askPeers(ctx, step, request); err != nil {
			return err
		}
	}
	c.agreed, c.agreedAt = request, step
	return nil
}

func (c *coordinator) askPeers(ctx context.Context, step int64, request ranks.Request) (ranks.Request, error) {
	ctx, done := c.signals.shield(ctx)
	defer done()
	if c.votes() {
		return c.voter.Boundary(ctx, step, request)
	}
	highest, err := c.Agree(ctx, int(request))
	if err == nil && (highest < int(request) || highest > int(ranks.Stop)) {
		err = fmt.Errorf("Options.Agree has returned %d for %d: it must return the highest of the ranks' values", highest, request)
	}
	return ranks.Request(highest), err
}

// readyLabel names the round with which a save begins if there is an output, or if the
// ranks are out of step.
const readyLabel = "get ready to save"

// An announcement tells the ranks whose data has ended of a save that needs them.
type announcement struct {
	Step      int64         `json:"step"`
	Request   ranks.Request `json:"request"`
	Rehearsal bool          `json:"rehearsal"`
}

func (c *coordinator) announceSave(ctx context.Context, step int64, rehearsal bool) error {
	if !c.outOfStep || c.ended {
		return nil
	}
	if err := ranks.Call(ctx, c.group, readyLabel, announcement{step, c.agreed, rehearsal}); err != nil {
		return fmt.Errorf("cairn: announcing the save of step %d: %w", step, err)
	}
	return nil
}

func (c *coordinator) announceEnd(ctx context.Context) error {
	if err := c.group.End(ctx); err != nil {
		return fmt.Errorf("cairn: telling the other ranks of the end: %w", err)
	}
	c.ended = true
	return nil
}

// awaitSave returns the next announcement, whose request is then the agreed one, or nil once
// all ranks have ended. It waits for as long as any of them makes progress. Meanwhile
// the rank, which has saved up to a step, can still make a request of its own.
func (c *coordinator) awaitSave(ctx context.Context, saved int64, request func() ranks.Request) (*announcement, error) {
	next, err := ranks.AwaitCall[announcement](ctx, c.group, readyLabel, func() { c.voter.Retire(saved, request()) })
	if err != nil {
		return nil, fmt.Errorf("cairn: %w", err)
	}
	if next != nil {
		c.agreed = next.Request
	}
	return next, nil
}

// lastStep returns the highest step of any rank, once all have ended.
func (c *coordinator) lastStep(ctx context.Context) (int64, error) {
	step, err := ranks.Decide(ctx, c.group, "finish", c.Step(), nil, func(steps []int64, err error) (int64, error) {
		return slices.Max(steps), err
	})
	if err != nil {
		return 0, fmt.Errorf("cairn: %w", err)
	}
	return step, nil
}

// close may be called again.
func (c *coordinator) close() {
	if c.voter != nil {
		c.voter.Close()
	}
	if c.stopHeartbeat != nil {
		c.stopHeartbeat()
	}
	c.group.Close()
}
