package datafile

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/storage"
)

const (
	// maxLockWait is how long a rank waits for another rank's result before it computes its own.
	maxLockWait = 10 * time.Minute
	// A file of up to minCachedSize bytes is read as quickly as its cached result.
	minCachedSize = 64 << 10
)

// A cacheEntry is the file in Options.CacheDir that holds one result of a [Pass]. Its checksum is seeded
// with the data file's stamp. An entry that is stale or damaged is computed again, so the layout may
// change freely. A nil entry is always empty.
type cacheEntry struct {
	group *Group
	path  string
	seed  uint64 // of the checksum
}

func (f *File) entry(key string) *cacheEntry {
	g, stamp := f.group, f.stamp().hash()
	if key == "" || stamp == 0 || f.Size <= minCachedSize {
		return nil
	}
	if g.CacheDir == "" {
		g.cannotCache(errors.New("the user has no cache folder"))
		return nil
	}
	const version = 2 // of an entry's encoding
	name := xxh3.HashString128(fmt.Sprintln("result", version, g.location(f.Path), key)).Bytes()
	return &cacheEntry{g, filepath.Join(g.CacheDir, "indexes", fmt.Sprintf("%x", name)), stamp ^ f.Digest}
}

func (g *Group) cannotCache(err error) {
	g.cacheWarning.Do(func() {
		g.Logger.Warn("cannot cache an index or a hash, so each start reads all of the data: set CacheDir", "error", err)
	})
}

// load returns nil unless the entry is there, current and intact.
func (e *cacheEntry) load() []byte {
	if e == nil {
		return nil
	}
	data, err := os.ReadFile(e.path)
	if err != nil || len(data) < 8 || binary.LittleEndian.Uint64(data) != xxh3.HashSeed(data[8:], e.seed) {
		return nil
	}
	return data[8:]
}

func (e *cacheEntry) store(result []byte) {
	if e == nil {
		return
	}
	err := storage.WriteFile(e.path, func(w io.Writer) error {
		err := binary.Write(w, binary.LittleEndian, xxh3.HashSeed(result, e.seed))
		if err == nil {
			_, err = w.Write(result)
		}
		return err
	})
	if err != nil {
		e.group.cannotCache(err)
	}
}

// lock reports false if another process holds the entry for longer than maxWait. Entries are replaced
// atomically, so the lock only avoids duplicate work. Where locks are not available, lock reports true.
func (e *cacheEntry) lock(ctx context.Context, maxWait time.Duration) (unlock func(), ok bool) {
	if e == nil || os.MkdirAll(filepath.Dir(e.path), 0o777) != nil {
		return func() {}, true
	}
	f, err := os.OpenFile(e.path+".lock", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return func() {}, true
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		select {
		case <-ctx.Done():
			return func() { _ = f.Close() }, false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return func() { _, _ = os.Remove(f.Name()), f.Close() }, true
}
