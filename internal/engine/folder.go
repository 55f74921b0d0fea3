package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// A folder is where a run's files are. The journals and the output are always in dir.
// The checkpoints and the run's records are in the back end, which by default is dir too.
type folder struct {
	dir     string
	disk    afero.Fs        // that dir is on
	local   storage.Backend // dir itself
	backend *guard.Store
	link    *ranks.Link // to the other ranks, through the back end

	hasStorage bool   // the back end is Config.Storage
	mode       string // of resuming, as the run's identity names it
}

func openFolder(ctx context.Context, dir string, c Config) (f *folder, err error) {
	f = &folder{dir: dir, disk: cmp.Or(c.FS, afero.NewOsFs()), hasStorage: c.Storage != nil, mode: "FromCheckpoint"}
	if c.FromCursor {
		f.mode = "FromCursor"
	}
	if f.onOS() {
		if f.local, err = storage.Dir(dir); err != nil {
			return nil, err
		}
		f.dir = f.local.String() // absolute, in case the program changes its working directory
	} else {
		f.local = storage.FromAfero(f.disk, dir)
	}
	backend := c.Storage
	if backend == nil {
		backend = f.local
	}
	f.link = ranks.NewLink(backend, c.Place, c.Log)
	f.backend = f.link.Store
	if err := rundir.CheckUsable(ctx, f.local); err != nil {
		return nil, err
	}
	return f, rundir.CheckUsable(ctx, f.backend)
}

// onOS reports whether the folder is on the operating system's file system. Only there
// can it be locked, and told from a copy of itself.
func (f *folder) onOS() bool {
	_, ok := f.disk.(*afero.OsFs)
	return ok
}

func (f *folder) lock(ctx context.Context, rank int) (io.Closer, error) {
	if !f.onOS() {
		return io.NopCloser(nil), nil
	}
	return rundir.Acquire(ctx, f.dir, rundir.JobLock(rank))
}

func (f *folder) location() rundir.Folder {
	if !f.onOS() {
		return rundir.Folder{}
	}
	return rundir.FolderAt(f.dir)
}

// identities returns the run's identity as the back end and as the folder hold it, either
// of which may be nil. It fails if they do not fit the options: a run that is given the
// wrong store must not take that for a fresh start.
func (f *folder) identities(ctx context.Context, store *checkpoint.Store) (stored, local *rundir.Identity, err error) {
	// Another rank may be writing them just now, and it writes the back end's first.
	if local, err = readIdentity(ctx, f.local); err != nil {
		return nil, nil, err
	}
	if stored, err = readIdentity(ctx, f.backend); err != nil {
		return nil, nil, err
	}
	// A store with attempts but no identity has lost its identity, and may get it back.
	var attempts []int
	if local != nil && stored == nil {
		if attempts, err = store.Attempts(ctx); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case local != nil && local.Storage != "" && !f.hasStorage:
		err = fmt.Errorf("the run in %s keeps its checkpoints in %s: set Options.Storage", f.dir, local.Storage)
	case local != nil && (stored == nil && len(attempts) == 0 || stored != nil && stored.ID != local.ID):
		err = fmt.Errorf("%s does not hold the checkpoints of the run in %s: check Options.Storage", f.backend, f.dir)
	case stored != nil && stored.Resume != f.mode:
		err = fmt.Errorf("the run in %s resumes %s, but Options.Resume is %s", f.backend, stored.Resume, f.mode)
	case local != nil && local.Storage == f.backend.String():
		err = local.CheckNoCopy(ctx, f.location())
	}
	return stored, local, guard.Refuse(err)
}

func readIdentity(ctx context.Context, b storage.Backend) (*rundir.Identity, error) {
	id, err := rundir.Read[rundir.Identity](ctx, b, rundir.IdentityName)
	if errors.Is(err, checkpoint.ErrDamaged) {
		err = fmt.Errorf("%w; if this is a cairn run, remove that file to have it written again", err)
	}
	return id, err
}

// writeIdentity writes the run's identity wherever it is missing or out of date. Rank 0
// calls it first. Its folder, leader, may be this one as another host sees it.
func (f *folder) writeIdentity(ctx context.Context, store *checkpoint.Store, leader rundir.Folder) error {
	stored, local, err := f.identities(ctx, store)
	if err != nil {
		return err
	}
	if stored == nil {
		stored = &rundir.Identity{ID: rand.Text(), Resume: f.mode}
		if local != nil {
			stored.ID = local.ID
		}
		if err := rundir.Write(ctx, f.backend, rundir.IdentityName, *stored); err != nil {
			return err
		}
	}
	if f.backend.String() == f.local.String() {
		return nil
	}
	stored.Storage, stored.Folder = f.backend.String(), f.location()
	if local != nil && local.Folder == leader {
		stored.Folder = leader
	}
	if local != nil && *local == *stored {
		return nil
	}
	return rundir.Write(ctx, f.local, rundir.IdentityName, *stored)
}
