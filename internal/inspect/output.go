package inspect

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/cairn/cairn/internal/output"
	"github.com/cairn/cairn/internal/rundir"
	"github.com/cairn/cairn/iterstate/journal"
)

// verifyOutput checks each file as far as the next launch would keep it.
func (r *Run) verifyOutput(ctx context.Context) (parts []Part) {
	// A record that cannot be read is the fault of another part.
	kept, _ := despitePruning(func() (rundir.Output, error) { return r.keptOutput(ctx) })
	if kept.Name != "" && r.local == nil {
		return []Part{{Name: rundir.OutputDir, Note: "it stays in the run's folder on each rank's machine"}}
	}
	journals := rundir.JournalRanks(r.path)
	for rank := range kept.Sizes {
		path, want := rundir.OutputPath(r.path, kept.Name, rank), kept.Extent(rank)
		part := Part{Name: rundir.OutputDir + "/" + filepath.Base(path), Bytes: want.Size}
		_, missing := os.Stat(path)
		switch {
		case missing != nil && r.link != nil && !slices.Contains(journals, rank):
			part.Note = "in the folder of another machine"
		case want.Sum == 0 && want.Size > 0:
			part.Note = "only its length is known, until the run saves again"
			fallthrough
		default:
			part.note(output.Verify(path, want))
		}
		parts = append(parts, part)
	}
	return parts
}

// keptOutput returns the record of the newest checkpoint, with all that counts beyond it.
func (r *Run) keptOutput(ctx context.Context) (kept rundir.Output, err error) {
	c, err := r.Checkpoint(ctx, AnyStep)
	if c == nil {
		return kept, err
	}
	item, ok := c.Item(rundir.OutputItem)
	if !ok {
		return kept, nil
	}
	data, err := c.ReadAll(ctx, item.File)
	if err == nil {
		err = json.Unmarshal(data, &kept)
	}
	if err != nil {
		return kept, err
	}
	orders, err := rundir.ReadOrders(ctx, r.store)
	if ahead := orders.AheadOf(c.ID()); ahead != nil {
		kept = ahead.Output
	}
	id, _ := rundir.Read[rundir.Identity](ctx, r.store, rundir.IdentityName)
	if err != nil || r.local == nil || id == nil || id.Resume != byCursor {
		return kept, err
	}
	cursors := make(map[int]rundir.Extent)
	for _, rank := range rundir.JournalRanks(r.path) {
		if m, err := journal.ReadCursor(rundir.JournalDir(r.path, rank)); err == nil && orders.Counts(m.Step, m.Attempt, c.ID()) {
			cursors[rank] = rundir.Extent{Size: m.Output, Sum: m.OutputSum}
		}
	}
	return kept.With(cursors), nil
}
