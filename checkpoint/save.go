package checkpoint

// How a checkpoint is saved
//
// In the plain case there are four steps:
//
//  1. Capture. Values are encoded, and tensors on a device are copied to the host (snapshot.go).
//  2. Write. Each rank writes and syncs its files, in a folder that is named for the step
//     and the attempt, and sends rank 0 a receipt (write.go).
//  3. Commit. Rank 0 checks that the receipts agree and cover every tensor, and creates the
//     manifest. The checkpoint exists from that moment on (receipt.go, commit.go).
//  4. Prune. Rank 0 removes the checkpoints that are no longer to be kept (prune.go).
//
// Four things complicate that.
//
// The process may be killed, or the power fail, at any point. A folder without a manifest
// is therefore no checkpoint but a leftover, which the next attempt removes.
//
// An earlier attempt may be alive, and saving too. No two attempts share a folder, and each
// attempt records the checkpoints that it inherits (attempt.go). So a late commit by the
// earlier attempt never counts, and that attempt is told so.
//
// One rank may fail alone. It still sends its error in place of a receipt, so all ranks
// return the same outcome, and none waits for a timeout.
//
// The trainer may go on meanwhile. SaveAsync copies the tensors first, and does steps 2 to 4
// in the background (async.go).
//
// These hold throughout:
//
//   - Every file is durable before the manifest that names it, and a manifest is deleted
//     before its files. A missing file under a manifest is therefore always damage.
//   - A manifest is created only if absent, and never changed.
//   - Older checkpoints are pruned only after the commit. The one exception is a full store,
//     and there a checkpoint that has been read back as good always remains.
//   - After an error, the earlier checkpoints are intact and the save can be repeated.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"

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
	// awaitFence, if set, is called before the rank sends its receipt.
	awaitFence func(context.Context) error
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
	if r.err == nil && (s.tier == nil || s.place.World > 1) {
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
	snap, err := capture(state, s.place, s.keepsTier())
	if err == nil {
		err = snap.mirror(&s.mirrors)
	}
	if err == nil {
		err = snap.pull()
	}
	return snap, err
}

// awaitMirrors waits for the remote tensors.
func (r *request) awaitMirrors(ctx context.Context) {
	if r.err == nil {
		r.err = r.snap.awaitMirrors(ctx)
	}
}

// sum digests the state, unless that has been done.
func (r *request) sum() {
	if r.err == nil && r.snap.sums == nil {
		r.snap.sum()
	}
}

// Save stores state as the checkpoint of a step, which must be later than the
// newest there is, and then prunes. The state must not change meanwhile.
//
// When Save returns nil the checkpoint is durable, or in the [Options.LocalTier]. After an error the earlier
// ones are intact and the call can be repeated, as when it wrapped
// [storage.ErrUnavailable], or [storage.ErrFull] and there is room again. A store that
// is full first gives up the checkpoints that this save would prune, if a good one remains.
func (s *Store) Save(ctx context.Context, step int64, state State, opts ...SaveOption) error {
	return s.do(ctx, saving(step), func() error {
		if err := s.meetForTier(ctx); err != nil {
			return err
		}
		r := s.newRequest(step, state, opts)
		r.awaitMirrors(ctx)
		return s.save(ctx, r)
	})
}

func saving(step int64) string { return fmt.Sprintf("saving step %d", step) }

func (s *Store) save(ctx context.Context, r *request) error {
	r.sum()
	if err := s.join(ctx); err != nil {
		return err
	}
	if s.open == nil {
		if err := s.begin(ctx, r.err); err != nil {
			return err
		}
	}
	if s.tier != nil {
		return s.saveThroughTier(ctx, r)
	}
	return s.saveDurably(ctx, r)
}

func (s *Store) saveDurably(ctx context.Context, r *request) error {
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
	w, err := &writer{}, s.readyToSave(ctx, r)
	// In a second try, the other ranks may run into files of the first that are just being removed.
	retried := a.tried == id
	a.tried = id
	if err == nil && s.wasFull && !r.rehearsal {
		s.makeRoom(ctx, id) // before the disk is full again, which the journal would feel too
	}
	// Whatever happens from here on, rank 0 leaves a checkpoint or nothing.
	if s.place.Leads() && r.step > a.newest && a.leftover == nil {
		a.leftover = &id
	}
	cleanUp := sync.OnceFunc(func() {
		ctx, done := guard.Outlast(ctx)
		defer done()
		if s.backend.Down() == nil {
			_ = s.removeLeftover(ctx) // The next save tries again.
		}
	})
	defer cleanUp()
	if err == nil {
		w, err = s.write(ctx, s.toStore(), id, r.snap, r.rehearsal && a.newest >= 0)
	}
	if err == nil && r.awaitFence != nil {
		err = r.awaitFence(ctx)
	}

	if err == nil && len(w.receipt.Files) == 0 {
		err = s.group.TryStore(ctx) // The rank has seen nothing of the store yet.
	}

	again, err = ranks.Decide(ctx, s.group, "save", w.receipt, err, func(receipts []receipt, err error) (bool, error) {
		if err == nil {
			err = s.commit(ctx, id, receipts, r)
		}
		cleanUp() // before the others hear of a failure, and try again
		madeRoom := errors.Is(err, storage.ErrFull) && !r.rehearsal && s.makeRoom(ctx, id)
		return madeRoom || errors.Is(err, guard.ErrStartAgain) || retried && a.leftover == nil && isRaceWithRemoval(err), err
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

// readyToSave returns what keeps this rank from writing.
func (s *Store) readyToSave(ctx context.Context, r *request) error {
	if r.err != nil {
		return r.err
	}
	if r.step <= s.open.newest {
		return fmt.Errorf("%s already holds step %d: load it, roll back, or use another folder", s.backend, s.open.newest)
	}
	return s.removeLeftover(ctx)
}

func isRaceWithRemoval(err error) bool {
	return errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errUnseen)
}
