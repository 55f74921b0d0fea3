package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
)

var errTakenOver = errors.New("another attempt is writing to this store")

// loaded is what a load saw, which the next attempt builds on. An ID is zero
// if there was no such checkpoint.
type loaded struct {
	attempt int        // the last one
	head    catalog.ID // the newest checkpoint
	base    catalog.ID // the one restored, which is older after a fallback
	// local holds the checkpoints of the tier up to base, if that was loaded from there.
	local []localCheckpoint
}

// An attempt is this store's turn at writing. The other ranks know only its
// number and its newest step.
type attempt struct {
	record  catalog.Attempt
	newest  int64 // or -1
	lineage []catalog.ID
	// hasSaved is that of the stored record.
	hasSaved bool
	// leftover is the folder of a save that failed and could not be removed.
	leftover *catalog.ID
	// These are the last checkpoints that a save has begun, in the store and in the tier.
	tried, triedLocally catalog.ID
	// unconfirmed is the error of the check, after a commit, that no later attempt has begun.
	unconfirmed error
	// nan is that of the newest checkpoint's manifest, or nil until it is needed.
	nan map[string]bool
}

// Begin durably records that the job goes on from the checkpoint last loaded,
// or from the newest if none was. It returns the number of this attempt, which
// counts from 1. From then on, checkpoints that the load passed over no longer
// count, and a store that wrote here earlier can no longer save.
//
// Before that it checks that the store can commit, and that only one of two writers
// can create a file.
//
// The first Save calls Begin, and further calls do nothing. Call it before
// training, so that a job believed dead cannot commit in the meantime.
func (s *Store) Begin(ctx context.Context) (attempt int, err error) {
	err = s.do(ctx, "beginning an attempt", func() error {
		err := s.join(ctx)
		if err == nil && s.open == nil {
			err = s.begin(ctx, nil)
		}
		if err == nil {
			attempt = s.open.record.Number
		}
		return err
	})
	return attempt, err
}

// An opening tells all ranks of a new attempt.
type opening struct {
	Number int   `json:"attempt"`
	Newest int64 `json:"newest"`

	// The rest is for the tier: the attempt's nonce, the checkpoints that it inherits there,
	// those whose promotion has begun, and the newest in the durable store.
	Nonce   string            `json:"nonce,omitempty"`
	Local   []localCheckpoint `json:"local,omitempty"`
	Begun   []catalog.ID      `json:"begun,omitempty"`
	Durable catalog.ID        `json:"durable,omitzero"`
}

// begin opens an attempt on all ranks, unless any brings a failure.
func (s *Store) begin(ctx context.Context, failure error) error {
	o, err := ranks.Share(ctx, s.group, "begin", failure, func() (opening, error) {
		o, err := s.beginAlone(ctx)
		if err == nil {
			s.group.DropStale(ctx)
		}
		return o, err
	})
	if err == nil && !s.place.Leads() {
		s.open = &attempt{record: catalog.Attempt{Number: o.Number, Tier: o.Nonce}, newest: o.Newest}
	}
	if s.tier == nil {
		return err
	}
	if err == nil {
		err = s.startPromoter(ctx, o)
	}
	if err != nil {
		s.endAttempt()
	}
	return err
}

// endAttempt has the next save begin another.
func (s *Store) endAttempt() {
	if p := s.promoter.Swap(nil); p != nil {
		p.stop()
		s.tier.history = history{}
	}
	s.open, s.history = nil, history{}
}

func (s *Store) beginAlone(ctx context.Context) (o opening, _ error) {
	if err := drillplan.CheckWrite(s.backend.String()); err != nil {
		return o, err
	}
	listing, err := s.scan(ctx)
	if err != nil {
		return o, err
	}
	from := cmp.Or(s.loaded, &loaded{attempt: listing.LastAttempt, head: listing.Head(), base: listing.Head()})
	if from.attempt != listing.LastAttempt || from.head != listing.Head() {
		return o, fmt.Errorf("%s has changed since the load: %w", s.backend, errTakenOver)
	}
	record := catalog.Attempt{Keep: s.keep, Inherits: upTo(listing.Lineage, from.base)}
	if s.tier != nil {
		record.Tier, o.Durable = rand.Text(), catalog.Last(record.Inherits)
	}
	for _, c := range from.local {
		if c.ID.Compare(o.Durable) >= 0 {
			o.Local, record.Local = append(o.Local, c), append(record.Local, c.ID)
		}
	}
	if err := s.claim(ctx, listing, record); err != nil {
		return o, err
	}
	o.Number, o.Newest, o.Nonce = s.open.record.Number, s.open.newest, record.Tier
	o.Begun = slices.DeleteFunc(slices.Clone(listing.Leftovers), func(id catalog.ID) bool { return !slices.Contains(record.Local, id) })
	return o, nil
}

// upTo never returns nil, which would be stored as null.
func upTo(lineage []catalog.ID, last catalog.ID) []catalog.ID {
	return slices.DeleteFunc(append([]catalog.ID{}, lineage...), func(id catalog.ID) bool { return id.Compare(last) > 0 })
}

// claim opens an attempt, whose record already says what it inherits.
func (s *Store) claim(ctx context.Context, listing *catalog.Listing, record catalog.Attempt) error {
	if head := catalog.Last(record.Inherits); len(record.Inherits) > 0 && !slices.Contains(listing.Newest.Inherits, head) {
		if err := catalog.Recommit(ctx, s.backend, head); err != nil {
			return err
		}
	}
	if err := s.probe(ctx); err != nil {
		return err
	}
	record.Number, record.Started, record.World = listing.LastAttempt+1, time.Now().UTC(), s.place.World
	record.HasSaved = listing.Newest.HasSaved || len(record.Inherits) > 0
	if err := record.Claim(ctx, s.backend); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w", s.backend, errTakenOver)
	} else if err != nil {
		s.noteOwnClaim(ctx, record)
		return err
	}
	s.open = &attempt{record: record, newest: -1, lineage: slices.Clone(record.Inherits), hasSaved: record.HasSaved}
	if base := record.Base(); base != (catalog.ID{}) {
		s.open.newest = base.Step
	}

	for _, id := range without(listing.Leftovers, record.Local...) {
		if err := catalog.Remove(ctx, s.backend, id); err != nil {
			s.log.WarnContext(ctx, "cannot remove an unfinished checkpoint", "checkpoint", id, "error", err)
		}
	}
	_ = s.backend.DeleteAll(ctx, probeDir) // The next attempt tries again.
	if err := s.backend.Sweep(ctx, catalog.CheckpointsDir); err != nil {
		s.log.WarnContext(ctx, "cannot abort unfinished uploads", "error", err)
	}
	return nil
}

// noteOwnClaim keeps a retry from mistaking this store for another attempt, when a
// claim failed after its record had become visible.
func (s *Store) noteOwnClaim(ctx context.Context, record catalog.Attempt) {
	stored, err := catalog.ReadAttempt(ctx, s.backend, record.Number)
	if s.loaded != nil && err == nil && stored.Started.Equal(record.Started) {
		s.loaded.attempt, s.loaded.head = record.Number, catalog.Last(record.Inherits)
	}
}

// Rollback makes the checkpoint of an earlier step the newest, durably. It
// checks that checkpoint and restores nothing: call Load for that. Later
// checkpoints stop counting but are not deleted. It needs a store without other ranks.
func (s *Store) Rollback(ctx context.Context, step int64) error {
	return s.alone(ctx, fmt.Sprintf("rolling back to step %d", step), func(listing *catalog.Listing) error {
		var steps []int64
		for _, id := range listing.Lineage {
			steps = append(steps, id.Step)
		}
		i := slices.Index(steps, step)
		if i < 0 {
			return fmt.Errorf("%s has checkpoints of the steps %v only", s.backend, steps)
		}
		if err := catalog.Verify(ctx, s.backend, listing.Lineage[i]); err != nil {
			return err
		}
		s.loaded = nil
		s.endAttempt()
		if s.tier != nil {
			defer s.endAttempt() // Nothing in the tier counts for this attempt, so it cannot save.
		}
		return s.claim(ctx, listing, catalog.Attempt{Keep: cmp.Or(listing.Newest.Keep, s.keep), Inherits: listing.Lineage[:i+1], Rollback: listing.Lineage})
	})
}

func (s *Store) scan(ctx context.Context) (*catalog.Listing, error) {
	listing, err := catalog.Scan(ctx, s.backend)
	if err == nil && listing.Inferred {
		s.log.WarnContext(ctx, "attempt records are missing, so the newest checkpoint is taken to count", "store", s.backend, "checkpoint", listing.Head())
	}
	return listing, err
}

// An Attempt is the record that [Store.Begin] leaves.
type Attempt struct {
	Started time.Time
	World   int
	// Base is the checkpoint that the attempt went on from, or zero.
	Base iterstate.StepID
	// Fork is set if no job has made the record, but `cairn fork`.
	Fork bool
}

// Attempts returns the numbers of the attempts that have a record, in order. It waits for no other rank.
func (s *Store) Attempts(ctx context.Context) (numbers []int, err error) {
	err = s.do(ctx, "listing the attempts", func() error {
		numbers, err = catalog.Attempts(ctx, s.backend)
		return err
	})
	return numbers, err
}

// Attempt returns the record of an attempt. It waits for no save and no other rank.
func (s *Store) Attempt(ctx context.Context, number int) (Attempt, error) {
	record, err := catalog.ReadAttempt(ctx, s.backend, number)
	if err != nil {
		return Attempt{}, fmt.Errorf("checkpoint: reading attempt %d: %w", number, err)
	}
	return Attempt{Started: record.Started, World: record.World, Base: iterstate.StepID(record.Base()), Fork: record.Parent != nil}, nil
}

// CheckCurrent fails if a later attempt than this store's has begun. Saves check that by
// themselves: call it before you change other files of the job. It waits for no other rank.
func (s *Store) CheckCurrent(ctx context.Context) error {
	return s.do(ctx, "looking for a later attempt", func() error {
		if s.open == nil {
			return errors.New("call Begin first")
		}
		return s.checkCurrent(ctx)
	})
}

func (s *Store) checkCurrent(ctx context.Context) error {
	superseded, err := s.open.record.Superseded(ctx, s.backend)
	if superseded {
		return fmt.Errorf("%s has gone on to attempt %d: %w", s.backend, s.open.record.Number+1, errTakenOver)
	}
	return err
}
