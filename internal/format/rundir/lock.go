package rundir

// A lock is an flock, which the kernel releases when its process dies. On a shared file
// system that is not enough. If the holder's machine dies, NFSv4 keeps the lock until a lease
// runs out, and NFSv3 for ever. And a holder that is only cut off loses the lock without
// noticing. So the holder also touches the file each second, and says so in its second line.
//
// A process on another machine watches the file's time. If that changes, the holder is alive.
// If it stays the same for long enough, the process renames a new file, which it has locked,
// over the old one. The holder finds that out by looking at the name. Only times of the file
// are compared, and only for equality.
//
// The new file is a lock itself, with a fixed name, so one of several successors wins. And if
// a successor dies half way, the next takes that lock over by the same rules.
//
// A holder may wake at any instruction, so no check of a lock can keep it from a last write.
// The checkpoints, the journal and the output each have their own defence against that.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/afero"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/nfs"
)

// disk is the file system of all locks and journals.
var disk = afero.NewOsFs()

// JobLock is the name of a rank's lock.
func JobLock(rank int) string {
	if rank == 0 {
		return "job.lock"
	}
	return fmt.Sprintf("job.%d.lock", rank)
}

// LockRank is the inverse of JobLock.
func LockRank(name string) (rank int, ok bool) {
	_, _ = fmt.Sscanf(name, "job.%d.lock", &rank)
	return rank, JobLock(rank) == name
}

// JobLocks returns the locks of all ranks that have ever opened the run at dir, rank 0's first.
func JobLocks(dir string) (names []string) {
	entries, _ := nfs.ReadDir(disk, dir)
	for _, e := range entries {
		if rank, ok := LockRank(e.Name()); ok && rank == 0 {
			names = slices.Insert(names, 0, e.Name())
		} else if ok {
			names = append(names, e.Name())
		}
	}
	return names
}

// An InUseError says that another process holds a lock of the run in Dir.
type InUseError struct {
	Dir    string
	Holder Holder
	// unrefreshed is the lock's file, if its holder is on another host and gives no sign of life.
	unrefreshed string
}

func (e *InUseError) Error() string {
	holder := e.Holder.String()
	if !e.Holder.Since.IsZero() {
		holder += " since " + e.Holder.Since.Format(time.RFC3339)
	}
	text := fmt.Sprintf("%s is in use by %s: stop that job, or use another folder", e.Dir, holder)
	if e.unrefreshed != "" {
		text += "; if its machine is gone for good, remove " + e.unrefreshed
	}
	return text
}

// Acquire creates dir and takes the lock of that name in it. If another process holds the
// lock, the error is an [*InUseError], after a second or two. The lock of a machine that is
// dead is taken over after up to ten seconds, and one whose holder has called [Lock.Leave] is
// waited for. say is told of those waits.
func Acquire(ctx context.Context, dir, name string, say func(string)) (*Lock, error) {
	if err := drillplan.CheckWrite(dir); err != nil {
		return nil, err
	}
	// The program may change its working directory while it holds the lock.
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err == nil {
		nfs.Revalidate(disk, path)
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot create the run's folder: %w", err)
	}
	lock, err := acquire(ctx, path, say)
	if err != nil {
		return nil, err
	}
	nfs.Announce(disk, dir)
	if err := lock.refresh(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// CheckFree returns the error that [Acquire] would for a lock that is held, but displaces no holder.
func CheckFree(ctx context.Context, dir, name string, say func(string)) error {
	lock, _, err := watch(ctx, filepath.Join(dir, name), say)
	return errors.Join(err, lock.Close())
}

// Locks are several locks that are held together.
type Locks []*Lock

// AcquireAll takes all the locks or none. It waits for all at once, and tells say of one.
func AcquireAll(ctx context.Context, dir string, names []string, say func(string)) (Locks, error) {
	var once sync.Once
	sayOnce := func(text string) { once.Do(func() { say(text) }) }
	locks := make(Locks, len(names))
	all, ctx := errgroup.WithContext(ctx)
	for i, name := range names {
		all.Go(func() (err error) {
			locks[i], err = Acquire(ctx, dir, name, sayOnce)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, errors.Join(err, locks.Close())
	}
	return locks, nil
}

// Err fails once another process has taken any of the locks over.
func (locks Locks) Err() error {
	for _, lock := range locks {
		if err := lock.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Close releases the locks.
func (locks Locks) Close() (err error) {
	for _, lock := range locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

// Probe reports whether the lock of that name in dir is held, and who took it last: the
// zero Holder if the file does not say. It takes no lock, so it cannot get in the
// way of a job that is starting, and it needs no right to write. It does not wait either,
// so the lock of a dead machine may count as held.
func Probe(dir, name string) (last Holder, held bool, err error) {
	path := filepath.Join(dir, name)
	last, err = nfs.Read(disk, path, func() (Holder, error) {
		file, err := nfs.OpenFile(path, os.O_RDONLY, 0)
		if err != nil {
			return Holder{}, err
		}
		defer file.Close()
		query := syscall.Flock_t{Type: syscall.F_WRLCK}
		if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &query); err != nil {
			return Holder{}, fmt.Errorf("cannot tell whether %s is locked: %w", path, err)
		}
		held = query.Type != syscall.F_UNLCK
		holder, _, err := readHolder(file)
		return holder, err
	})
	return last, held, err
}

// statLock returns the file that has the name of a lock now.
func statLock(path string) (fs.FileInfo, error) {
	return nfs.Read(disk, path, func() (fs.FileInfo, error) { return os.Stat(path) })
}
