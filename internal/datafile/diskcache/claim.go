package diskcache

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Claim is the right to fill an entry. It only avoids duplicate work. The zero value stores nothing.
type Claim struct {
	entry *Entry
	file  *os.File
}

// TryClaim is Claim that reports false in place of waiting.
func (e *Entry) TryClaim(ctx context.Context) (c Claim, ok bool) { return e.claim(ctx, 0) }

// Claim waits until nobody else is filling the entry, after which the caller should look into it again.
// A holder that takes longer than patience, as a stopped process does, loses the entry. If the folder
// cannot be written or ctx ends, Claim returns the zero value.
func (e *Entry) Claim(ctx context.Context, patience time.Duration) Claim {
	for ctx.Err() == nil {
		before, _ := os.Stat(e.path)
		c, ok := e.claim(ctx, patience)
		if ok {
			return c
		}
		// Another waiter may have taken the entry over already.
		if now, _ := os.Stat(e.path); ctx.Err() == nil && os.SameFile(before, now) && os.Remove(e.path) != nil {
			break
		}
	}
	return Claim{}
}

func (e *Entry) claim(ctx context.Context, patience time.Duration) (c Claim, ok bool) {
	if !e.cache.Writable() {
		return Claim{}, true
	}
	if err := e.cache.prepare(e.kind); err != nil {
		e.cache.failed(err)
		return Claim{}, true
	}
	f, err := os.OpenFile(e.path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		e.cache.failed(err)
		return Claim{}, true
	}
	if !lock(ctx, f, patience) {
		_ = f.Close()
		return Claim{}, false
	}
	return Claim{e, f}, true
}

// lock reports false if another holds the file for too long. Where there are no locks, it reports true.
func lock(ctx context.Context, f *os.File, patience time.Duration) bool {
	began := time.Now()
	for errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		waited := time.Since(began)
		if waited >= patience {
			return false
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(min(200*time.Microsecond+waited/8, 20*time.Millisecond)):
		}
	}
	return true
}

// Stores reports whether Store may have an effect.
func (c Claim) Stores() bool { return c.file != nil }

// Store replaces the content. A fault goes to the log.
func (c Claim) Store(ctx context.Context, content []byte) {
	if c.file == nil {
		return
	}
	cache := c.entry.cache
	err := cache.allocate(ctx, c.file, storedSize(int64(len(content))))
	if err == nil {
		err = c.entry.write(c.file, content)
	}
	if err == nil {
		return
	}
	c.entry.Remove()
	if errors.Is(err, errTooLarge) {
		cache.warn(err)
	} else if ctx.Err() == nil {
		cache.failed(err)
	}
}

// Release lets others at the entry.
func (c Claim) Release() {
	if c.file != nil {
		_ = c.file.Close()
	}
}
