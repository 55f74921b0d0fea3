package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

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
	link    *ranks.Link  // to the other ranks, through the back end
	held    *rundir.Lock // nil unless the folder is locked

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
	if b, ok := backend.(interface{ CheckCreate(context.Context) error }); ok {
		if err := b.CheckCreate(ctx); err != nil {
			return nil, err
		}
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

// lock takes the rank's lock. If that is ever lost, the back end takes no more writes.
func (f *folder) lock(ctx context.Context, rank int, t Trainer) (err error) {
	if !f.onOS() {
		return nil
	}
	f.held, err = rundir.Acquire(ctx, f.dir, rundir.JobLock(rank), f.logWait)
	f.backend.Require(f.held.Err)
	if t.PID != os.Getpid() {
		f.held.HoldFor(filepath.Base(t.Args[0]), t.PID)
	}
	return err
}

func (f *folder) logWait(text string) { f.backend.Log.Info(text) }

// checkGone fails if a process of any of the ranks is alive.
func (f *folder) checkGone(ctx context.Context, gone []int) error {
	if !f.onOS() {
		return nil
	}
	var names []string
	for _, rank := range gone {
		names = append(names, rundir.JobLock(rank))
	}
	locks, err := rundir.AcquireAll(ctx, f.dir, names, f.logWait)
	return errors.Join(err, locks.Close())
}

// explain puts the loss of the lock in the place of an error, which then only follows from it.
func (f *folder) explain(err error) error {
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, ErrPreempted) {
		return err
	}
	if lost := f.held.Err(); lost != nil {
		return fmt.Errorf("cairn: %w", lost)
	}
	return err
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
