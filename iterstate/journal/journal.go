// Package journal records every batch that a loader prefetches, and which of
// them was consumed last.
//
// Batches go into a pebble database. The cursor, a small file beside it, marks
// the last one consumed. Both survive a kill as soon as a call has returned,
// and a power loss once they are synced, which is each second by default.
//
// A cairn.Run keeps a journal by itself. This package is for a loader that
// works alone, and for reading a run's journal.
package journal

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/iterstate"
)

const (
	syncInterval    = time.Second
	defaultMaxBytes = 128 << 20
)

var errClosed = errors.New("closed")

// Options configure a [Journal]. The zero value is ready to use.
type Options struct {
	// Attempt is the number of this attempt, which keeps its batches apart from those of
	// earlier attempts. The journal's next free number is used if it is higher.
	Attempt int
	// Replayed batches are compared with the records of the attempts from CompareFrom on.
	// Their [iterstate.Entry.Contents] are compared only from CompareContentsFrom on.
	CompareFrom, CompareContentsFrom int
	// SyncEveryStep makes Consume wait for the disk.
	SyncEveryStep bool
	// MaxBytes caps the size of the records, 128 MiB by default. The oldest
	// are dropped, but never the last one consumed or any after it.
	MaxBytes int64
	// FS replaces the operating system's file system. Nothing then keeps two
	// journals from opening the same folder.
	FS afero.Fs
	// Logger receives warnings. The default is [slog.Default].
	Logger *slog.Logger
}

// A Journal is the open journal of one rank. It is safe for concurrent use.
//
// After a fault of the disk, such as running out of space, it leaves the disk
// alone and every call returns that error. It can be closed and opened again.
type Journal struct {
	dir     string
	marker  string // the path of TakeOver's, if any
	opts    Options
	db      *database
	cursor  *cursor
	resumed iterstate.State // at the mark that Open found
	found   Mark
	owned   func() error // fails once the journal is taken over; may be nil

	stop    chan struct{}
	stopped sync.WaitGroup

	mu      sync.Mutex // held while the database is used
	closed  bool
	size    int64 // of all records
	replays []key // the last key of each earlier attempt that came further than this attempt has
}

// Open opens the journal in dir, or creates it. If what it finds there cannot
// be trusted, the error is a [*DamageError].
func Open(dir string, opts Options) (*Journal, error) {
	g, _, err := locate(cmp.Or(opts.FS, afero.NewOsFs()), dir)
	if err != nil {
		return nil, wrap(dir, err)
	}
	j, err := open(g, opts)
	return j, wrap(dir, err)
}

func open(g generation, opts Options) (*Journal, error) {
	if opts.MaxBytes < 0 || opts.Attempt < 0 {
		return nil, fmt.Errorf("MaxBytes (%d) and Attempt (%d) cannot be negative", opts.MaxBytes, opts.Attempt)
	}
	opts.MaxBytes = cmp.Or(opts.MaxBytes, defaultMaxBytes)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	j := &Journal{dir: g.dir, opts: opts, stop: make(chan struct{})}
	if err := j.recover(g); err != nil {
		return nil, err
	}
	j.stopped.Go(j.syncRegularly)
	return j, nil
}

// Last returns the last batch that had been consumed when the journal was
// opened, and the state after it. ok is false if there was none.
func (j *Journal) Last() (m Mark, after iterstate.State, ok bool) {
	return j.found, j.resumed, j.found.Attempt != 0
}

// Record implements [iterstate.Recorder]. If an earlier attempt recorded other
// samples at the same positions of the same pipeline, it records nothing and
// the error wraps [ErrDiverged].
func (j *Journal) Record(entries []iterstate.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	for _, e := range entries {
		if err := checkEntry(e); err != nil {
			return j.wrap(err)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return j.wrap(errClosed)
	}
	return j.wrap(j.db.use(func() error {
		if err := j.checkReplay(entries); err != nil {
			return err
		}
		if err := j.append(entries); err != nil {
			return err
		}
		j.cursor.recorded(entries[0].Start, entries[len(entries)-1].State.Position)
		return j.trim()
	}))
}

// ConsumeOptions add to the [Mark] of a step. The zero value is ready to use.
type ConsumeOptions struct {
	// Step is the step's number, for steps that take several batches. The default
	// is that of the batch.
	Step int64
	// Output is the size in bytes of the job's results so far, to which it can cut
	// them back when it resumes. They must be durable before the call.
	Output int64
	// OutputSum is a checksum of the results, or zero for none.
	OutputSum uint64
}

// Consume marks a recorded batch, given by the state after it, as the last of a
// finished step. It costs one small write.
func (j *Journal) Consume(after iterstate.State, opts ConsumeOptions) error {
	err := j.cursor.advance(Mark{
		Attempt: j.opts.Attempt, Step: cmp.Or(opts.Step, after.Step), Position: after.Position, Time: time.Now(),
		Output: opts.Output, OutputSum: opts.OutputSum,
	})
	if err == nil && j.opts.SyncEveryStep {
		err = j.cursor.sync()
	}
	return j.wrap(err)
}

// Beat writes a heartbeat to the cursor: the job is alive, though no step has ended. busy says
// that the job is starting work during which it sends no heartbeats.
func (j *Journal) Beat(busy bool) error { return j.wrap(j.cursor.heartbeat(time.Now(), busy)) }

// Sync makes the cursor and the records before it durable now.
func (j *Journal) Sync() error { return j.wrap(j.cursor.sync()) }

func (j *Journal) syncRegularly() {
	tick := time.NewTicker(syncInterval)
	defer tick.Stop()
	for j.db.fs.CheckOwned() == nil && j.cursor.sync() == nil {
		select {
		case <-j.stop:
			return
		case <-tick.C:
		}
	}
	// The next call reports the fault. Until then, pebble must not be left to
	// retry its background work in a loop.
	j.mu.Lock()
	defer j.mu.Unlock()
	j.db.close()
}

// Close syncs and closes the journal. It returns any fault that the disk has
// had. Further calls do nothing.
func (j *Journal) Close() error {
	j.mu.Lock()
	again := j.closed
	j.closed = true
	j.mu.Unlock()
	if again {
		return nil
	}
	close(j.stop)
	j.stopped.Wait()
	j.cursor.close()
	j.db.close()
	if j.marker != "" {
		_ = os.Remove(j.marker) // One that stays costs the next attempt a copy.
	}
	return j.wrap(j.db.fs.Err())
}

// wrap names a takeover in place of the missing files that follow from it.
func (j *Journal) wrap(err error) error {
	if errors.Is(err, errCorrupt) && j.owned != nil {
		err = cmp.Or(j.owned(), err)
	}
	return wrap(j.dir, err)
}

func wrap(dir string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("journal %s: %w", dir, durable.MarkFull(err))
}
