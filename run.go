package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/engine/output"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

var errClosed = errors.New("cairn: the run is closed")

// A Run is one launch of a job that lives in a folder.
//
// Log, LogWeighted, Metric, Step, MaxSteps, Rank, World, Save, Pin and Stop may be
// called from any goroutine. All else, including the run's [Loop], belongs to one
// goroutine at a time.
type Run struct {
	opts   Options
	home   home
	lock   io.Closer
	store  *checkpoint.Store
	closed bool

	tracked checkpoint.State
	misuse  error // of Track, kept for a call that can return it
	logbook logbook
	output  *output.File // nil unless it is asked for
	tracer  *tracer

	step                            atomic.Int64
	stopping, saveWanted, pinWanted atomic.Bool
	launch                          *launch // nil before Start
}

// Open opens the run in dir, or creates it if dir is missing or empty. It
// refuses a folder that a live job is using, and names that job. Nothing is
// restored before the first batch is asked for, or [Start] is called.
//
// Under `cairn drill`, a scratch folder takes the place of dir and of [Options.Storage].
func Open(ctx context.Context, dir string, opts Options) (*Run, error) {
	if opts.FS != nil {
		h := home{dir: dir, fs: opts.FS, local: storage.FromAfero(opts.FS, dir)}
		h.lock = func(context.Context, int) (io.Closer, error) { return io.NopCloser(nil), nil }
		return open(ctx, h, opts)
	}
	local, err := storage.Dir(dir)
	plan, planErr := drillplan.FromEnvironment()
	if err == nil && plan != nil {
		opts = opts.forDrill()
		local, err = storage.Dir(plan.RunDir(local.String()))
	}
	if err := cmp.Or(err, planErr); err != nil {
		return nil, fmt.Errorf("cairn: %w", err)
	}
	dir = local.String() // absolute, in case the program changes its folder
	r, err := open(ctx, home{dir: dir, local: local, lock: func(ctx context.Context, rank int) (io.Closer, error) {
		return rundir.Acquire(ctx, dir, rundir.JobLock(rank))
	}}, opts)
	if err == nil && plan != nil {
		r.tracer = &tracer{Plan: *plan}
	}
	return r, err
}

// A home is where a run's files are.
type home struct {
	dir   string
	rank  int
	fs    afero.Fs        // that dir is on; nil for the operating system's
	local storage.Backend // dir itself
	store *guard.Store    // local, or Options.Storage
	lock  func(ctx context.Context, rank int) (io.Closer, error)
}

func (h home) disk() afero.Fs { return cmp.Or(h.fs, afero.NewOsFs()) }

func (h home) folder() rundir.Folder {
	if h.fs != nil {
		return rundir.Folder{}
	}
	return rundir.FolderAt(h.dir)
}

func (h home) journalDir() string { return rundir.JournalDir(h.dir, h.rank) }

func (h home) hasJournal() bool {
	_, err := h.disk().Stat(h.journalDir())
	return err == nil
}

func open(ctx context.Context, h home, opts Options) (r *Run, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cairn: %w", err)
		}
	}()
	if opts, err = opts.withDefaults(); err != nil {
		return nil, err
	}
	store := opts.Storage
	if store == nil {
		store = h.local
	}
	h.rank, h.store = opts.Rank, guard.Watch(store, opts.Logger)
	for _, b := range []storage.Backend{h.local, h.store} {
		if err := rundir.CheckUsable(ctx, b); err != nil {
			return nil, err
		}
	}
	r = &Run{opts: opts, home: h, tracked: make(checkpoint.State), logbook: newLogbook(opts.Smoothing)}
	if _, _, err := r.identities(ctx); err != nil {
		return nil, err
	}
	if r.store, err = checkpoint.Open(ctx, h.store, opts.forStore()); err != nil {
		return nil, err
	}
	if r.lock, err = h.lock(ctx, opts.Rank); err != nil {
		return nil, err
	}
	return r, nil
}

// Track adds an item to what the run saves and restores. Every launch must
// track the same items, before it starts. A mistake is reported by [Start] or
// [Batches], before the first step.
//
// Tracked state may change only within a step: in the body of a loop over
// Batches, or between [Loop.Next] and [Loop.Done].
func (r *Run) Track(name string, item checkpoint.Item) {
	_, twice := r.tracked[name]
	switch {
	case r.misuse != nil:
	case r.launch != nil:
		r.misuse = fmt.Errorf("cairn: %q is tracked after the run has started, too late to be restored", name)
	case twice:
		r.misuse = fmt.Errorf("cairn: %q is tracked twice", name)
	case strings.HasPrefix(name, catalog.OwnPrefix):
		r.misuse = fmt.Errorf("cairn: cannot track %q: names that start with %q are reserved", name, catalog.OwnPrefix)
	default:
		r.tracked[name] = item
	}
}

// Step returns the number of steps done, over all launches. It is 0 until the
// run has started.
func (r *Run) Step() int64 { return r.step.Load() }

// Rank returns this process's rank, from 0.
func (r *Run) Rank() int { return r.opts.Rank }

// World returns the number of ranks.
func (r *Run) World() int { return r.opts.World }

// MaxSteps returns this launch's [Options.MaxSteps], which is 0 for no limit.
func (r *Run) MaxSteps() int64 { return r.opts.MaxSteps }

// Stop ends the run at the next step boundary, with a save. A relaunch then
// trains nothing, unless its MaxSteps is higher. If only some of several ranks
// call it, all end at the first boundary that none has passed.
func (r *Run) Stop() { r.stopping.Store(true) }

// Close releases the folder, and gives the signals back. It waits for a save in
// the background, but begins none, since the state may be in the middle of a
// step. It may be called again.
func (r *Run) Close() error {
	if r.closed {
		return nil
	}
	r.closed = true
	err := r.store.Close()
	if r.launch != nil {
		err = errors.Join(err, r.launch.close())
	}
	return errors.Join(err, r.output.Close(), r.lock.Close())
}
