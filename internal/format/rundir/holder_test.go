package rundir

import (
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
	lock, err := Acquire(t.Context(), dir, "lock")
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
