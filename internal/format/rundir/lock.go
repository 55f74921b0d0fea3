package rundir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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

// ErrInUse is wrapped by the error about a lock that another process holds.
var ErrInUse = errors.New("in use")

// A Lock is an advisory lock on a file of a run. The kernel releases it when
// its process dies, so it is never stale.
type Lock struct{ file *os.File }

// Acquire creates dir and takes the lock of that name in it. If another process
// has it, the error names that process.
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
	// The text only informs, so a full disk is no reason to fail.
	_ = file.Truncate(0)
	_, _ = fmt.Fprintln(file, holder)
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
	holder := "another process"
	if text, _ := os.ReadFile(file.Name()); len(text) > 0 {
		holder = strings.TrimSpace(string(text))
	}
	return fmt.Errorf("%s is %w by %s: stop that job, or use another folder", filepath.Dir(file.Name()), ErrInUse, holder)
}

// Close releases the lock.
func (l *Lock) Close() error {
	advertise(l.file, syscall.F_UNLCK)
	// Closing alone would leave it with a child that is between fork and exec.
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}
