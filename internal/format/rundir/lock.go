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

	"github.com/cairn/cairn/internal/format/drillplan"
)

// A process that was just killed holds its lock until the kernel has freed its
// memory, so a taken lock is tried for a moment longer.
const (
	lockTries = 40
	lockPause = 25 * time.Millisecond
)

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
func JobLocks(dir string) []string {
	first, _ := fs.Glob(os.DirFS(dir), JobLock(0))
	others, _ := fs.Glob(os.DirFS(dir), "job.*.lock")
	return append(first, others...)
}

// An InUseError says that another process holds a lock of the run in Dir.
type InUseError struct {
	Dir    string
	Holder Holder
}

func (e *InUseError) Error() string {
	holder := e.Holder.String()
	if !e.Holder.Since.IsZero() {
		holder += " since " + e.Holder.Since.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s is in use by %s: stop that job, or use another folder", e.Dir, holder)
}

// A Lock is an advisory lock on a file of a run. The kernel releases it when
// its process dies, so it is never stale.
type Lock struct{ file *os.File }

// Acquire creates dir and takes the lock of that name in it. If another process
// holds the lock, the error is an [*InUseError].
func Acquire(ctx context.Context, dir, name string) (*Lock, error) {
	if err := drillplan.CheckWrite(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("cannot create the run's folder: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot write to the run's folder: %w", err)
	}
	if err := wait(ctx, file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	host, _ := os.Hostname()
	holder := Holder{filepath.Base(os.Args[0]), os.Getpid(), host, time.Now()}
	// The lock works without its holder's name, so a full disk is no reason to fail.
	_ = file.Truncate(0)
	_, _ = file.Write(holder.Encode())
	advertise(file, syscall.F_WRLCK)
	return &Lock{file}, nil
}

func wait(ctx context.Context, file *os.File) error {
	for range lockTries {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR) {
			return fmt.Errorf("cannot lock %s, and a run's file system must support flock: %w", file.Name(), err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPause):
		}
	}
	holder, _ := readHolder(file) // The lock is in use, whoever holds it.
	return &InUseError{filepath.Dir(file.Name()), holder}
}

// Close releases the lock.
func (l *Lock) Close() error {
	advertise(l.file, syscall.F_UNLCK)
	// Closing alone would leave the lock with a child that is between fork and exec.
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}

// Probe reports whether the lock of that name in dir is held, and who took it last: the
// zero Holder if the file does not say. It takes no lock, so it cannot get in the
// way of a job that is starting, and it needs no right to write.
func Probe(dir, name string) (last Holder, held bool, err error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return last, false, err
	}
	defer file.Close()
	query := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &query); err != nil {
		return last, false, fmt.Errorf("cannot tell whether %s is locked: %w", file.Name(), err)
	}
	last, err = readHolder(file)
	return last, query.Type != syscall.F_UNLCK, err
}
