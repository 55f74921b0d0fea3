package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/ranks"
)

// A localReceipt is a receipt for files in the tier, unless Fault says why they are not there.
type localReceipt struct {
	Receipt receipt      `json:"receipt"`
	Fault   *ranks.Fault `json:"fault,omitempty"`
}

// A localVerdict ends the round of a save into the tier.
type localVerdict struct {
	// Held lists what the tiers are to keep from now on.
	Held []localCheckpoint `json:"held"`
	// Fault is that of a tier which has not taken the checkpoint.
	Fault *ranks.Fault `json:"fault,omitempty"`
}

// saveLocally is one round of writing into the tier and committing there. All ranks
// return a fault of any rank's tier apart from the other errors.
func (s *Store) saveLocally(ctx context.Context, r *request) (tierFault, _ error) {
	a, p := s.open, s.promoter.Load()
	id := catalog.ID{Step: r.step, Attempt: a.record.Number}
	w, own, err := &writer{}, localReceipt{}, s.readyToSave(ctx, r)
	if err == nil {
		err = p.admit(ctx)
	}
	if err == nil {
		// Memory that was freed just now is the fastest to write, so old checkpoints go only here.
		// Other ranks of this machine may be writing this one already.
		s.clearTier(ctx, func(other catalog.ID) bool { return other.Compare(id) >= 0 || p.holds(other) })
		w, own = s.writeLocally(ctx, id, r)
		err = ctx.Err()
	}
	if err == nil && r.awaitFence != nil {
		err = r.awaitFence(ctx)
	}
	if err == nil {
		err = s.group.TryStore(ctx)
	}

	v, err := ranks.Decide(ctx, s.group, "save locally", own, err, func(all []localReceipt, err error) (localVerdict, error) {
		if err != nil {
			return localVerdict{}, err
		}
		return s.commitLocally(ctx, w, all, r)
	})
	if err != nil || v.Fault != nil || r.rehearsal {
		return v.Fault.Err(), err
	}
	if !s.place.Leads() {
		p.hold(v.Held)
	}
	a.newest = r.step
	s.tier.history.committed(w.frozen)
	return nil, nil
}

// writeLocally takes any failure for the tier's. One of the user's functions comes again in
// the save that follows, and is reported there.
func (s *Store) writeLocally(ctx context.Context, id catalog.ID, r *request) (*writer, localReceipt) {
	w, err := s.write(ctx, s.toTier(), id, r.snap, r.rehearsal && s.open.newest >= 0)
	if err != nil {
		return w, localReceipt{Fault: ranks.FaultOf(err)}
	}
	h, own := w.holding(), w.receipt
	if !s.place.Leads() { // Rank 0 has yet to merge the iterator states.
		err = h.Write(ctx, s.tier, s.place.Rank)
	}
	promoted := h.Promoted()
	own.Items, own.Files = promoted.Items, promoted.Files
	return w, localReceipt{own, ranks.FaultOf(err)}
}

func (w *writer) holding() *catalog.Holding {
	return &catalog.Holding{
		Nonce: w.open.record.Tier, Keeper: w.tier.keeper, Spare: w.spare,
		Part: catalog.Manifest{StepID: w.id.StepID(), World: w.place.World, Items: w.receipt.Items, Files: w.receipt.Files},
	}
}

// commitLocally creates the manifest in rank 0's tier. It asks the durable store nothing:
// if a later attempt has begun, the checkpoint does not count, and its promotion says so.
func (s *Store) commitLocally(ctx context.Context, w *writer, all []localReceipt, r *request) (localVerdict, error) {
	receipts := make([]receipt, len(all))
	for rank, local := range all {
		if local.Fault != nil {
			return localVerdict{Fault: local.Fault}, nil //nolint:nilerr // The verdict carries it.
		}
		receipts[rank] = local.Receipt
	}
	m, err := s.assemble(w.id, receipts)
	if err == nil {
		m.NaN, err = s.checkNaN(ctx, receipts)
	}
	if err != nil {
		return localVerdict{}, err
	}
	m.Created, m.Score = time.Now().UTC(), r.score
	if err := s.publishLocally(ctx, w, m, receipts, r); err != nil || r.rehearsal {
		return localVerdict{Fault: ranks.FaultOf(err)}, ctx.Err()
	}
	s.open.nan = setOf(m.NaN)
	return localVerdict{Held: s.promoter.Load().add(ctx, localCheckpoint{w.id, s.open.record.Tier, m.Created})}, nil
}

func (s *Store) publishLocally(ctx context.Context, w *writer, m *catalog.Manifest, receipts []receipt, r *request) error {
	if err := s.addIterators(ctx, s.tier, m, receipts); err != nil || r.rehearsal {
		return err
	}
	h := w.holding()
	h.Common = slices.Sorted(maps.Keys(w.receipt.Iterators))
	merged := m.Only(h.Common)
	h.Part.Items, h.Part.Files = slices.Concat(h.Part.Items, merged.Items), slices.Concat(h.Part.Files, merged.Files)
	for _, p := range r.snap.parts {
		if p.scope == rankZero {
			h.Common = append(h.Common, p.entry.Name)
		}
	}
	// A failed try at this step may have left its manifest, or its pin.
	err := cmp.Or(s.tier.Delete(ctx, w.id.Path(catalog.ManifestName)), h.Write(ctx, s.tier, 0), catalog.Pin(ctx, s.tier, w.id, r.pinned))
	if err != nil {
		return err
	}
	return m.Commit(ctx, s.tier)
}

// saveThroughTier falls back on the durable store if a tier fails. It empties the tiers for
// that, which keeps the checkpoints in order, and lets a tier that was full take the next save.
func (s *Store) saveThroughTier(ctx context.Context, r *request) error {
	if s.promoter.Load().hasLost(r.step) && !r.rehearsal {
		return s.replaceLost(ctx, r)
	}
	if done, err := s.confirmEarlierTry(ctx, r); done || err != nil {
		return err
	}
	fault, err := s.saveLocally(ctx, r)
	if fault == nil || err != nil {
		return err
	}
	if err := s.emptyTier(ctx); err != nil {
		return errors.Join(err, errors.New(fault.Error()))
	}
	r.snap.rewind()
	err = s.saveDurably(ctx, r)
	if err == nil && !s.tier.warned && s.place.Leads() {
		s.tier.warned = true
		s.log.WarnContext(ctx, "the local tier has not taken a checkpoint, so such saves go straight to the store", "step", r.step, "cause", fault)
	}
	return err
}

// replaceLost saves a step into the durable store, after its checkpoint in the tier was found damaged.
func (s *Store) replaceLost(ctx context.Context, r *request) error {
	a, p := s.open, s.promoter.Load()
	// The promotion may have left files, as a failed try does.
	a.newest, a.tried = r.step-1, catalog.ID{Step: r.step, Attempt: a.record.Number}
	err := s.saveDurably(ctx, r)
	if a.newest = r.step; err == nil {
		p.update(func() { p.held, p.damage = nil, nil })
	}
	return err
}

// confirmEarlierTry reports whether a save is the repetition of one that rank 0 has committed,
// and whose verdict was lost. Its files must not be written again, since they may be being promoted.
func (s *Store) confirmEarlierTry(ctx context.Context, r *request) (bool, error) {
	a, p := s.open, s.promoter.Load()
	id := catalog.ID{Step: r.step, Attempt: a.record.Number}
	repeated := a.triedLocally == id
	a.triedLocally = id
	if !repeated {
		return false, nil
	}
	err := s.readyToSave(ctx, r)
	if err == nil {
		err = s.group.TryStore(ctx)
	}
	held, err := ranks.Share(ctx, s.group, "repeat a save", err, func() ([]localCheckpoint, error) { return p.heldUpTo(id), nil })
	if err != nil || held == nil {
		return false, err
	}
	if !s.place.Leads() {
		p.hold(held)
	}
	a.newest = r.step
	return true, nil
}
