package catalog

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/storage"
)

// A Listing lists the checkpoints that a store held at one time. Its lists are in step order.
type Listing struct {
	// Newest is the newest attempt record, or zero if there is none.
	Newest Attempt
	// LastAttempt is the highest attempt number in use.
	LastAttempt int
	// Committed holds every checkpoint that has a manifest.
	Committed []ID
	// Lineage holds the checkpoints that count for resume, fallback and retention. The
	// other committed checkpoints are abandoned.
	Lineage []ID
	// Inferred is set if Lineage is a guess, because attempt records are lost.
	Inferred bool
	// Leftovers holds the folders that have no manifest.
	Leftovers []ID
}

// Head returns the newest checkpoint of the lineage, or the zero ID.
func (s *Listing) Head() ID { return Last(s.Lineage) }

// Counts reports whether a checkpoint is on the lineage.
func (s *Listing) Counts(id ID) bool {
	_, found := slices.BinarySearchFunc(s.Lineage, id, ID.Compare)
	return found
}

// Find returns the checkpoint of a step: the lineage's, or else the newest
// abandoned checkpoint of that step.
func (s *Listing) Find(step int64) (ID, error) {
	for _, id := range slices.Backward(slices.Concat(s.Committed, s.Lineage)) {
		if id.Step == step {
			return id, nil
		}
	}
	return ID{}, fmt.Errorf("there is no checkpoint of step %d, only %v", step, s.Committed)
}

// Loss returns an error if the records name a newest checkpoint that is gone.
// Pruning never removes the newest checkpoint, so that is damage.
func (s *Listing) Loss(b storage.Backend) error {
	if base := Last(s.Newest.Inherits); base.Compare(s.Head()) > 0 {
		return fmt.Errorf("%s/%s: %w: its manifest is missing", b, base.Dir(), ErrDamaged)
	}
	if s.Newest.HasSaved && len(s.Lineage) == 0 {
		return fmt.Errorf("%s: %w: its checkpoints have vanished; put them back, or use a new folder to start over", b, ErrDamaged)
	}
	return nil
}

// Scan lists a store. It writes nothing. If a job is writing to the store,
// checkpoints may come and go as soon as it returns.
func Scan(ctx context.Context, b storage.Backend) (*Listing, error) {
	// Between two requests, a live job can commit a checkpoint and prune all that
	// the first request saw. So a loss is believed only if two scans agree.
	s, err := scan(ctx, b)
	for tries := 0; err == nil && s.Loss(b) != nil && tries < 10; tries++ {
		before := s
		s, err = scan(ctx, b)
		if err == nil && slices.Equal(s.Leftovers, before.Leftovers) && slices.Equal(s.Committed, before.Committed) {
			break
		}
	}
	return s, err
}

func scan(ctx context.Context, b storage.Backend) (*Listing, error) {
	s, err := ScanFolders(ctx, b)
	if err != nil {
		return nil, err
	}
	// Records are read second: an attempt stores its record before any folder.
	records, err := b.List(ctx, AttemptsDir)
	if err != nil {
		return nil, err
	}
	if slices.Contains(records, storage.Entry{Name: path.Base(CopyName)}) {
		return nil, unfinishedCopy(ctx, b)
	}
	numbers := numbersIn(records)
	if s.Newest, err = newestAttempt(ctx, b, numbers); err != nil {
		return nil, err
	}
	s.LastAttempt = slices.Max(append(numbers, s.LastAttempt))
	s.findLineage()
	return s, nil
}

// ScanFolders is the part of Scan that needs no attempt record. It finds
// Committed and Leftovers.
func ScanFolders(ctx context.Context, b storage.Backend) (*Listing, error) {
	entries, err := b.List(ctx, CheckpointsDir)
	if err != nil {
		return nil, err
	}
	s := new(Listing)
	var mu sync.Mutex
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(16) // Each is a request to a remote store.
	for _, e := range entries {
		id, ok := ParseID(e.Name)
		if !ok {
			continue
		}
		s.LastAttempt = max(s.LastAttempt, id.Attempt)
		requests.Go(func() error {
			committed, err := Committed(ctx, b, id)
			mu.Lock()
			defer mu.Unlock()
			if committed {
				s.Committed = append(s.Committed, id)
			} else {
				s.Leftovers = append(s.Leftovers, id)
			}
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(s.Committed, ID.Compare)
	slices.SortFunc(s.Leftovers, ID.Compare)
	return s, nil
}

// findLineage finds what the newest attempt inherited, and its own
// commits. An attempt whose record is lost is taken to have inherited all that
// comes before its first commit.
func (s *Listing) findLineage() {
	var unrecorded []ID
	for _, id := range s.Committed {
		_, inherited := slices.BinarySearchFunc(s.Newest.Inherits, id, ID.Compare)
		if inherited || slices.Contains(s.Newest.Local, id) || id.Attempt == s.Newest.Number {
			s.Lineage = append(s.Lineage, id)
		} else if id.Attempt > s.Newest.Number {
			unrecorded = append(unrecorded, id)
		}
	}
	slices.SortStableFunc(unrecorded, func(a, b ID) int { return cmp.Compare(a.Attempt, b.Attempt) })
	for _, id := range unrecorded {
		s.Lineage = append(slices.DeleteFunc(s.Lineage, func(old ID) bool { return old.Step >= id.Step }), id)
	}
	s.Inferred = len(unrecorded) > 0
}
