package cairn

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// A runJournal is a journal whose faults are judged by the resume mode.
// FromCursor depends on it. Training does not, since checkpoints hold their own
// iterator state, so there a fault is a warning and the job goes on without it.
type runJournal struct {
	open     *journal.Journal // nil if that failed
	required bool
	log      *slog.Logger
	runDir   string
	warn     sync.Once
	closed   atomic.Bool
}

// openJournal opens the journal. A damaged one is set aside, returned as
// damage, and replaced by an empty one.
func (j *runJournal) openJournal(h home, opts journal.Options) (damage *journal.DamageError, err error) {
	dir := h.journalDir()
	opts.FS = h.fs
	j.open, err = journal.Open(dir, opts)
	damage, damaged := errors.AsType[*journal.DamageError](err)
	if !damaged {
		return nil, j.judge(err)
	}

	aside := dir + ".damaged"
	j.log.Warn("setting a damaged journal aside", "damage", err, "folder", aside)
	if err = h.disk().RemoveAll(aside); err == nil {
		err = h.disk().Rename(dir, aside)
	}
	if err == nil {
		j.open, err = journal.Open(dir, opts)
	}
	return damage, j.judge(err)
}

func (j *runJournal) judge(err error) error {
	if errors.Is(err, journal.ErrDiverged) {
		remedy := acceptRemedy(j.runDir)
		if !j.required {
			remedy = "remove the journal, or " + remedy
		}
		return fmt.Errorf("%w; if the change is meant, %s", err, remedy)
	}
	if err == nil || j.required {
		return err
	}
	j.warn.Do(func() {
		j.log.Warn("the journal has failed; training goes on, without replay checks or a heartbeat", "error", err)
	})
	return nil
}

func (j *runJournal) use(f func(*journal.Journal) error) error {
	if j.open == nil {
		return nil
	}
	return j.judge(f(j.open))
}

// Record implements iterstate.Recorder.
func (j *runJournal) Record(entries []iterstate.Entry) error {
	return j.use(func(open *journal.Journal) error {
		err := open.Record(entries)
		if j.closed.Load() && !j.required {
			return nil // The loader is closed after the run, and prefetches until then.
		}
		return err
	})
}

func (j *runJournal) close() error {
	j.closed.Store(true)
	return j.use((*journal.Journal).Close)
}

func (j *runJournal) consume(step int64, after iterstate.State, output rundir.Extent) error {
	return j.use(func(open *journal.Journal) error {
		return open.Consume(after, journal.ConsumeOptions{Step: step, Output: output.Size, OutputSum: output.Sum})
	})
}

func (j *runJournal) beat(busy bool) error {
	return j.use(func(open *journal.Journal) error { return open.Beat(busy) })
}

func (j *runJournal) last() (m journal.Mark, after iterstate.State) {
	if j.open != nil {
		m, after, _ = j.open.Last()
	}
	return m, after
}
