package supervise

import (
	"context"
	"errors"
	"slices"

	"github.com/cairn/cairn/internal/format/rundir"
)

// claim makes sure that neither a supervisor nor a job is live in the folder.
func (s *supervisor) claim(ctx context.Context) (*rundir.Lock, error) {
	lock, err := rundir.Acquire(ctx, s.dir, rundir.SupervisorLock)
	if err != nil {
		return nil, err
	}
	if err := s.checkFree(ctx, rundir.JobLocks(s.dir)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// checkFree fails, and names the holder, if any of the locks stays taken.
func (s *supervisor) checkFree(ctx context.Context, names []string) error {
	for _, name := range names {
		if !s.held(name) {
			continue
		}
		lock, err := rundir.Acquire(ctx, s.dir, name)
		if err == nil {
			err = lock.Close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// jobLive reports whether any process has the run open.
func (s *supervisor) jobLive() bool { return slices.ContainsFunc(rundir.JobLocks(s.dir), s.held) }

func (s *supervisor) held(name string) bool {
	_, held, _ := rundir.Probe(s.dir, name)
	return held
}

// withoutJournal reports whether a rank has the run open but not its journal. A
// journal that fails closes its database, and so lets go of pebble's lock.
func (s *supervisor) withoutJournal(rank int) bool {
	_, open, _ := rundir.Probe(rundir.JournalDir(s.dir, rank), "LOCK")
	return !open && s.held(rundir.JobLock(rank))
}
