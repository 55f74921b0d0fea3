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
	// maxLockWait is how long a rank waits for another's note before it makes its own.
	maxLockWait = 10 * time.Minute
	// A file of up to minNoted bytes is read as quickly as its note.
	minNoted = 64 << 10
)

// A noteEntry is the place of one file's note in Options.CacheDir, never beside the data. It
// holds the note and a checksum that is keyed by the file's stamp. Anything amiss with it has
// the note made again, so its layout may change freely. A nil one holds nothing.
type noteEntry struct {
	group *Group
	path  string
	key   uint64
}

func (f *File) entry(rule string) *noteEntry {
	g, stamp := f.group, f.stamp().hash()
	if rule == "" || stamp == 0 || f.Size <= minNoted {
		return nil
	}
	if g.CacheDir == "" {
		g.cannotCache(errors.New("the user has no cache folder"))
		return nil
	}
	name := xxh3.HashString128(fmt.Sprintln("note 2", g.location(f.Path), rule)).Bytes()
	return &noteEntry{g, filepath.Join(g.CacheDir, "indexes", fmt.Sprintf("%x", name)), stamp ^ f.Digest}
}

func (g *Group) cannotCache(err error) {
	g.warnOfCache.Do(func() {
		g.Logger.Warn("cannot cache an index or a hash, so each start reads all of the data: set CacheDir", "error", err)
	})
}

// load returns nil unless the entry is there, current and intact.
func (e *noteEntry) load() []byte {
	if e == nil {
		return nil
	}
	data, err := os.ReadFile(e.path)
	if err != nil || len(data) < 8 || binary.LittleEndian.Uint64(data) != xxh3.HashSeed(data[8:], e.key) {
		return nil
	}
	return data[8:]
}

func (e *noteEntry) store(note []byte) {
	if e == nil {
		return
	}
	err := storage.WriteFile(e.path, func(w io.Writer) error {
		err := binary.Write(w, binary.LittleEndian, xxh3.HashSeed(note, e.key))
		if err == nil {
			_, err = w.Write(note)
		}
		return err
	})
	if err != nil {
		e.group.cannotCache(err)
	}
}

// lock reports false if another process holds the entry for longer than patience.
// It only saves work: entries are replaced atomically. So where there are no
// locks, it reports true.
func (e *noteEntry) lock(ctx context.Context, patience time.Duration) (unlock func(), ok bool) {
	if e == nil || os.MkdirAll(filepath.Dir(e.path), 0o777) != nil {
		return func() {}, true
	}
	f, err := os.OpenFile(e.path+".lock", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return func() {}, true
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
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
