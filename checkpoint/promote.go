package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

const (
	// maxWaiting is how many checkpoints may wait in the tier, apart from the best, before a save waits too.
	maxWaiting = 3
	// The pause after a failed promotion grows from firstPause to maxPause.
	firstPause, maxPause = 50 * time.Millisecond, 10 * time.Second
)

// A promoter copies an attempt's checkpoints from the tier to the durable store. Each rank
// has one, and they meet in rounds: all report on their last upload, and rank 0 commits that
// and names the next. While it has work, it alone uses the attempt's lineage.
//
// The methods that the store calls without a save are safe on a nil promoter.
type promoter struct {
	store   *Store
	group   *ranks.Group
	stop    func()
	hurry   chan struct{} // cuts a pause short
	history history       // of the files in the durable store

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change
	// held lists the checkpoints in the tier, oldest first. Those up to settled need no more work.
	held    []localCheckpoint
	settled catalog.ID
	// damage is set if settled could not be promoted.
	damage *ranks.Fault
	// failure is that of the last round. failures counts all that there have been.
	failure      error
	failures     int
	failingSince time.Time
	// begun holds the checkpoints of which the durable store has files. These two are rank 0's.
	begun  []catalog.ID
	scores catalog.Scores
}

// A promotion is rank 0's verdict on a round.
type promotion struct {
	Settled catalog.ID       `json:"settled,omitzero"`
	Damage  *ranks.Fault     `json:"damage,omitempty"`
	Next    *localCheckpoint `json:"next,omitempty"`
	// Resumed is set if some of Next's files may be in the durable store already.
	Resumed bool `json:"resumed,omitempty"`
}

// An uploaded is a rank's report on its files of a checkpoint, or zero.
type uploaded struct {
	ID    catalog.ID   `json:"id,omitzero"`
	Fault *ranks.Fault `json:"fault,omitempty"`
}

// startPromoter clears the tier of all that the attempt does not inherit, and goes on with the rest.
func (s *Store) startPromoter(ctx context.Context, o opening) error {
	p := &promoter{
		store: s, group: s.group.Patient(), hurry: make(chan struct{}), changed: make(chan struct{}),
		held: o.Local, settled: o.Durable, begun: o.Begun, scores: make(catalog.Scores),
	}
	s.clearTier(ctx, p.holds)
	if err := ranks.Agree(ctx, s.group, "clear the tier", nil); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { p.run(ctx, fmt.Sprint("promote in attempt ", o.Number)) })
	p.stop = func() {
		cancel()
		running.Wait()
	}
	s.promoter.Store(p)
	return nil
}

func (p *promoter) run(ctx context.Context, label string) {
	var last uploaded
	for pause := time.Duration(0); ctx.Err() == nil; {
		if now := p.backlog(); pause == 0 && last == (uploaded{}) && now.waiting == 0 {
			_ = await(ctx, now.changed)
			continue
		}
		v, err := ranks.Decide(ctx, p.group, label, last, nil, func(all []uploaded, err error) (promotion, error) {
			if err == nil {
				err = p.conclude(ctx, all)
			}
			return p.choose(ctx, err)
		})
		if ctx.Err() != nil {
			return
		}
		p.note(ctx, v, err)
		last = uploaded{}
		switch {
		case err != nil:
			pause = min(max(4*pause, firstPause), maxPause)
			p.rest(ctx, pause)
		case v.Next != nil:
			last = uploaded{v.Next.ID, ranks.FaultOf(p.upload(ctx, *v.Next, v.Resumed))}
		default:
			pause = 0
		}
	}
}

func (p *promoter) rest(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-p.hurry:
	case <-time.After(pause):
	}
}

// upload copies this rank's files.
func (p *promoter) upload(ctx context.Context, c localCheckpoint, resumed bool) error {
	s := p.store
	h, err := catalog.ReadHolding(ctx, s.tier, c.ID, s.place.Rank, c.Nonce)
	if err != nil {
		return catalog.Unreadable(err)
	}
	stored, err := s.upload(ctx, h.Promoted(), &p.history, resumed)
	if err == nil {
		p.history.committed(stored)
	}
	return err
}

// conclude commits the checkpoint that all ranks have uploaded, or gives it up if a tier has lost it.
func (p *promoter) conclude(ctx context.Context, all []uploaded) (err error) {
	s, id := p.store, all[0].ID
	for _, u := range all {
		if u.ID != id || id == (catalog.ID{}) {
			return nil // A rank has missed the last verdict, and gets it again.
		}
		err = cmp.Or(err, u.Fault.Err())
	}
	if err == nil {
		err = s.commitPromoted(ctx, id)
	}
	switch {
	case err == nil:
		s.log.InfoContext(ctx, "promoted", "step", id.Step)
	case errors.Is(err, storage.ErrFull) && s.makeRoom(ctx, id):
		return nil
	case errors.Is(err, catalog.ErrUnreadable):
		s.log.WarnContext(ctx, "a checkpoint in the local tier is damaged, and is not promoted", "step", id.Step, "damage", err)
	default:
		return err
	}
	p.update(func() { p.settled, p.damage = id, ranks.FaultOf(err) })
	return nil
}

// choose names the next checkpoint, unless the round has failed.
func (p *promoter) choose(ctx context.Context, err error) (v promotion, _ error) {
	p.update(func() {
		p.thin(ctx)
		v.Settled, v.Damage = p.settled, p.damage
		if waiting := p.waiting(); len(waiting) > 0 && err == nil {
			next := waiting[0]
			v.Next, v.Resumed = &next, slices.Contains(p.begun, next.ID)
			p.begun = append(slices.DeleteFunc(p.begun, func(id catalog.ID) bool { return id.Compare(next.ID) <= 0 }), next.ID)
		}
	})
	if v.Next != nil {
		err = p.store.checkCurrent(ctx)
	}
	return v, err
}

// note takes in the outcome of a round. Only a checkpoint that is settled ends a failure.
func (p *promoter) note(ctx context.Context, v promotion, err error) {
	first := false
	p.update(func() {
		if v.Settled.Compare(p.settled) > 0 {
			p.settled, p.damage = v.Settled, v.Damage
		}
		if err == nil && !v.Resumed {
			p.failure = nil
		}
		if first = err != nil && p.failure == nil; first {
			p.failingSince = time.Now()
		}
		if err != nil {
			p.failure, p.failures = err, p.failures+1
		}
	})
	if first && p.store.place.Leads() {
		p.store.log.WarnContext(ctx, "cannot promote a checkpoint, and will keep trying", "error", err)
	}
}
