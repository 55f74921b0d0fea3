package inspect

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

// A Snapshot is what a run's files say at one moment about how far the run has come.
// Both [Run.Status] and the supervisor judge a run by it.
type Snapshot struct {
	// Head is the newest checkpoint that counts, or zero.
	Head catalog.ID
	// Local lists the later ones that are only in the local tier, oldest first.
	Local []rundir.LocalCheckpoint
	// Attempt is the highest number that the store or a cursor knows, or 0.
	Attempt int
	// Progress and End are the records of that attempt. Progress is nil until the attempt
	// is ready to train, and End is zero unless the attempt has recorded its end.
	Progress *rundir.Progress
	End      rundir.End
	Cursors  Cursors
	// ByCursor is set if the run resumes after its last step, not its last checkpoint.
	ByCursor bool

	*records
	listing      *catalog.Listing
	cursorFaults map[int]error // by rank
	incomplete   bool          // some record could not be read
}

// Cursors holds the cursor of each rank that has a readable one in the run's folder.
type Cursors map[int]journal.Mark

// ReadCursors reads the cursors of the run at dir. It is cheap enough to poll.
func ReadCursors(dir string) Cursors {
	cursors, _ := readCursors(dir)
	return cursors
}

func readCursors(dir string) (Cursors, map[int]error) {
	cursors, faults := make(Cursors), make(map[int]error)
	for _, rank := range rundir.JournalRanks(dir) {
		mark, err := journal.ReadCursor(rundir.JournalDir(dir, rank))
		if err == nil {
			cursors[rank] = mark
		} else if !errors.Is(err, fs.ErrNotExist) {
			faults[rank] = err
		}
	}
	return cursors, faults
}

// Latest takes a snapshot of the run in a local folder, at a cost that does not grow with the
// number of attempts. It never fails: what cannot be read is left zero.
func Latest(ctx context.Context, folder storage.Backend) *Snapshot {
	r, err := OpenRun(ctx, folder.String())
	if err != nil {
		r = &Run{path: folder.String(), store: folder, local: folder}
	}
	s, _ := r.snapshot(ctx, newestOnly)
	return s
}

// snapshot returns what it could read even with an error.
func (r *Run) snapshot(ctx context.Context, d depth) (*Snapshot, error) {
	s := &Snapshot{records: new(records), listing: new(catalog.Listing)}
	listing, err := catalog.Scan(ctx, r.store)
	if err == nil {
		s.listing, s.Head, s.Attempt = listing, listing.Head(), listing.LastAttempt
		s.records, err = r.readRecords(ctx, d)
		if a := s.newestAttempt(); a != nil {
			s.Local = unpromoted(listing, a.progress)
		}
	}
	s.incomplete = err != nil || len(s.warnings) > 0
	s.ByCursor = cmp.Or(s.identity, r.link).FromCursor()
	if r.local != nil {
		s.Cursors, s.cursorFaults = readCursors(r.path)
	}
	for _, mark := range s.Cursors {
		s.Attempt = max(s.Attempt, mark.Attempt)
	}
	if a := s.newestAttempt(); a != nil && a.Number == s.Attempt {
		s.Progress, s.End = a.progress, *cmp.Or(a.end, new(rundir.End))
	}
	return s, err
}

// unpromoted goes by the newest attempt's progress, which may be nil, since a tier can be seen only on its own machine.
func unpromoted(listing *catalog.Listing, progress *rundir.Progress) (local []rundir.LocalCheckpoint) {
	if listing.Newest.Tier == "" {
		return nil
	}
	for _, id := range listing.Newest.Local {
		local = append(local, rundir.LocalCheckpoint{StepID: id.StepID()})
	}
	if progress != nil {
		local = slices.Clone(progress.Local)
	}
	return slices.DeleteFunc(local, func(c rundir.LocalCheckpoint) bool { return catalog.ID(c.StepID).Compare(listing.Head()) <= 0 })
}

// Base returns the checkpoint from which the next attempt would resume on the same machines.
func (s *Snapshot) Base() iterstate.StepID { return cmp.Or(last(s.Local).StepID, s.Head.StepID()) }

// ResumeStep returns the step after which the next attempt would begin.
func (s *Snapshot) ResumeStep() int64 {
	step := s.Base().Step
	if s.ByCursor {
		for _, mark := range s.Cursors {
			step = max(step, mark.Step)
		}
	}
	return step
}

// NothingLeft reports whether the recorded command has nothing left to do. In doubt it
// says no, which is safe: a finished run that is started again trains nothing.
func (s *Snapshot) NothingLeft() bool {
	// A command may have work after its last step, such as an export.
	if start := last(s.starts); start == nil || !start.Succeeded() || s.incomplete {
		return false
	}
	acceptPending := s.repairs != nil && s.repairs.Accept != nil && s.repairs.Accept.After >= s.Attempt
	if acceptPending || s.Head.Step < s.End.Step {
		return false
	}
	return s.End.Outcome == rundir.Finished || s.End.Outcome == rundir.Stopped && s.stop != nil
}
