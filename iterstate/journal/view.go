package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/nfs"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal/internal/pebblefs"
)

// A View is a copy in memory of a journal as it was at one time. It is not safe
// for concurrent use.
type View struct {
	dir   string
	slots []slot
	db    *database
}

// A Batch is an entry of a journal.
type Batch struct {
	Attempt int `json:"attempt"`
	// Consumed is false for a batch that was only prefetched, or whose step had not ended.
	Consumed bool `json:"consumed"`
	iterstate.Entry
}

// Inspect reads the journal in dir, which may be read-only or open in another
// process. If there is none, the error wraps [fs.ErrNotExist].
func Inspect(dir string) (*View, error) {
	v, err := readNewest(dir, inspect)
	if err != nil {
		return nil, wrap(dir, err)
	}
	v.dir = dir
	return v, nil
}

func inspect(dir string) (*View, error) {
	// The cursor is read first, so that the copy holds the record that it names.
	slots, cursorErr := readSlots(afero.NewOsFs(), dir)
	switch {
	case errors.Is(cursorErr, fs.ErrNotExist):
	case cursorErr != nil:
		return nil, cursorErr
	case len(slots) == 0:
		return nil, damage(nil, errNoSlot)
	}
	files, err := copyDatabase(dir)
	if err != nil {
		return nil, err
	}
	mem := afero.NewMemMapFs()
	for name, data := range files {
		if err := afero.WriteFile(mem, "/"+name, data, 0o666); err != nil {
			return nil, err
		}
		delete(files, name) // so that it is not in memory twice
	}
	db, err := openDatabase(pebblefs.FromAfero(mem), "/", defaultMaxBytes, true)
	if cursorErr == nil {
		if err != nil {
			return nil, classify(slots, err)
		}
		return &View{slots: slots, db: db}, nil
	}

	// Without a cursor, the journal is either still being created or damaged.
	if err == nil {
		defer db.close()
		var attemptEnds []key
		_ = db.use(func() (err error) { attemptEnds, err = db.attemptEnds(); return err })
		if _, err := os.Stat(cursorPath(dir)); len(attemptEnds) > 0 && err != nil {
			return nil, damage(nil, errNoCursor)
		}
	}
	return nil, cursorErr
}

// copyDatabase copies pebble's files, since even a reader needs its lock. A
// copy is sound if no file but the log changed while it was made.
func copyDatabase(dir string) (map[string][]byte, error) {
	files := make(map[string][]byte)
	var copied map[string]int64
	for range 100 {
		sizes, err := databaseFiles(dir)
		if err != nil {
			return nil, err
		}
		if copied != nil && maps.Equal(sizes, copied) {
			return files, nil
		}
		maps.DeleteFunc(files, func(name string, _ []byte) bool { _, listed := sizes[name]; return !listed })
		for name, size := range sizes {
			if was, ok := copied[name]; ok && was == size && strings.HasSuffix(name, ".sst") {
				continue
			}
			switch data, err := readFile(afero.NewOsFs(), filepath.Join(dir, name)); {
			case err == nil:
				files[name] = data
			case !errors.Is(err, fs.ErrNotExist):
				return nil, err
			}
		}
		copied = sizes
	}
	return nil, errors.New("it changes too fast to be copied")
}

// databaseFiles returns the size of each of pebble's files, or 0 for a log.
func databaseFiles(dir string) (map[string]int64, error) {
	entries, err := nfs.ReadDir(afero.NewOsFs(), dir)
	sizes := make(map[string]int64)
	for _, e := range entries {
		switch name := e.Name(); {
		case name == "LOCK", name == cursorName, strings.HasPrefix(name, "."), e.IsDir():
		case strings.HasSuffix(name, ".log"):
			sizes[name] = 0
		default:
			sizes[name] = presentSize(filepath.Join(dir, name))
		}
	}
	return sizes, err
}

// presentSize opens the file, since NFS may answer a stat with what it has cached.
func presentSize(path string) int64 {
	f, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer f.Close()
	size, _ := f.Seek(0, io.SeekEnd)
	return size
}

// Batches yields the recorded batches by attempt, then by position.
func (v *View) Batches() iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		// yield stays outside use, which would mistake a panic of the caller's for pebble's.
		for from := (key{}); ; {
			var page []Batch
			err := v.db.use(func() (err error) { page, err = v.page(from); return err })
			for _, b := range page {
				if !yield(b, nil) {
					return
				}
				from = key{b.Attempt, b.State.Position + 1}
			}
			if err != nil {
				yield(Batch{}, wrap(v.dir, classify(v.slots, err)))
			}
			if err != nil || len(page) == 0 {
				return
			}
		}
	}
}

// page returns some batches of one attempt, from a key on.
func (v *View) page(from key) (page []Batch, err error) {
	if v.db.DB == nil {
		return nil, errClosed
	}
	consumed := v.slots[0].Position
	for row, err := range v.db.rows(from, lastKey) {
		if err != nil || len(page) == 256 || len(page) > 0 && page[0].Attempt != row.key.attempt {
			return page, err
		}
		if len(page) == 0 && row.key.attempt != v.slots[0].Attempt {
			if consumed, err = v.db.number(consumedKey(row.key.attempt)); err != nil {
				return nil, err
			}
		}
		e, err := decodeEntry(row.value)
		if err != nil {
			return page, err
		}
		page = append(page, Batch{row.key.attempt, row.key.position <= consumed, e})
	}
	return page, nil
}

// Verify checks the cursor and every record. Damage is a [*DamageError].
func (v *View) Verify() error {
	if n := len(v.slots); n < slotCount {
		return wrap(v.dir, damage(v.slots, fmt.Errorf("%d of the cursor's %d slots fail their checksum", slotCount-n, slotCount)))
	}
	for _, err := range v.Batches() {
		if err != nil {
			return err
		}
	}
	_, _, err := v.Last()
	return err
}

// Last returns the last batch consumed, and the state after it. The mark is zero
// if there is none.
func (v *View) Last() (m Mark, after iterstate.State, err error) {
	err = v.db.use(func() (err error) { m, after, err = v.db.resolve(v.slots); return err })
	return m, after, wrap(v.dir, classify(v.slots, err))
}

// Close frees the copy.
func (v *View) Close() error {
	v.db.close()
	return nil
}
