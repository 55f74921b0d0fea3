package journal

// The journal's last writer may be frozen or cut off, in the middle of any write, rename or
// removal, and complete it an hour later. Nothing can stop that, so its successor moves to a
// copy, in a generation whose path and files the old writer does not know.
//
// A successor may be frozen too, and must not outrank its own successor when it wakes. So each
// leaves a marker, lists the folder, and only then checks that no later attempt has begun:
//
//   - All that it has listed is then from earlier attempts, and may be removed.
//   - A later attempt sees its marker, so makes a generation of its own. That has the later
//     attempt's number, which is higher.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/nfs"
	"github.com/cairn/cairn/iterstate/journal/internal/pebblefs"
	"github.com/cairn/cairn/storage"
)

const (
	// A marker is an empty file that names an attempt and its machine, until the journal is closed.
	markerPrefix = ".open-"
	copyPrefix   = ".copy-"
)

// TakeOver is like [Open], but also opens a journal that an earlier attempt has not closed
// and may still be writing, as on a machine that was given up for dead. That attempt can then
// do no harm, and its journal fails. The caller must know by other means that it is the
// successor: [Options.Attempt] must be higher than any before, and checkCurrent must fail once
// a later attempt has begun.
//
// A takeover copies the journal. If the disk has no room for that, TakeOver is the same as Open.
func TakeOver(dir string, opts Options, checkCurrent func() error) (*Journal, error) {
	if opts.FS != nil {
		return Open(dir, opts)
	}
	t := takeover{dir: dir, opts: opts, disk: afero.NewOsFs(), checkCurrent: checkCurrent}
	t.marker = fmt.Sprintf("%s%d-%s", markerPrefix, opts.Attempt, nfs.Machine())
	marker := filepath.Join(dir, t.marker)
	nfs.Revalidate(t.disk, marker)
	if err := durable.MkdirAll(t.disk, dir, make(map[string]bool)); err != nil {
		return nil, wrap(dir, err)
	}
	if err := os.WriteFile(marker, nil, 0o666); err != nil {
		return nil, wrap(dir, err)
	}
	nfs.Announce(t.disk, dir)
	j, err := t.open()
	for errors.Is(err, errOvertaken) {
		j, err = t.open()
	}
	if err != nil {
		_ = os.Remove(marker)
		return nil, wrap(dir, err)
	}
	j.marker = marker
	return j, nil
}

type takeover struct {
	dir, marker  string
	opts         Options
	disk         afero.Fs
	checkCurrent func() error
}

// errOvertaken says that another process has made a generation during the copy.
var errOvertaken = errors.New("overtaken")

func (t takeover) open() (*Journal, error) {
	g, entries, err := locate(t.disk, t.dir)
	if err == nil {
		err = t.checkCurrent()
	}
	if err != nil {
		return nil, err
	}
	// Only this machine's own processes are known to be dead if their lock is free.
	if !slices.ContainsFunc(entries, isForeignMarker) {
		if j, err := t.openAndTidy(g, entries); !errors.Is(err, pebblefs.ErrLocked) {
			return j, err
		}
	}
	switch next, err := t.copyToNext(g); {
	case err == nil:
		g = next
	case !errors.Is(durable.MarkFull(err), durable.ErrFull):
		return nil, err
	}
	return t.openAndTidy(g, entries)
}

func isForeignMarker(e fs.DirEntry) bool {
	return strings.HasPrefix(e.Name(), markerPrefix) && !strings.HasSuffix(e.Name(), nfs.Machine())
}

// openAndTidy opens a generation, and removes the entries that it does not need. That goes on
// in the background, since a server may first wait for a dead client to give its files back.
func (t takeover) openAndTidy(g generation, entries []fs.DirEntry) (*Journal, error) {
	j, err := open(g, t.opts)
	if err != nil {
		return nil, err
	}
	j.stopped.Go(func() {
		for _, e := range entries {
			path := filepath.Join(t.dir, e.Name())
			needless := g.number != 0 || strings.HasPrefix(e.Name(), markerPrefix) || strings.HasPrefix(e.Name(), copyPrefix)
			if needless && e.Name() != t.marker && path != g.path() {
				_ = os.RemoveAll(path) // The next attempt tries again.
			}
		}
	})
	return j, nil
}

// copyToNext durably makes a new generation from g.
func (t takeover) copyToNext(g generation) (next generation, err error) {
	next = generation{t.dir, max(t.opts.Attempt, g.number+1)}
	temp := filepath.Join(t.dir, copyPrefix+rand.Text())
	defer os.RemoveAll(temp)
	err = t.copyFiles(g.path(), temp)
	if g.isReplaced() {
		return next, errOvertaken
	}
	if err == nil {
		err = os.Rename(temp, next.path())
	}
	if err != nil {
		return next, fmt.Errorf("copying it away from its last writer: %w", err)
	}
	nfs.Announce(t.disk, t.dir)
	if next.isReplaced() {
		return next, errTakenOver
	}
	if err := durable.SyncDir(t.disk, t.dir); err != nil {
		return next, errors.New(err.Error()) // It is too late to go on in place, even if the disk is full.
	}
	return next, nil
}

func (t takeover) copyFiles(from, to string) error {
	// The cursor is read first, so that the copy holds the record that it names.
	cursor, cursorErr := readFile(t.disk, cursorPath(from))
	if cursorErr != nil && !errors.Is(cursorErr, fs.ErrNotExist) {
		return cursorErr
	}
	files, err := copyDatabase(from)
	if err != nil {
		return err
	}
	if cursorErr == nil {
		files[cursorName] = cursor
	}
	if err := os.Mkdir(to, 0o777); err != nil {
		return err
	}
	folder := storage.FromAfero(t.disk, to)
	for name, data := range files {
		write := func(w io.Writer) error { _, err := w.Write(data); return err }
		if err := folder.Put(context.Background(), name, write); err != nil {
			return err
		}
	}
	return nil
}
