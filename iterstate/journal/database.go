package journal

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn/cairn/iterstate/journal/internal/pebblefs"
)

// errCorrupt is wrapped by errors about data that the disk has delivered, as opposed to
// failures of the disk itself.
var errCorrupt = errors.New("the database is corrupt")

// corrupt wraps errCorrupt and drops err's chain, so that a missing table is not mistaken for
// a missing journal.
func corrupt(err error) error { return fmt.Errorf("%w: %s", errCorrupt, err.Error()) }

// A database is a pebble database whose fatal errors and panics are returned as errors.
type database struct {
	*pebble.DB // nil once closed
	fs         *pebblefs.Guard
}

func openDatabase(disk vfs.FS, dir string, maxBytes int64, readOnly bool) (*database, error) {
	d := &database{fs: pebblefs.NewGuard(disk)}
	// Opening has to replay and flush a memtable, so a small one is a quick resume.
	memTable := min(max(maxBytes/8, 8<<10), 1<<20)
	// pebble needs statistics of its tables to drop trimmed records, and reads them
	// in the background. Open waits for them, so that it reports any damage that they show.
	statsLoaded := make(chan struct{})
	markStatsLoaded := sync.OnceFunc(func() { close(statsLoaded) })
	opts := &pebble.Options{
		FS:       d.fs,
		ReadOnly: readOnly,
		// Later formats note in the log how far it was synced, which the
		// deferred syncs would make untrue.
		FormatMajorVersion:    pebble.FormatColumnarBlocks,
		MemTableSize:          uint64(memTable),
		LBaseMaxBytes:         max(maxBytes/2, memTable),
		CacheSize:             1<<20 + 3*memTable, // Memtables are charged to it.
		MaxOpenFiles:          100,
		L0StopWritesThreshold: math.MaxInt32, // A stall would hang the loader.
		// Each compaction rewrites older tables too, and the records are seldom read.
		L0CompactionThreshold: int(max(maxBytes/memTable/4, 4)),
		Logger:                fatalToError{d.fs},
		EventListener: &pebble.EventListener{
			TableStatsLoaded: func(pebble.TableStatsInfo) { markStatsLoaded() },
			BackgroundError:  func(err error) { d.fs.Fail(corrupt(err)); markStatsLoaded() },
			DataCorruption:   func(info pebble.DataCorruptionInfo) { d.fs.Fail(corrupt(info.Details)) },
		},
	}
	// The other levels follow the first. Each block is a system call.
	opts.Levels[0].BlockSize, opts.TargetFileSizes[0] = int(memTable/16), 2*memTable
	err := d.use(func() (err error) {
		if d.DB, err = pebble.Open(dir, opts); err != nil {
			return corrupt(err) // Had the disk failed, use would report that.
		}
		if !readOnly {
			<-statsLoaded
		}
		return nil
	})
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// use runs op unless the disk has failed. A fault of the disk during op takes
// the place of op's own result, which may be a false success or a consequence.
func (d *database) use(op func() error) (err error) {
	if err := d.fs.Err(); err != nil {
		return err
	}
	defer func() {
		if p := recover(); p != nil {
			d.fs.Fail(corrupt(fmt.Errorf("pebble panicked: %v", p)))
		}
		err = cmp.Or(d.fs.Err(), err)
	}()
	return op()
}

// close leaves its errors with the guard.
func (d *database) close() {
	if d.DB != nil {
		d.fs.Fail(d.Close())
		d.DB = nil
	}
}

// get returns nil if there is no such key.
func (d *database) get(key []byte) ([]byte, error) {
	value, closer, err := d.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return append([]byte{}, value...), closer.Close()
}

// A row is a batch's record, valid until the next is read.
type row struct {
	key   key
	value []byte
}

// rows yields the records from one key up to but excluding another.
func (d *database) rows(from, to key) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		it, err := d.NewIter(&pebble.IterOptions{LowerBound: from.bytes(), UpperBound: to.bytes()})
		if err != nil {
			yield(row{}, err)
			return
		}
		defer it.Close()
		for ok := it.First(); ok; ok = it.Next() {
			if !yield(row{parseKey(it.Key()), it.Value()}, nil) {
				return
			}
		}
		if err := it.Error(); err != nil {
			yield(row{}, err)
		}
	}
}

// fatalToError is a pebble.Logger that prints nothing and never exits.
type fatalToError struct{ fs *pebblefs.Guard }

func (fatalToError) Infof(string, ...any)  {}
func (fatalToError) Errorf(string, ...any) {}

func (l fatalToError) Fatalf(format string, args ...any) {
	l.fs.Fail(corrupt(fmt.Errorf(format, args...)))
}
