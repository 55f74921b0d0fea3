package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/ranks"
)

// maxScans bounds how often a load starts over because a live job pruned the
// checkpoint that it was reading.
const maxScans = 10

// Info describes a checkpoint that was loaded.
type Info struct {
	Step    int64
	Attempt int // that saved it
	Created time.Time
	// Skipped says, newest first, why later checkpoints were passed over.
	Skipped []error
}

// A LoadOption adjusts one load. A load with options only reads: later saves
// do not take its checkpoint for their base. The zero value counts as no option.
type LoadOption struct{ apply func(*query) }

type query struct {
	partial bool
	step    *int64
}

// Partial lets the checkpoint hold items and tensors that the state does not
// ask for. They are not read.
func Partial() LoadOption { return LoadOption{func(q *query) { q.partial = true }} }

// AtStep loads the checkpoint of that step, and falls back to no other.
func AtStep(step int64) LoadOption { return LoadOption{func(q *query) { q.step = &step }} }

// Load restores all of state, in place, from the newest good checkpoint. A store
// that has no other ranks writes nothing for it. Several ranks agree on one
// checkpoint, and each reads only what it needs.
//
// A damaged checkpoint is logged and passed over; if all are, the error wraps
// [ErrDamaged]. Any other fault is returned at once, be it a failed read or a
// name, type or shape that differs. If nothing was ever saved the error wraps
// [ErrNotFound], and the state is untouched. After other errors, tensors may
// hold anything.
func (s *Store) Load(ctx context.Context, state State, opts ...LoadOption) (info Info, err error) {
	var q query
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&q)
		}
	}
	err = s.do(ctx, "loading from "+s.backend.String(), func() error {
		if err := s.join(ctx); err != nil {
			return err
		}
		for range maxScans {
			if info, err = s.load(ctx, state, q); !errors.Is(err, catalog.ErrGone) {
				break
			}
		}
		return err
	})
	return info, err
}

// A found is what rank 0 has found to load.
type found struct {
	Candidates []catalog.ID `json:"candidates"` // oldest first
	Loss       *ranks.Fault `json:"loss"`
	Attempt    int          `json:"attempt"`
}

func (s *Store) find(ctx context.Context, state State, q query) (found, error) {
	listing, err := s.scan(ctx)
	if err != nil {
		return found{}, err
	}
	if q.step != nil {
		id, err := listing.Find(*q.step)
		return found{Candidates: []catalog.ID{id}}, err
	}
	return found{listing.Lineage, ranks.FaultOf(listing.Loss(s.backend)), listing.LastAttempt}, s.checkFormatOne(ctx, listing.Lineage, state)
}

func (s *Store) load(ctx context.Context, state State, q query) (Info, error) {
	o, err := ranks.Share(ctx, s.group, "load", state.check(), func() (found, error) { return s.find(ctx, state, q) })
	if err != nil {
		return Info{}, err
	}
	var skipped []error
	skip := func(why error) {
		s.log.WarnContext(ctx, "passing over a damaged checkpoint", "damage", why)
		skipped = append(skipped, why)
	}
	if o.Loss != nil {
		skip(o.Loss)
	}

	for _, id := range slices.Backward(o.Candidates) {
		r, damage, err := s.readTogether(ctx, id, state, q)
		if err == nil && damage != nil {
			skip(damage)
			continue
		}
		if err == nil {
			err = ranks.Agree(ctx, s.group, "restore", r.assign(ctx))
		}
		if err != nil {
			return Info{}, fmt.Errorf("step %d: %w", id.Step, err)
		}
		s.setBase(o, id, q)
		return Info{id.Step, id.Attempt, r.from.Created, skipped}, nil
	}

	if len(skipped) > 0 {
		return Info{}, fmt.Errorf("no checkpoint is good:\n%w", errors.Join(skipped...))
	}
	s.setBase(o, catalog.ID{}, q)
	return Info{}, ErrNotFound
}

// readTogether has all ranks read, and returns the damage that any has found.
func (s *Store) readTogether(ctx context.Context, id catalog.ID, state State, q query) (r *restore, damage *ranks.Fault, err error) {
	from, err := s.openTogether(ctx, id, state)
	if errors.Is(err, ranks.ErrTimeout) {
		return nil, nil, err // Another round would wait as long again.
	}
	if err == nil {
		r, err = s.read(ctx, from, state, q)
	}
	if errors.Is(err, ErrDamaged) {
		damage, err = ranks.FaultOf(err), nil
	}
	damage, err = ranks.Decide(ctx, s.group, "read", damage, err, func(all []*ranks.Fault, err error) (*ranks.Fault, error) {
		return cmp.Or(all...), err
	})
	return r, damage, err
}

// setBase notes the base of later saves. Unless that is where this store's
// own attempt stands anyway, they need a new one.
func (s *Store) setBase(o found, base catalog.ID, q query) {
	if q != (query{}) {
		return
	}
	s.loaded = &loaded{attempt: o.Attempt, base: base}
	if n := len(o.Candidates); n > 0 {
		s.loaded.head = o.Candidates[n-1]
	}
	// Only rank 0 knows of a leftover, and all ranks must choose alike.
	if a := s.open; a != nil && (s.place.World > 1 || a.record.Number != o.Attempt || base != s.loaded.head || a.leftover != nil) {
		s.open, s.history = nil, history{}
	}
}
