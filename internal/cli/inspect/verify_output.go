package inspect

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cairn/cairn/internal/engine/output"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
)

// verifyOutput checks each file as far as the next attempt would keep it.
func (r *Run) verifyOutput(ctx context.Context) (parts []Part) {
	// A record that cannot be read is reported by another part of the check.
	kept, _ := despitePruning(func() (rundir.Output, error) { return r.keptOutput(ctx) })
	if kept.Name != "" && r.local == nil {
		return []Part{{Name: rundir.OutputDir, Note: "it stays in the run's folder on each rank's machine"}}
	}
	journals := rundir.JournalRanks(r.path)
	for rank := range kept.Sizes {
		path, want := rundir.OutputPath(r.path, kept.Name, rank), kept.Extent(rank)
		part := Part{Name: rundir.OutputDir + "/" + filepath.Base(path), Bytes: want.Size}
		info, missing := os.Stat(path)
		switch {
		case missing != nil && r.link != nil && !slices.Contains(journals, rank):
			part.Note = "in the folder of another machine"
		case missing == nil && info.Size() > want.Size && output.Verify(path, want) == nil && r.finishedAt(ctx, kept):
			part.note(fmt.Errorf("%s: %w: it has %d bytes, but the run wrote %d", path, catalog.ErrDamaged, info.Size(), want.Size))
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

// finishedAt reports whether the run is over, and kept is still its final record of the output.
func (r *Run) finishedAt(ctx context.Context, kept rundir.Output) bool {
	snapshot, _ := r.snapshot(ctx, newestOnly)
	now, _ := r.keptOutput(ctx)
	return snapshot.End.Outcome.Complete() && slices.Equal(now.Sizes, kept.Sizes)
}

// keptOutput returns the newest checkpoint's record of the output, extended by the work
// beyond that checkpoint which the next attempt would keep.
func (r *Run) keptOutput(ctx context.Context) (kept rundir.Output, err error) {
	c, err := r.Checkpoint(ctx, AnyStep)
	if c == nil {
		return kept, err
	}
	kept, err = rundir.SavedOutput(ctx, c)
	if err != nil || kept.Name == "" {
		return kept, err
	}
	repairs, err := rundir.ReadRepairs(ctx, r.store)
	if ahead := repairs.AheadOf(c.StepID); ahead != nil {
		kept = ahead.Output
	}
	id, _ := rundir.Read[rundir.Identity](ctx, r.store, rundir.IdentityName)
	if err != nil || r.local == nil || !id.FromCursor() {
		return kept, err
	}
	cursors := make(map[int]rundir.Extent)
	for rank, m := range ReadCursors(r.path) {
		if repairs.Counts(m.StepID(), c.StepID) {
			cursors[rank] = rundir.Extent{Size: m.Output, Sum: m.OutputSum}
		}
	}
	return kept.With(cursors), nil
}
