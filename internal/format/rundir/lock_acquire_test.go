package rundir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

// frozen returns a lock whose holder no longer refreshes it.
func frozen(t *testing.T, dir, name string) *Lock {
	lock, err := Acquire(t.Context(), dir, name, testutil.Unheard)
	testutil.Must(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	lock.timer.Stop()
	return lock
}

// dead is frozen on another machine.
func dead(t *testing.T, dir, name string) *Lock {
	lock := frozen(t, dir, name)
	testutil.MoveLock(t, lock.path, refreshPeriod)
	return lock
}

func wantInUse(t *testing.T, err error, phrases ...string) {
	t.Helper()
	_, inUse := errors.AsType[*InUseError](err)
	testutil.Equal(t, inUse, true)
	testutil.WantError(t, err, phrases...)
}

// These tests run on synctest's clock, so they take no time.
func TestTheLocksOfADeadMachineAreTakenOverInOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, names := t.TempDir(), []string{JobLock(0), JobLock(1), SupervisorLock}
		var old Locks
		for _, name := range names {
			old = append(old, dead(t, dir, name))
		}
		began := time.Now()
		var said []string
		locks, err := AcquireAll(t.Context(), dir, names, func(text string) { said = append(said, text) })
		testutil.Must(t, err)
		defer locks.Close()
		testutil.Equal(t, time.Since(began).Truncate(time.Second), 10*time.Second)
		testutil.Equal(t, len(said), 1)
		testutil.WantText(t, said[0], "waiting for rundir.test (pid", "on node9), which holds "+dir, "after 10s without a sign of life")

		for i, name := range names {
			testutil.WantError(t, old[i].Err(), dir+" has been taken over by rundir.test (pid")
			testutil.Must(t, old[i].Close())
			holder, held, err := Probe(dir, name)
			testutil.Must(t, errors.Join(err, locks[i].Err()))
			testutil.Equal(t, held && holder.Host != "node9", true)
		}
		testutil.Equal(t, len(testutil.Tree(t, dir)), len(names))
	})
}

func TestOfRacingSuccessorsOneWins(t *testing.T) {
	for range 10 {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			dead(t, dir, "lock")
			locks := make(Locks, 4)
			defer locks.Close()
			var successors sync.WaitGroup
			errs := make([]error, len(locks))
			for i := range locks {
				successors.Go(func() { locks[i], errs[i] = Acquire(t.Context(), dir, "lock", testutil.Unheard) })
			}
			successors.Wait()
			winner := slices.Index(errs, nil)
			testutil.Must(t, locks[winner].refresh())
			for _, err := range slices.Delete(errs, winner, winner+1) {
				wantInUse(t, err)
			}
		})
	}
}

func TestASuccessorThatDiesHalfWayIsTakenOverToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		dead(t, dir, "lock")
		dead(t, dir, ".lock.next")
		lock, err := Acquire(t.Context(), dir, "lock", testutil.Unheard)
		testutil.Must(t, err)
		testutil.Must(t, errors.Join(lock.refresh(), lock.Close()))
	})
}

func TestASuccessorThatWakesLateCannotDisplaceALiveHolder(t *testing.T) {
	for name, revive := range map[string]func(*testing.T, *Lock) *Lock{
		"that has woken": func(t *testing.T, old *Lock) *Lock {
			time.Sleep(time.Minute)
			testutil.Must(t, old.Err())
			return old
		},
		"that is new": func(t *testing.T, old *Lock) *Lock {
			testutil.Must(t, old.Close())
			return frozen(t, filepath.Dir(old.path), "lock")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				old := frozen(t, dir, "lock")
				next := frozen(t, dir, ".lock.next") // All that is left for it to do is the rename.
				live := revive(t, old)
				testutil.WantIs(t, os.Rename(next.path, live.path), fs.ErrNotExist)
				testutil.Must(t, live.refresh())
			})
		})
	}
}

func TestAWaitThatIsCancelledOrOnlyChecksLeavesTheHolderInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		old := dead(t, dir, "lock")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := Acquire(ctx, dir, "lock", func(string) { cancel() })
		testutil.WantIs(t, err, context.Canceled)
		testutil.Must(t, CheckFree(t.Context(), dir, "lock", testutil.Unheard))
		testutil.Must(t, old.Err())
	})
}

func TestAJournalIsOpenIfItsNewestGenerationIsLocked(t *testing.T) {
	dir := t.TempDir()
	for _, generation := range []string{"", "generation-000002", "generation-000010"} {
		files := filepath.Join(JournalDir(dir, 0), generation)
		testutil.Must(t, os.MkdirAll(files, 0o777))
		testutil.Equal(t, JournalIsOpen(dir, 0), false)
		frozen(t, files, "LOCK")
		testutil.Equal(t, JournalIsOpen(dir, 0), true)
	}
}

// NFSv4 frees the flock of a machine that is cut off, once its lease has run out.
func TestAHolderWhoseFlockWasFreedLearnsOfItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		old := dead(t, dir, "lock")
		testutil.Must(t, syscall.Flock(int(old.file.Fd()), syscall.LOCK_UN))
		began := time.Now()
		lock, err := Acquire(t.Context(), dir, "lock", testutil.Unheard)
		testutil.Must(t, err)
		defer lock.Close()
		testutil.Equal(t, time.Since(began).Truncate(time.Second), 5*time.Second)
		testutil.WantError(t, old.Err(), "has been taken over")
	})
}

func TestALockThatWasClosedCostsNoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		old := frozen(t, dir, "lock")
		testutil.Must(t, old.Close())
		testutil.MoveLock(t, old.path, refreshPeriod)
		began := time.Now()
		frozen(t, dir, "lock")
		testutil.Equal(t, time.Since(began), 0)
	})
}

func TestHoldersThatAreNeverTakenOver(t *testing.T) {
	const way = "if its machine is gone for good, remove "
	for name, c := range map[string]struct {
		text   func(own string) string
		remedy bool
	}{
		"stopped on this machine": {func(own string) string { return own }, false},
		"built with the release":  {func(string) string { return "train (pid 7 on node9, since 2026-01-02T15:04:05.678Z)\n" }, true},
		"on a full disk":          {func(string) string { return "" }, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				old := frozen(t, dir, "lock")
				testutil.Must(t, os.WriteFile(old.path, []byte(c.text(testutil.Tree(t, dir)["lock"])), 0o666))
				_, err := Acquire(t.Context(), dir, "lock", testutil.Unheard)
				wantInUse(t, err, "stop that job")
				testutil.Equal(t, strings.HasSuffix(err.Error(), way+old.path), c.remedy)
			})
		})
	}
}

// This needs the real clock, which is the one that the file gets its times from.
func TestALiveHolderOnAnotherMachineIsRefused(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for name, kind := range map[string]int{"shared locks": syscall.LOCK_EX, "locks that are not shared": syscall.LOCK_UN} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			live, err := Acquire(t.Context(), dir, "lock", testutil.Unheard)
			testutil.Must(t, err)
			defer live.Close()
			testutil.MoveLock(t, filepath.Join(dir, "lock"), time.Minute) // The test's machine may be busy.
			testutil.Must(t, syscall.Flock(int(live.file.Fd()), kind))

			_, err = Acquire(t.Context(), dir, "lock", testutil.Unheard)
			wantInUse(t, err, dir+" is in use by rundir.test (pid ", " on node9) since ")
			testutil.Equal(t, strings.HasSuffix(err.Error(), "stop that job, or use another folder"), true)
			testutil.Must(t, live.Err())
		})
	}
}

func TestAHolderThatIsLeavingIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		old, err := Acquire(t.Context(), dir, "lock", testutil.Unheard)
		testutil.Must(t, err)
		old.HoldFor("train.py", 7)
		testutil.WantError(t, CheckFree(t.Context(), dir, "lock", testutil.Unheard), "in use by train.py (pid 7 ")

		old.Leave()
		time.AfterFunc(time.Minute, func() { _ = old.Close() })
		var said []string
		lock, err := Acquire(t.Context(), dir, "lock", func(text string) { said = append(said, text) })
		testutil.Must(t, err)
		testutil.Equal(t, len(said), 1)
		testutil.Must(t, lock.Close())
	})
}
