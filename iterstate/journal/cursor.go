package journal

import (
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn/cairn/iterstate/journal/internal/pebblefs"
)

func cursorPath(dir string) string { return filepath.Join(dir, cursorName) }

// A cursor is the cursor file, open for writing. It goes through the guard, so
// after any fault neither the cursor nor the database is written again.
type cursor struct {
	fs   *pebblefs.Guard
	file vfs.File

	mu     sync.Mutex
	live   slot
	limit  int64 // the last position recorded
	closed bool
	buf    [slotSize]byte
	// The records up to durable are on the disk, and those up to syncing will be
	// when the sync in progress ends.
	durable, syncing int64

	// syncMu is held while waiting for the disk, so that mu need not be.
	syncMu sync.Mutex
	synced slot
}

// newCursorFile returns the content of a cursor file with m in every slot.
func newCursorFile(m Mark) func(io.Writer) error {
	return func(w io.Writer) error {
		var file []byte
		for range slotCount {
			file = append(file, slot{Mark: m}.encode(new([slotSize]byte))...)
		}
		_, err := w.Write(file)
		return err
	}
}

// openCursor opens a file that newCursorFile(m) wrote.
func openCursor(guard *pebblefs.Guard, dir string, m Mark) (*cursor, error) {
	file, err := guard.OpenReadWrite(cursorPath(dir), vfs.WriteCategoryUnspecified)
	return &cursor{fs: guard, file: file, live: slot{Mark: m}, synced: slot{Mark: m}}, err
}

func (c *cursor) write(s slot, buf *[slotSize]byte) {
	_, _ = c.file.WriteAt(s.encode(buf), int64(s.index)*slotSize) // The guard keeps the error.
}

// recorded notes new records for the positions after from and up to to. They may replace
// earlier records.
func (c *cursor) recorded(from, to int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit, c.durable, c.syncing = to, min(c.durable, from), min(c.syncing, from)
}

// positions returns the last positions that an attempt has consumed and recorded.
func (c *cursor) positions(attempt int) (consumed, recorded int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live.Attempt == attempt {
		consumed = c.live.Position
	}
	return consumed, c.limit
}

func (c *cursor) advance(m Mark) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return errClosed
	case c.fs.Err() != nil:
	case m.Position > c.limit || c.limit == 0:
		return fmt.Errorf("no batch up to position %d was recorded: make the journal the loader's Recorder", m.Position)
	default:
		c.publish(m)
	}
	return c.fs.Err()
}

func (c *cursor) heartbeat(now time.Time, busy bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	if m := c.live.Mark; c.fs.Err() == nil {
		m.Beat, m.Busy = now, busy
		c.publish(m)
	}
	return c.fs.Err()
}

func (c *cursor) publish(m Mark) {
	c.live = slot{m, c.live.seq + 1, 1 - c.live.index}
	c.write(c.live, &c.buf)
}

// sync makes the current mark durable, after the record that it names.
func (c *cursor) sync() error {
	c.syncMu.Lock()
	defer c.syncMu.Unlock()
	c.mu.Lock()
	s, closed := c.live, c.closed
	c.mu.Unlock()
	if closed {
		return errClosed
	}
	if s.seq != c.synced.seq && c.syncRecord(s.Mark) == nil {
		s.index = firstSynced + (c.synced.index+1)%2
		c.write(s, new([slotSize]byte))
		_ = c.file.SyncData()
		c.synced = s
	}
	return c.fs.Err()
}

// syncRecord makes the record that a mark names durable. The record of a prefetched batch
// usually is durable already, from the sync for an earlier batch.
func (c *cursor) syncRecord(m Mark) error {
	c.mu.Lock()
	needed := c.durable == 0 || m.Position > c.durable
	c.syncing = c.limit
	c.mu.Unlock()
	if !needed {
		return c.fs.Err()
	}
	err := c.fs.SyncLog()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.durable = c.syncing
	return err
}

func (c *cursor) lastSynced() Mark {
	c.syncMu.Lock()
	defer c.syncMu.Unlock()
	return c.synced.Mark
}

// close leaves its errors with the guard.
func (c *cursor) close() {
	_ = c.sync()
	c.syncMu.Lock()
	defer c.syncMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	_ = c.file.Close()
}
