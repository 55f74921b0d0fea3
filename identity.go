package cairn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// identities returns the identity in the store and that in the local folder,
// either of which may be nil, after checking them against the options. A run
// that is given the wrong store must not take it for a fresh start.
func (r *Run) identities(ctx context.Context) (stored, local *rundir.Identity, err error) {
	h := r.home
	// Another rank may be writing them just now, the store's first.
	if local, err = readIdentity(ctx, h.local); err != nil {
		return nil, nil, err
	}
	if stored, err = readIdentity(ctx, h.store); err != nil {
		return nil, nil, err
	}
	// A store with attempts but no identity has lost it, and may have it back.
	var attempts []int
	if local != nil && stored == nil {
		if attempts, err = catalog.Attempts(ctx, h.store); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case local != nil && local.Storage != "" && r.opts.Storage == nil:
		err = fmt.Errorf("the run in %s keeps its checkpoints in %s: set Options.Storage", h.dir, local.Storage)
	case local != nil && (stored == nil && len(attempts) == 0 || stored != nil && stored.ID != local.ID):
		err = fmt.Errorf("%s does not hold the checkpoints of the run in %s: check Options.Storage", h.store, h.dir)
	case stored != nil && stored.Resume != r.opts.Resume.String():
		err = fmt.Errorf("the run in %s resumes %s, but Options.Resume is %s", h.store, stored.Resume, r.opts.Resume)
	case local != nil && local.Storage == h.store.String():
		err = local.CheckNoCopy(ctx, h.folder())
	}
	return stored, local, err
}

func readIdentity(ctx context.Context, b storage.Backend) (*rundir.Identity, error) {
	id, err := rundir.Read[rundir.Identity](ctx, b, rundir.IdentityName)
	if errors.Is(err, checkpoint.ErrDamaged) {
		err = fmt.Errorf("%w; if this is a cairn run, remove that file to have it written again", err)
	}
	return id, err
}

// identify writes the identities that are missing, the store's first, and brings the
// folder's up to date.
func (r *Run) identify(ctx context.Context) error {
	stored, local, err := r.identities(ctx)
	if err != nil {
		return err
	}
	h := r.home
	if stored == nil {
		stored = &rundir.Identity{ID: rand.Text(), Resume: r.opts.Resume.String()}
		if local != nil {
			stored.ID = local.ID
		}
		if err := rundir.Write(ctx, h.store, rundir.IdentityName, *stored); err != nil {
			return err
		}
	}
	if h.store.String() == h.local.String() {
		return nil
	}
	stored.Storage, stored.Folder = h.store.String(), h.folder()
	if local != nil && *local == *stored {
		return nil
	}
	return rundir.Write(ctx, h.local, rundir.IdentityName, *stored)
}
