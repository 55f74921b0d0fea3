package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// Local is set if it came from the [Options.LocalTier].
	Local bool
	// Skipped says, newest first, why later checkpoints were passed over.
	Skipped []error
}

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
	q := queryOf(opts)
	err = s.do(ctx, "loading from "+s.backend.String(), func() error {
		if err := s.join(ctx); err != nil {
			return err
		}
		if err := s.promoter.Load().drain(ctx); err != nil {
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

// A found is what rank 0 has found to load. The lists have the oldest first.
type found struct {
	Candidates []catalog.ID      `json:"candidates"`
	Local      []localCheckpoint `json:"local,omitempty"`
	Loss       *ranks.Fault      `json:"loss"`
	Attempt    int               `json:"attempt"`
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
	o := found{Candidates: listing.Lineage, Loss: ranks.FaultOf(listing.Loss(s.backend)), Attempt: listing.LastAttempt}
	if s.tier != nil && !q.adjusted {
		if o.Local, err = s.findLocal(ctx, listing); err != nil {
			return o, err
		}
	}
	return o, s.checkFormatOne(ctx, listing.Lineage, state)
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

	for durable, local := o.Candidates, o.Local; len(durable)+len(local) > 0; {
		var r *restore
		var damage *ranks.Fault
		from := loaded{attempt: o.Attempt, head: catalog.Last(o.Candidates), base: catalog.Last(durable)}
		if n := len(local) - 1; n >= 0 && local[n].ID.Compare(from.base) >= 0 {
			from.base, from.local = local[n].ID, local
			r, damage, err = s.readLocally(ctx, local[n], state, len(o.Candidates) == 0)
			local = local[:n]
		} else {
			r, damage, err = s.readTogether(ctx, from.base, state, q)
			durable = durable[:len(durable)-1]
		}
		switch {
		case err == nil && damage != nil && from.local != nil:
			s.passOverLocal(ctx, damage)
			continue
		case err == nil && damage != nil:
			skip(damage)
			continue
		case err == nil:
			err = ranks.Agree(ctx, s.group, "restore", r.assign(ctx))
		}
		if err != nil {
			return Info{}, fmt.Errorf("step %d: %w", from.base.Step, err)
		}
		s.setBase(from, q)
		if m := r.matched; !q.adjusted && s.place.Leads() && len(m.Missing)+len(m.Unused)+len(m.Resized) > 0 {
			s.log.InfoContext(ctx, "the tensors differ from the checkpoint's", "new", some(m.Missing), "dropped", some(m.Unused), "resized", some(m.Resized))
		}
		return Info{from.base.Step, from.base.Attempt, r.from.Created, from.local != nil, skipped}, nil
	}

	if len(skipped) > 0 {
		return Info{}, fmt.Errorf("no checkpoint is good:\n%w", errors.Join(skipped...))
	}
	s.setBase(loaded{attempt: o.Attempt}, q)
	return Info{}, ErrNotFound
}

// readTogether has all ranks read, and returns the damage that any has found.
func (s *Store) readTogether(ctx context.Context, id catalog.ID, state State, q query) (r *restore, damage *ranks.Fault, err error) {
	from, err := s.openTogether(ctx, id, state, q)
	if errors.Is(err, ranks.ErrTimeout) {
		return nil, nil, err // Another round would wait as long again.
	}
	if err == nil {
		r = newRestore(from, q, &s.mirrors)
		defer r.sendReport()
		r, err = s.read(ctx, r, state, false)
	}
	if errors.Is(err, ErrDamaged) {
		damage, err = ranks.FaultOf(err), nil
	}
	damage, err = s.agreeOnDamage(ctx, damage, err)
	return r, damage, err
}

func (s *Store) agreeOnDamage(ctx context.Context, damage *ranks.Fault, failure error) (*ranks.Fault, error) {
	return ranks.Decide(ctx, s.group, "read", damage, failure, func(all []*ranks.Fault, err error) (*ranks.Fault, error) {
		return cmp.Or(all...), err
	})
}

// setBase notes the base of later saves. Unless that is where this store's
// own attempt stands anyway, they need a new one.
func (s *Store) setBase(from loaded, q query) {
	if q.adjusted {
		return
	}
	s.loaded = &from
	// Only rank 0 knows of a leftover, and all ranks must choose alike.
	if a := s.open; a != nil && (s.place.World > 1 || s.tier != nil || a.record.Number != from.attempt || from.base != from.head || a.leftover != nil) {
		s.endAttempt()
	}
}
