package repair

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func TestOpenRefusesWhileAnyLockIsHeld(t *testing.T) {
	for _, name := range []string{rundir.SupervisorLock, rundir.JobLock(0), rundir.JobLock(3)} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name != rundir.JobLock(3) {
				t.Skip("each refusal waits a second for the lock")
			}
			j := newJob(t)
			j.trainTo(1)
			lock, err := rundir.Acquire(t.Context(), j.dir, name, testutil.Unheard)
			testutil.Must(t, err)
			_, err = Open(t.Context(), j.dir, testutil.Unheard)
			testutil.WantIs(t, err, ErrLive)

			testutil.Must(t, lock.Close())
			j.repair(func(*Run) {}) // The refusal has kept no lock.
		})
	}
}

func TestOpenRefusesAJobOnAnotherMachine(t *testing.T) {
	j := newJob(t)
	j.trainTo(1)
	// From another machine, a live job shows recent progress, no end and no journal.
	testutil.Must(t, os.RemoveAll(rundir.JournalsDir(j.dir)))
	testutil.Must(t, os.Remove(filepath.Join(j.dir, rundir.EndName(1))))
	_, err := Open(t.Context(), j.dir, testutil.Unheard)
	testutil.WantIs(t, err, ErrLive)

	store, err := storage.Dir(j.dir)
	testutil.Must(t, err)
	old := rundir.Progress{Time: time.Now().Add(-remoteJobTimeout)}
	testutil.Must(t, rundir.Write(t.Context(), store, rundir.ProgressName(1), old))
	j.repair(func(*Run) {})
}

func TestOpenRefusesAPreemptedJobThatIsStillPromoting(t *testing.T) {
	j := newJob(t)
	j.trainTo(1)
	testutil.Must(t, os.RemoveAll(rundir.JournalsDir(j.dir)))
	store, err := storage.Dir(j.dir)
	testutil.Must(t, err)
	progress := rundir.Progress{Time: time.Now(), Local: make([]rundir.LocalCheckpoint, 1)}
	testutil.Must(t, rundir.Write(t.Context(), store, rundir.ProgressName(1), progress))
	_, err = Open(t.Context(), j.dir, testutil.Unheard)
	testutil.WantIs(t, err, ErrLive)
}

func TestOpenRefusesAFolderThatIsNoRun(t *testing.T) {
	dir := t.TempDir()
	_, err := Open(t.Context(), dir, testutil.Unheard)
	testutil.WantError(t, err, "is not a cairn run")
	testutil.Equal(t, len(testutil.Tree(t, dir)), 0)
}
