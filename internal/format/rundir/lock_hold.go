package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/nfs"
)

// refreshPeriod is how often a holder touches its lock.
const refreshPeriod = time.Second

// A Lock is a lock of a run that this process holds. A nil one is never lost.
type Lock struct {
	path   string
	info   fs.FileInfo
	holder Holder

	// state is the result of the last refresh, which may be in progress for long.
	state atomic.Pointer[lockState]

	mu     sync.Mutex
	file   *os.File // nil once closed
	timer  *time.Timer
	signed bool // the file has the holder's lines
}

type lockState struct {
	at   time.Time
	lost error
}

func (s *lockState) overdue() bool { return time.Since(s.at) >= missedWhenOverdue*refreshPeriod }

// hold is given a file that this process has locked.
func hold(path string, file *os.File, info fs.FileInfo) *Lock {
	host, _ := os.Hostname()
	l := &Lock{path: path, file: file, info: info, holder: Holder{filepath.Base(os.Args[0]), os.Getpid(), host, time.Now()}}
	l.state.Store(new(lockState))
	l.sign()
	advertise(file, syscall.F_WRLCK)
	return l
}

// sign writes the holder's lines. The lock works without them, so a full disk is no reason to
// fail: until a later try succeeds, the lock just cannot be taken over.
func (l *Lock) sign() {
	text := l.holder.Encode()
	if l.touch() == nil {
		text = append(text, lease{refreshPeriod, nfs.Machine()}.encode()...)
	}
	// Writing over the old lines needs no new space.
	_, err := l.file.WriteAt(text, 0)
	l.signed = errors.Join(err, l.file.Truncate(int64(len(text))), l.file.Sync()) == nil
	if !l.signed {
		_ = l.file.Truncate(0)
	}
}

// HoldFor names another process of this machine as the holder.
func (l *Lock) HoldFor(program string, pid int) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.holder.Program, l.holder.PID = program, pid
		l.sign()
	}
}

// Leave says that the job is over and the lock about to be released, so that [Acquire] waits for it.
func (l *Lock) Leave() { l.HoldFor(leavingProgram, os.Getpid()) }

// touch needs no space, and on NFS returns once the server has the new time.
func (l *Lock) touch() error { return unix.Futimes(int(l.file.Fd()), nil) }

// refresh shows that the holder is alive, and fails if that is too late. It schedules the next refresh.
func (l *Lock) refresh() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.state.Load()
	if last.lost != nil || l.file == nil {
		return last.lost
	}
	state := &lockState{at: time.Now()}
	defer l.state.Store(state)
	// The server may give a removed file's inode number to another, but not its handle.
	removed := errors.Is(l.touch(), syscall.ESTALE)
	if last.overdue() {
		// A successor may be frozen just before its rename, which must not succeed an hour later.
		nfs.Revalidate(disk, l.path)
		_ = os.Remove(nextPath(l.path))
	}
	if named, err := statLock(l.path); err == nil && (removed || !os.SameFile(named, l.info)) {
		dir, name := filepath.Split(l.path)
		successor, _, _ := Probe(dir, name)
		state.lost = fmt.Errorf("%s has been taken over by %v, which took this process for dead: it was frozen, or cut off from the file system", filepath.Dir(l.path), successor)
		return state.lost
	}
	if !l.signed {
		l.sign()
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(refreshPeriod, func() { _ = l.refresh() })
	} else {
		l.timer.Reset(refreshPeriod)
	}
	return nil
}

// Err fails once another process has taken the lock over. It asks the file system only if the
// regular refresh is overdue, so it is cheap, and yet right in a process that has just woken.
func (l *Lock) Err() error {
	if l == nil {
		return nil
	}
	if state := l.state.Load(); !state.overdue() {
		return state.lost
	}
	return l.refresh()
}

// Close releases the lock.
func (l *Lock) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	file := l.file
	if file == nil {
		return nil
	}
	l.file = nil
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.signed {
		_ = file.Truncate(int64(len(l.holder.Encode()))) // Without the lease, no machine has to wait.
	}
	advertise(file, syscall.F_UNLCK)
	err := unlock(file)
	if l.state.Load().lost != nil {
		return nil // The file is gone from the server.
	}
	return err
}

// unlock also closes the file. Closing alone would leave the lock with a child that is
// between fork and exec.
func unlock(file *os.File) error {
	return errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_UN), file.Close())
}
