package rundir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/nfs"
)

const (
	// A process that was just killed holds its lock until the kernel has freed its
	// memory, so a taken lock is tried for this long.
	exitTime  = time.Second
	lockPause = 25 * time.Millisecond

	// A holder on another machine counts as dead once it has missed this many refreshes.
	missedWhileLocked = 10
	// If its flock is free, it is dead unless the file system keeps locks to each machine.
	missedWhileFree = 5
	// After this many, a successor says what it waits for, and a holder doubts that it still is one.
	missedWhenOverdue = 2
)

// A sighting is a lock's file as one try found it.
type sighting struct {
	file   fs.FileInfo
	holder Holder
	lease  lease
	locked bool // by another process
}

// leased reports whether a process on another machine has the lock, and would show it if it were alive.
func (s sighting) leased() bool { return s.lease.period > 0 && s.lease.machine != nfs.Machine() }

func (s sighting) patience() time.Duration {
	if s.locked {
		return missedWhileLocked * s.lease.period
	}
	return missedWhileFree * s.lease.period
}

func (s sighting) same(other sighting) bool {
	return os.SameFile(s.file, other.file) && s.file.ModTime().Equal(other.file.ModTime()) && s.lease == other.lease
}

func (s sighting) inUse(path string) error {
	err := &InUseError{Dir: filepath.Dir(path), Holder: s.holder}
	if host, _ := os.Hostname(); s.lease.period == 0 && s.holder.Host != host {
		err.unrefreshed = path
	}
	return err
}

func acquire(ctx context.Context, path string, say func(string)) (*Lock, error) {
	for {
		lock, dead, err := watch(ctx, path, say)
		if lock == nil && err == nil {
			lock, err = takeOver(ctx, path, dead, say)
		}
		if lock != nil || err != nil {
			return lock, err
		}
	}
}

// watch returns the lock once it is free, an [*InUseError] if its holder is alive, or else
// the last sighting of a dead holder. Only its own pauses count as time, so that an outage of
// the file system, which stops the holder too, is not held against the holder.
func watch(ctx context.Context, path string, say func(string)) (*Lock, sighting, error) {
	var (
		last            sighting
		waited, silent  time.Duration
		refreshed, said bool
	)
	for {
		stop := guard.Remind(func(waited time.Duration) {
			say(fmt.Sprintf("waiting for the file system, which has not answered about %s in %v", path, waited))
		})
		lock, now, err := try(path)
		stop()
		if lock != nil || err != nil {
			return lock, now, err
		}
		if !now.same(last) {
			refreshed, silent = os.SameFile(now.file, last.file), 0
		}
		last = now

		switch alive := waited >= exitTime && (!now.leased() || refreshed && silent == 0); {
		case alive && now.holder.Program != leavingProgram:
			return nil, now, now.inUse(path)
		case alive && !said:
			say(fmt.Sprintf("waiting for %v, which holds %s", now.holder, path))
			said = true
		case !now.leased():
		case silent >= now.patience():
			return nil, now, nil
		case silent >= missedWhenOverdue*now.lease.period && !said:
			say(fmt.Sprintf("waiting for %v, which holds %s; after %v without a sign of life it counts as dead", now.holder, path, now.patience()))
			said = true
		}
		pause := min(max(waited/8, lockPause), 10*lockPause)
		select {
		case <-ctx.Done():
			return nil, now, ctx.Err()
		case <-time.After(pause):
		}
		waited, silent = waited+pause, silent+pause
	}
}

// try takes a lock if it is free and no other machine has a claim to it.
func try(path string) (lock *Lock, seen sighting, err error) {
	lock, err = nfs.Read(disk, path, func() (*Lock, error) {
		file, err := nfs.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
		if err != nil {
			return nil, fmt.Errorf("cannot write to the run's folder: %w", err)
		}
		seen, err = lockAndLook(file)
		if err != nil || seen.locked || seen.leased() {
			_ = unlock(file)
			return nil, err
		}
		if named, err := statLock(path); err != nil || !os.SameFile(named, seen.file) {
			_ = unlock(file)
			return nil, fmt.Errorf("%s was replaced as it was locked: %w", path, syscall.ESTALE)
		}
		return hold(path, file, seen.file), nil
	})
	return lock, seen, err
}

func lockAndLook(file *os.File) (seen sighting, err error) {
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	seen.locked = errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EINTR)
	if err != nil && !seen.locked {
		return seen, fmt.Errorf("cannot lock %s, and a run's file system must support flock: %w", file.Name(), err)
	}
	seen.file, err = file.Stat()
	if err != nil {
		return seen, err
	}
	seen.holder, seen.lease, err = readHolder(file)
	return seen, err
}

// nextPath is where a successor prepares the file that is to replace a lock.
func nextPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".next")
}

// takeOver replaces the file of a dead holder. It returns no lock if the holder has
// woken, or another successor was faster.
func takeOver(ctx context.Context, path string, dead sighting, say func(string)) (*Lock, error) {
	next, err := acquire(ctx, nextPath(path), say)
	if err != nil {
		return nil, err
	}
	lock, now, err := try(path)
	if err != nil || lock != nil || !now.same(dead) {
		_ = os.Remove(next.path)
		_ = next.Close()
		return lock, err
	}
	err = os.Rename(next.path, path) // The name decides: NFS may report a failure of what it has done.
	if named, _ := statLock(path); os.SameFile(named, next.info) {
		next.path = path
		return next, nil
	}
	_ = next.Close()
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil, nil // This process was frozen, and lost next.
	}
	return nil, fmt.Errorf("cannot take over the lock of %v: %w", dead.holder, err)
}
