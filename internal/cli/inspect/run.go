// Package inspect reads runs, checkpoints and safetensors files for the CLI. It
// never writes, and works beside a live job.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

// A Run is the folder of a run, or of a checkpoint store that works alone.
type Run struct {
	path  string
	store storage.Backend
	local storage.Backend // the folder with the journal; nil for a remote path
	// link is the local folder's identity, if the identity names another store.
	link   *rundir.Identity
	sketch series.Sketch
}

// openBackend is storage.Open for a place that must exist.
func openBackend(ctx context.Context, path string) (storage.Backend, error) {
	if _, err := os.Stat(path); err != nil && !storage.IsURL(path) {
		return nil, err
	}
	return storage.Open(ctx, path)
}

// OpenRun fails unless path, a folder or a URL, holds a run. From the
// folder of a run that keeps its checkpoints elsewhere, it also opens that store.
func OpenRun(ctx context.Context, path string) (*Run, error) {
	b, err := openBackend(ctx, path)
	if err != nil {
		return nil, err
	}
	r := &Run{path: path}
	if r.store, r.link, err = rundir.StoreOf(ctx, b); errors.Is(err, rundir.ErrNoRun) {
		return nil, fmt.Errorf("%s %w", path, rundir.ErrNoRun)
	} else if err != nil {
		return nil, err
	}
	if !storage.IsURL(path) {
		r.local = b
	}
	return r, nil
}

// CheckOwner fails unless the folder that the run was opened with may change its store.
func (r *Run) CheckOwner(ctx context.Context) error {
	if r.link == nil {
		return nil
	}
	if err := r.link.CheckOwner(ctx, rundir.FolderAt(r.local.String())); err != nil {
		return err
	}
	if stored, _ := rundir.Read[rundir.Identity](ctx, r.store, rundir.IdentityName); stored != nil && stored.ID != r.link.ID {
		return fmt.Errorf("%s holds another run by now than that of %s", r.store, r.path)
	}
	return nil
}

// Store returns where the run's checkpoints are.
func (r *Run) Store() storage.Backend { return r.store }

// Home returns where the output and a supervisor's records are: the run's own folder or, at a URL,
// an uploaded copy of that folder.
func (r *Run) Home() storage.Backend { return cmp.Or(r.local, r.store) }

// String returns the path that the run was opened with.
func (r *Run) String() string { return r.path }

// Checkpoint opens the checkpoint of a step, or for AnyStep the newest. It
// returns nil if the run has none yet.
func (r *Run) Checkpoint(ctx context.Context, step int64) (*catalog.Checkpoint, error) {
	listing, err := catalog.Scan(ctx, r.store)
	if err != nil {
		return nil, err
	}
	id := listing.Head()
	if step != AnyStep {
		if id, err = listing.Find(step); err != nil {
			return nil, fmt.Errorf("%s: %w", r.path, err)
		}
	} else if len(listing.Lineage) == 0 {
		return nil, listing.Loss(r.store)
	}
	return catalog.Open(ctx, r.store, id)
}

// ErrRemoteJournal says why a run at a URL has no journal to show.
var ErrRemoteJournal = errors.New("the journal is unavailable: it stays in the run's folder on each rank's machine")

// Journal returns a copy of a rank's journal.
func (r *Run) Journal(rank int) (*journal.View, error) {
	if r.local == nil {
		return nil, ErrRemoteJournal
	}
	view, err := journal.Inspect(rundir.JournalDir(r.path, rank))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no journal of rank %d: %w", r.path, rank, fs.ErrNotExist)
	}
	return view, err
}
