package rundir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func TestProbeSeesALockAndLeavesItAlone(t *testing.T) {
	dir := t.TempDir()
	_, _, err := Probe(dir, "lock")
	testutil.WantIs(t, err, fs.ErrNotExist)

	before := time.Now().Truncate(time.Millisecond)
	lock, err := Acquire(t.Context(), dir, "lock", testutil.Unheard)
	testutil.Must(t, err)
	testutil.Must(t, os.Chmod(filepath.Join(dir, "lock"), 0o444))
	for range 2 { // Closing the file would drop a lock that belonged to the process.
		holder, held, err := Probe(dir, "lock")
		testutil.Must(t, err)
		testutil.Equal(t, held, true)
		testutil.Equal(t, holder.PID, os.Getpid())
		testutil.Equal(t, holder.Since.Before(before), false)
	}

	testutil.Must(t, lock.Close())
	holder, held, err := Probe(dir, "lock")
	testutil.Must(t, err)
	testutil.Equal(t, held, false)
	testutil.Equal(t, holder.PID, os.Getpid())
}

func TestATakenLockNamesItsHolder(t *testing.T) {
	if testing.Short() {
		t.Skip("waits a second for the lock")
	}
	dir := t.TempDir()
	lock, err := Acquire(t.Context(), dir, JobLock(0), testutil.Unheard)
	testutil.Must(t, err)
	defer lock.Close()
	_, err = Acquire(t.Context(), dir, JobLock(0), testutil.Unheard)
	inUse, ok := errors.AsType[*InUseError](err)
	if !ok {
		t.Fatalf("got %v, want an InUseError", err)
	}
	testutil.Equal(t, inUse.Holder.PID, os.Getpid())
}

func TestTheStoredLineOfAHolder(t *testing.T) {
	const line = "my train (pid 7 on node 3, since 2026-01-02T15:04:05.678Z)\n"
	dir := t.TempDir()
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "lock"), []byte(line), 0o666))
	holder, _, err := Probe(dir, "lock")
	testutil.Must(t, err)
	testutil.Equal(t, holder.String(), "my train (pid 7 on node 3)")
	testutil.Equal(t, string(holder.Encode()), line)
}
