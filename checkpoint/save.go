package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// A SaveOption adjusts one save. On several ranks, rank 0's score and pin count.
// The zero value changes nothing.
type SaveOption struct{ apply func(*request) }

// Scored gives the checkpoint a score for [Options.KeepBest]. One that is not
// finite counts as none.
func Scored(score float64) SaveOption {
	if math.IsNaN(score) || math.IsInf(score, 0) {
		return SaveOption{}
	}
	return SaveOption{func(r *request) { r.score = &score }}
}

// Pinned keeps the checkpoint from being pruned, until [Store.Unpin].
func Pinned() SaveOption { return SaveOption{func(r *request) { r.pinned = true }} }

// Rehearsal makes a save that is not kept. It fails as a real one would, so that a
// mistake need not wait for a first save that is hours away. If the store holds a
// checkpoint already, the tensors are checked but not written.
func Rehearsal() SaveOption { return SaveOption{func(r *request) { r.rehearsal = true }} }

// A request is a save under way.
type request struct {
	step       int64
	score      *float64
	pinned     bool
	overlapped bool
	rehearsal  bool
	// snap is of no use if err is set. Such a request still has to be taken to the
	// other ranks, so that they do not wait for this one.
	snap *snapshot
	err  error
	// cleared, if set, is waited for before the rank vouches for its files.
	cleared func(context.Context) error
}

// newRequest runs the health check and captures the state.
func (s *Store) newRequest(step int64, state State, opts []SaveOption) *request {
	r := &request{step: step}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(r)
		}
	}
	if r.err = state.check(); r.err == nil && step < 0 {
		r.err = errors.New("a step cannot be negative")
	}
	if r.err == nil {
		r.err = s.backend.Down() // which spares the copy
	}
	if r.err == nil && s.healthy != nil {
		if err := s.healthy(); err != nil {
			r.err = fmt.Errorf("%w: %w", ErrVetoed, err)
		}
	}
	if r.err == nil {
		r.snap, r.err = s.beginSnapshot(state)
	}
	return r
}

// beginSnapshot captures the state, and begins the copies of its remote tensors.
func (s *Store) beginSnapshot(state State) (*snapshot, error) {
	snap, err := capture(state, s.place)
	if err == nil {
		err = snap.mirror(&s.mirrors)
	}
	if err == nil {
		err = snap.pull()
	}
	return snap, err
}

// complete waits for the remote tensors, and digests the state.
func (r *request) complete(ctx context.Context) {
	if r.err == nil {
		r.err = r.snap.arrive(ctx)
	}
	if r.err == nil {
		r.snap.sum()
	}
}

// Save stores state as the checkpoint of a step, which must be later than the
// newest there is, and then prunes. The state must not change meanwhile.
//
// When Save returns nil the checkpoint is durable. After an error the earlier
// ones are intact and the call can be repeated, as when it wrapped
// [storage.ErrUnavailable], or [storage.ErrFull] and there is room again. A store that
// is full first gives up the checkpoints that this save would prune, if a good one remains.
func (s *Store) Save(ctx context.Context, step int64, state State, opts ...SaveOption) error {
	return s.do(ctx, saving(step), func() error {
		r := s.newRequest(step, state, opts)
		r.complete(ctx)
		return s.save(ctx, r)
	})
}

func saving(step int64) string { return fmt.Sprintf("saving step %d", step) }

func (s *Store) save(ctx context.Context, r *request) error {
	if err := s.join(ctx); err != nil {
		return err
	}
	if s.open == nil {
		if err := s.begin(ctx, r.err); err != nil {
			return err
		}
	}
	again, err := s.trySave(ctx, r)
	if !again {
		return err
	}
	if r.snap != nil {
		r.snap.rewind()
	}
	_, err = s.trySave(ctx, r)
	return err
}

// trySave is one round of writing and committing. It reports whether that has failed
// for a cause that it has removed.
func (s *Store) trySave(ctx context.Context, r *request) (again bool, _ error) {
	a := s.open
	id := catalog.ID{Step: r.step, Attempt: a.record.Number}
	w, err := &writer{}, r.err
	// The other ranks may stumble over the files of an earlier try while those are removed.
	littered := a.tried == id
	a.tried = id
	if err == nil && r.step <= a.newest {
		err = fmt.Errorf("%s already holds step %d: load it, roll back, or use another folder", s.backend, a.newest)
	}
	if err == nil {
		err = s.clearDebris(ctx)
	}
	if err == nil && s.cramped && !r.rehearsal {
		s.makeRoom(ctx, id) // before the disk is full again, which the journal would feel too
	}
	// Whatever happens from here on, rank 0 leaves a checkpoint or nothing.
	if s.place.Leads() && r.step > a.newest && a.debris == nil {
		a.debris = &id
	}
	tidy := sync.OnceFunc(func() {
		ctx, done := guard.Outlast(ctx)
		defer done()
		if s.backend.Down() == nil {
			_ = s.clearDebris(ctx) // The next save tries again.
		}
	})
	defer tidy()
	if err == nil {
		w, err = s.write(ctx, id, r.snap, r.rehearsal && a.newest >= 0)
	}
	if err == nil && r.cleared != nil {
		err = r.cleared(ctx)
	}

	if err == nil && len(w.receipt.Files) == 0 {
		err = s.group.TryStore(ctx) // The rank has seen nothing of the store yet.
	}

	again, err = ranks.Decide(ctx, s.group, "save", w.receipt, err, func(receipts []receipt, err error) (bool, error) {
		if err == nil {
			err = s.commit(ctx, id, receipts, r)
		}
		tidy() // before the others hear of a failure, and try again
		madeRoom := errors.Is(err, storage.ErrFull) && !r.rehearsal && s.makeRoom(ctx, id)
		return madeRoom || littered && a.debris == nil && isStumble(err), err
	})
	if err != nil || r.rehearsal {
		return again, err
	}
	a.newest = r.step
	s.history.committed(w.frozen)
	if s.place.Leads() {
		s.afterCommit(ctx)
	}
	return false, nil
}

func isStumble(err error) bool {
	return errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errUnseen)
}

// commit publishes the manifest, on rank 0.
func (s *Store) commit(ctx context.Context, id catalog.ID, receipts []receipt, r *request) error {
	m, err := s.assemble(ctx, id, receipts)
	if err == nil {
		m.NaN, err = s.judgeNaN(ctx, receipts)
	}
	if err == nil && s.place.World > 1 {
		err = s.checkPresent(ctx, m)
	}
	if err == nil {
		err = s.checkCurrent(ctx)
	}
	if err != nil || r.rehearsal {
		return err
	}
	if r.pinned {
		if err := catalog.Pin(ctx, s.backend, id, true); err != nil {
			return err
		}
	}
	m.Created, m.Score = time.Now().UTC(), r.score
	if err := m.Commit(ctx, s.backend); err != nil {
		return err
	}
	a := s.open
	a.debris, a.lineage, a.newest, a.nan = nil, append(a.lineage, id), id.Step, setOf(m.NaN)
	s.scores[id] = s.keep.Score(r.score)

	// The checkpoint is safe now, unless a later attempt began too early to inherit it.
	if a.doubt = s.checkCurrent(ctx); errors.Is(a.doubt, errTakenOver) {
		return a.doubt
	}
	return nil
}

func (s *Store) clearDebris(ctx context.Context) error {
	if s.open.debris == nil {
		return nil
	}
	err := catalog.Remove(ctx, s.backend, *s.open.debris)
	if err == nil {
		s.open.debris = nil
	}
	return err
}

// afterCommit does the housekeeping, none of which can undo the save.
func (s *Store) afterCommit(ctx context.Context) {
	a := s.open
	err := a.doubt
	if err == nil && !a.record.HasSaved {
		a.record.HasSaved = true
		err = a.record.Update(ctx, s.backend)
		a.record.HasSaved = err == nil
	}
	var surplus []catalog.ID
	if err == nil {
		surplus, err = s.keep.Surplus(ctx, s.backend, a.lineage, s.scores)
	}
	if err == nil {
		a.lineage, err = s.remove(ctx, a.lineage, surplus)
	}
	if err != nil {
		s.log.WarnContext(ctx, "the checkpoint is saved, but older ones were not pruned", "error", err)
	}
}
