package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// A Report is the result of checking every stored byte of a run.
type Report struct {
	OK    bool   `json:"ok"`
	Parts []Part `json:"parts"`
}

// A Part is a checkpoint, the history of the metrics, a journal, a file of the output, or the run's small records.
type Part struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes,omitempty"`
	// Faults holds damage, and whatever else kept the part from being checked.
	Faults []string `json:"faults,omitempty"`
	// Note says why the part was not checked, if the reason is no fault.
	Note string `json:"note,omitempty"`
}

func (p *Part) note(err error) {
	if errors.Is(err, catalog.ErrGone) {
		p.Note = "pruned before it could be checked"
	} else if err != nil {
		p.Faults = append(p.Faults, err.Error())
	}
}

// Verify checks the run. It goes on after a fault, to report them all.
func (r *Run) Verify(ctx context.Context, progress Progress) (*Report, error) {
	listing, err := catalog.ScanFolders(ctx, r.store)
	if err != nil {
		return nil, err
	}
	checkpoints := r.verifyCheckpoints(ctx, listing.Committed, progress)
	parts := slices.Concat([]Part{r.verifyRecords(ctx)}, checkpoints, r.verifyHistory(ctx), r.verifyJournals(), r.verifyOutput(ctx))

	report := &Report{OK: true, Parts: parts}
	for _, p := range parts {
		report.OK = report.OK && len(p.Faults) == 0
	}
	return report, ctx.Err()
}

func (r *Run) verifyHistory(ctx context.Context) []Part {
	segments, err := metriclog.List(ctx, r.store)
	if len(segments) == 0 && err == nil {
		return nil
	}
	part := Part{Name: metriclog.Dir}
	part.note(err)
	for _, s := range segments {
		_, err := s.Read(ctx, r.store)
		part.note(err)
	}
	return []Part{part}
}

func (r *Run) verifyJournals() (parts []Part) {
	if r.local == nil {
		return []Part{{Name: "journal", Note: ErrRemoteJournal.Error()}}
	}
	for _, rank := range rundir.JournalRanks(r.path) {
		view, err := r.Journal(rank)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = errors.Join(view.Verify(), view.Close())
		}
		part := Part{Name: fmt.Sprint("journal/rank-", rank)}
		part.note(err)
		parts = append(parts, part)
	}
	return parts
}

func (r *Run) verifyRecords(ctx context.Context) Part {
	part := Part{Name: "records"}
	names := []string{rundir.IdentityName, rundir.StopName, rundir.RepairsName, rundir.FirstBatchName}
	attempts, err := catalog.Attempts(ctx, r.store)
	part.note(err)
	for _, n := range attempts {
		names = append(names, catalog.AttemptPath(n), rundir.ProgressName(n), rundir.EndName(n), rundir.ConfigName(n))
	}
	for _, name := range names {
		part.note(checkRecord(ctx, r.store, name))
	}
	home := r.Home()
	starts, err := rundir.Starts(ctx, home)
	part.note(err)
	names = nil
	for _, n := range starts {
		names = append(names, rundir.StartName(n))
	}
	if home != r.store {
		names = append(names, rundir.IdentityName)
	}
	for _, name := range append(names, rundir.CommandName) {
		part.note(checkRecord(ctx, home, name))
	}

	listing, err := catalog.Scan(ctx, r.store)
	if err != nil && len(part.Faults) > 0 {
		return part // The scan has met a fault that is already listed.
	}
	if err == nil {
		err = listing.Loss(r.store)
	}
	if err == nil && listing.Inferred {
		err = fmt.Errorf("%s/%s: %w: the newest attempt's record is missing", r.store, catalog.AttemptsDir, catalog.ErrDamaged)
	}
	part.note(err)
	return part
}

func checkRecord(ctx context.Context, b storage.Backend, name string) error {
	if _, err := checkedjson.Read[struct{}](ctx, b, name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// verifyCheckpoints begins with the newest, which a live job prunes last.
func (r *Run) verifyCheckpoints(ctx context.Context, ids []catalog.ID, progress Progress) []Part {
	store := &meteredStore{Backend: r.store}
	parts, opened := make([]Part, len(ids)), make([]*catalog.Checkpoint, len(ids))
	var total int64
	for i, id := range ids {
		c, err := catalog.Open(ctx, store, id)
		parts[i].Name = id.String()
		parts[i].note(err)
		if err == nil {
			opened[i], parts[i].Bytes = c, c.Size()
			total += c.Size()
		}
	}
	store.meter.start(total, progress)
	for i, c := range slices.Backward(opened) {
		if c == nil {
			continue
		}
		for _, f := range c.Files {
			parts[i].note(c.VerifyFile(ctx, f.Name))
		}
	}
	return parts
}
