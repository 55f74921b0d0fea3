package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/nfs"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// A runJournal is the rank's journal, with its faults judged by the resume mode.
// FromCursor depends on the journal. Training does not, since checkpoints hold their own
// iterator state, so there a fault is a warning and the job goes on without a journal.
type runJournal struct {
	*env
	journal *journal.Journal // nil unless it could be opened
	warn    sync.Once
	closed  atomic.Bool
}

const unknownStep = -1

func (j *runJournal) dir() string { return rundir.JournalDir(j.folder.dir, j.Rank) }

func (j *runJournal) exists() bool {
	nfs.Revalidate(j.folder.disk, j.dir())
	_, err := j.folder.disk.Stat(j.dir())
	return err == nil
}

// open returns the last step that earlier attempts did, or unknownStep. A damaged journal
// is set aside, and replaced by an empty one.
func (j *runJournal) open(ctx context.Context, opts journal.Options) (reached int64, err error) {
	if !j.folder.onOS() {
		opts.FS = j.folder.disk
	}
	existed := j.exists()
	checkCurrent := func() error { return j.store.CheckCurrent(ctx) }
	j.journal, err = journal.TakeOver(j.dir(), opts, checkCurrent)
	if damage, ok := errors.AsType[*journal.DamageError](err); ok {
		return damage.Step, j.judge(j.replace(err, opts, checkCurrent))
	}
	if !existed {
		return unknownStep, j.judge(err)
	}
	mark, _ := j.last()
	return mark.Step, j.judge(err)
}

func (j *runJournal) replace(damage error, opts journal.Options, checkCurrent func() error) (err error) {
	// A successor's takeover looks like damage.
	if err := checkCurrent(); err != nil {
		return err
	}
	aside := j.dir() + ".damaged"
	j.Log.Warn("setting a damaged journal aside", "damage", damage, "folder", aside)
	if err := j.folder.disk.RemoveAll(aside); err != nil {
		return err
	}
	if err := j.folder.disk.Rename(j.dir(), aside); err != nil {
		return err
	}
	j.journal, err = journal.TakeOver(j.dir(), opts, checkCurrent)
	return err
}

// judge returns the journal's error, or nil if the job is to go on in spite of it.
func (j *runJournal) judge(err error) error {
	if errors.Is(err, journal.ErrDiverged) {
		remedy := acceptRemedy(j.folder.dir)
		if !j.FromCursor {
			remedy = "remove the journal, or " + remedy
		}
		err = guard.Refuse(fmt.Errorf("%w; if the change is meant, %s", err, remedy))
		j.noteRefusal(err)
		return err
	}
	if err == nil || j.FromCursor {
		return err
	}
	j.warn.Do(func() {
		j.Log.Warn("the journal has failed; training goes on, without replay checks", "error", err)
		j.health.Update(func(r *health.Report) { r.JournalFailed = true })
	})
	return nil
}

// Record implements iterstate.Recorder.
func (j *runJournal) Record(entries []iterstate.Entry) error {
	if j.journal == nil {
		return nil
	}
	err := j.journal.Record(entries)
	if j.closed.Load() && !j.FromCursor {
		return nil // The loader is closed after the run, and prefetches until then.
	}
	return j.judge(err)
}

// consume moves the cursor.
func (j *runJournal) consume(step int64, after iterstate.State, output rundir.Extent) error {
	if j.journal == nil {
		return nil
	}
	return j.judge(j.journal.Consume(after, journal.ConsumeOptions{Step: step, Output: output.Size, OutputSum: output.Sum}))
}

// heartbeat shows that the rank is alive. With busy, it says that the next may be long in
// coming. A fault of the journal is left for the end of the step to report.
func (j *runJournal) heartbeat(busy bool) {
	if j.journal != nil {
		_ = j.judge(j.journal.Beat(busy))
	}
}

// last returns the cursor, which is zero without a journal.
func (j *runJournal) last() (m journal.Mark, after iterstate.State) {
	if j.journal != nil {
		m, after, _ = j.journal.Last()
	}
	return m, after
}

func (j *runJournal) close() error {
	j.closed.Store(true)
	if j.journal == nil {
		return nil
	}
	return j.judge(j.journal.Close())
}
