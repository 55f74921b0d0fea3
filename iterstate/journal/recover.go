package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal/internal/pebblefs"
	"github.com/cairn/cairn/storage"
)

// A DamageError says that a journal's files could be read but not trusted. To
// go on, remove its folder and resume from somewhere else.
type DamageError struct {
	// Step is the last step consumed, or -1 if that is lost too.
	Step int64
	Err  error
}

func (e *DamageError) Error() string { return "damaged: " + e.Err.Error() }

func (e *DamageError) Unwrap() error { return e.Err }

func damage(slots []slot, err error) error {
	if len(slots) == 0 {
		return &DamageError{-1, err}
	}
	return &DamageError{slots[0].Step, err}
}

// classify turns corruption into a DamageError and leaves other errors alone.
func classify(slots []slot, err error) error {
	if errors.Is(err, errCorrupt) {
		return damage(slots, err)
	}
	return err
}

var errNoCursor = errors.New("it holds batches, but its cursor is missing")

// recover opens the database and rewrites the cursor with the newest mark whose
// record exists. By then pebble has made all that it recovered durable.
func (j *Journal) recover(g generation) (err error) {
	dir, fsys, disk := g.path(), j.opts.FS, vfs.Default
	if fsys == nil {
		fsys = afero.NewOsFs()
	} else {
		disk = pebblefs.FromAfero(fsys)
	}
	slots, err := readSlots(fsys, dir)
	fresh := errors.Is(err, fs.ErrNotExist)
	switch {
	case fresh:
	case err != nil:
		return err
	case len(slots) == 0:
		return damage(nil, errNoSlot)
	}

	if j.db, err = openDatabase(disk, dir, j.opts.MaxBytes, false); err != nil {
		return classify(slots, err)
	}
	defer func() {
		if err != nil {
			j.db.close()
		}
	}()
	if err := j.db.use(func() error { return j.load(slots) }); err != nil {
		return classify(slots, err)
	}
	if fresh && len(j.replays) > 0 {
		return damage(nil, errNoCursor)
	}

	if err := storage.FromAfero(fsys, dir).Put(context.Background(), cursorName, newCursorFile(j.found)); err != nil {
		return err
	}
	if j.opts.FS == nil {
		owned, err := g.ownership()
		if err != nil {
			return err
		}
		j.owned = owned
		j.db.fs.OwnWhile(owned)
	}
	return j.db.use(func() (err error) {
		j.cursor, err = openCursor(j.db.fs, dir, j.found)
		return err
	})
}

// load reads what the journal needs to know of earlier attempts.
func (j *Journal) load(slots []slot) (err error) {
	if j.replays, err = j.db.attemptEnds(); err != nil {
		return err
	}
	if len(j.replays) > 0 {
		j.opts.Attempt = max(j.opts.Attempt, j.replays[0].attempt+1)
	}
	j.opts.Attempt = max(j.opts.Attempt, 1)
	if j.size, err = j.db.number(sizeKey); err != nil || len(slots) == 0 {
		return err
	}

	if j.found, j.resumed, err = j.db.resolve(slots); err != nil {
		return err
	}
	if j.found.key() != slots[0].key() {
		j.opts.Logger.Warn("the newest journal records are lost, as after a power failure; their steps will be repeated",
			"journal", j.dir, "consumed", slots[0].Step, "recorded", j.found.Step)
	} else if len(slots) < slotCount {
		j.opts.Logger.Warn("part of the journal's cursor is damaged; steps after its newest intact mark may be repeated",
			"journal", j.dir, "step", j.found.Step)
	}
	// The cursor holds this position until it moves on. A commit comes before
	// that move and syncs the log, so no sync is needed here.
	return j.db.Set(consumedKey(j.found.Attempt), wire.AppendInt(nil, j.found.Position), pebble.NoSync)
}

// resolve returns the newest mark whose record exists, and the state in that record.
func (d *database) resolve(slots []slot) (Mark, iterstate.State, error) {
	for _, s := range slots {
		if s.Attempt == 0 {
			return Mark{}, iterstate.State{}, nil
		}
		value, err := d.get(s.key().bytes())
		if err != nil {
			return Mark{}, iterstate.State{}, err
		}
		if value != nil {
			e, err := decodeEntry(value)
			return s.Mark, e.State, err
		}
		if s.index >= firstSynced {
			break // This record was synced, so no power failure explains its loss.
		}
	}
	return Mark{}, iterstate.State{}, corrupt(fmt.Errorf("the record of step %d is missing", slots[0].Step))
}
