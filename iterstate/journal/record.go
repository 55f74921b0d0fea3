package journal

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/iterstate"
)

// The database holds:
//
//	'b' attempt position   a batch, by the position after it
//	'c' attempt            the last position that a past attempt consumed
//	's'                    the size of all batch records
//
// Numbers in keys are big-endian uint64.
type key struct {
	attempt  int
	position int64
}

const keySize = 17

var (
	lastKey = key{math.MaxInt, math.MaxInt64}
	sizeKey = []byte{'s'}
)

func (k key) bytes() []byte {
	b := append(make([]byte, 0, keySize), 'b')
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(k.attempt)), uint64(k.position))
}

func parseKey(b []byte) key {
	return key{int(binary.BigEndian.Uint64(b[1:])), int64(binary.BigEndian.Uint64(b[9:]))}
}

func consumedKey(attempt int) []byte {
	return binary.BigEndian.AppendUint64([]byte{'c'}, uint64(attempt))
}

// number returns the number under a key, or 0.
func (d *database) number(key []byte) (int64, error) {
	value, err := d.get(key)
	return wire.NewReader(value).Int(), err
}

// append commits the entries as one group.
func (j *Journal) append(entries []iterstate.Entry) error {
	batch := j.db.NewBatch()
	defer batch.Close()
	size, err := j.dropStale(batch, entries[0].Start)
	if err != nil {
		return err
	}
	value := make([]byte, 0, 512)
	for _, e := range entries {
		if value, err = appendEntry(value[:0], e); err != nil {
			return err
		}
		if err := batch.Set(key{j.opts.Attempt, e.State.Position}.bytes(), value, nil); err != nil {
			return err
		}
		size += int64(keySize + len(value))
	}
	return j.commit(batch, size)
}

// dropStale deletes the unconsumed records beyond start, if the loader has
// gone back there. It returns the size of the records that are left.
func (j *Journal) dropStale(batch *pebble.Batch, start int64) (size int64, err error) {
	consumed, recorded := j.cursor.positions(j.opts.Attempt)
	if start >= recorded {
		return j.size, nil
	}
	size = j.size
	for row, err := range j.db.rows(key{j.opts.Attempt, max(start, consumed) + 1}, key{attempt: j.opts.Attempt + 1}) {
		if err == nil {
			err = batch.Delete(row.key.bytes(), nil)
		}
		if err != nil {
			return 0, err
		}
		size -= int64(keySize + len(row.value))
	}
	return size, nil
}

func (j *Journal) commit(batch *pebble.Batch, size int64) error {
	if err := batch.Set(sizeKey, wire.AppendInt(nil, size), nil); err != nil {
		return err
	}
	j.size = size
	return batch.Commit(pebble.Sync)
}

// trim drops the oldest records once there are too many. It drops a little at
// a time, since the loader waits meanwhile.
func (j *Journal) trim() error {
	if j.size <= j.opts.MaxBytes {
		return nil
	}
	if err := j.cursor.sync(); err != nil {
		return err
	}
	needed := cmp.Or(j.cursor.lastSynced().key(), key{attempt: j.opts.Attempt})
	size, end := j.size, key{}
	for row, err := range j.db.rows(key{}, needed) {
		if err != nil {
			return err
		}
		size -= int64(keySize + len(row.value))
		end = key{row.key.attempt, row.key.position + 1}
		if size <= j.opts.MaxBytes-j.opts.MaxBytes/32 {
			break
		}
	}
	if size == j.size {
		return nil
	}
	batch := j.db.NewBatch()
	defer batch.Close()
	if err := batch.DeleteRange(key{}.bytes(), end.bytes(), nil); err != nil {
		return err
	}
	return j.commit(batch, size)
}
