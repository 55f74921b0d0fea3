// Package diskcache keeps results in a folder that a user's processes share, under a cap on its size.
//
// Nothing depends on the folder being in order. An entry is one file, which is written in place and
// never synced, and each read verifies the pages that it touches. So a file that is torn, damaged or
// half written is a miss, and readers need no lock. Whoever misses locks the entry's own file before
// it computes the content, so that others wait and do not repeat the work. The kernel releases the
// lock of a process that dies.
package diskcache

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A Kind is a class of entries, and the name of their folder.
type Kind string

// Blocks are evicted before Indexes, each of which takes a pass over a whole file to replace.
const (
	Blocks  Kind = "blocks"
	Indexes Kind = "indexes"
)

// pause is how long a cache that could not be written is left alone.
const pause = time.Minute

// A Cache is one process's view of the folder. It holds no resources, and is safe for concurrent use.
type Cache struct {
	dir   string // the user's own
	limit int64  // or 0 for the default
	log   *slog.Logger
	began time.Time

	firstCheck  sync.Once
	private     atomic.Bool
	pausedUntil atomic.Int64 // as a time since began
	warning     sync.Once
}

// New returns the user's cache within dir. A limit of 0 stands for the default. New touches no file.
func New(dir string, limit int64, log *slog.Logger) *Cache {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	return &Cache{dir: filepath.Join(dir, fmt.Sprint("user-", os.Geteuid())), limit: limit, log: log, began: time.Now()}
}

// Dir returns the folder that holds the entries.
func (c *Cache) Dir() string { return c.dir }

// readable reports whether the entries can be trusted.
func (c *Cache) readable() bool {
	c.firstCheck.Do(func() { _ = c.checkPrivate() }) // The first write reports the fault.
	return c.private.Load()
}

// prepare makes the folders, which may be deleted at any time.
func (c *Cache) prepare(kind Kind) error {
	if err := os.MkdirAll(filepath.Dir(c.dir), 0o777); err != nil {
		return err
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	if err := c.checkPrivate(); err != nil {
		return err
	}
	return os.MkdirAll(filepath.Join(c.dir, string(kind)), 0o700)
}

// nobody owns what root writes on NFS.
const nobody = 65534

// checkPrivate fails if another user could read the entries, or forge them.
func (c *Cache) checkPrivate() (err error) {
	defer func() { c.private.Store(err == nil) }()
	info, err := os.Lstat(c.dir)
	if err != nil {
		return err
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	if !info.IsDir() || owner != os.Geteuid() && owner != nobody {
		return fmt.Errorf("%s is not a folder of this user", c.dir)
	}
	// Kubernetes opens a volume to the pod's group each time that it mounts it.
	if isOpen(info) && os.Chmod(c.dir, 0o700) == nil {
		if info, err = os.Lstat(c.dir); err != nil {
			return err
		}
	}
	if isOpen(info) {
		return fmt.Errorf("%s cannot be closed to other users", c.dir)
	}
	return nil
}

func isOpen(info fs.FileInfo) bool { return info.Mode().Perm()&0o077 != 0 }

// Writable reports false for a while after a write has failed.
func (c *Cache) Writable() bool { return int64(time.Since(c.began)) >= c.pausedUntil.Load() }

// failed notes a fault of the folder.
func (c *Cache) failed(err error) {
	if errors.Is(err, fs.ErrNotExist) && c.prepare(Blocks) == nil {
		return // The folder was deleted just then.
	}
	c.pausedUntil.Store(int64(time.Since(c.began) + pause))
	c.warn(err)
}

func (c *Cache) warn(err error) {
	c.warning.Do(func() {
		c.log.Warn("cannot cache indexes or remote data, so they are read again: set CacheDir or CacheBytes", "error", err)
	})
}
