package supervise

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/cairn/cairn/internal/format/rundir"
)

// claim makes sure that no other supervisor has this node, and that no job is live in the folder.
func (s *supervisor) claim(ctx context.Context) (*rundir.Lock, error) {
	lock, err := rundir.Acquire(ctx, s.dir, rundir.NodeLock(s.Place.Node))
	if err != nil {
		return nil, err
	}
	if err := s.checkFree(ctx, s.foreignLocks()); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// foreignLocks returns the locks that show another job. A node that replaces a lost one
// finds the ranks of its own job still running, so among several nodes each rank's lock has to do.
func (s *supervisor) foreignLocks() []string {
	if !s.alone() {
		return nil
	}
	return rundir.JobLocks(s.dir)
}

// checkFree fails, and names a holder, if any of the locks stays taken. The locks of
// a dead machine each take a while to be taken over, so all are tried at once.
func (s *supervisor) checkFree(ctx context.Context, names []string) error {
	errs := make([]error, len(names))
	var trying sync.WaitGroup
	for i, name := range names {
		if s.held(name) {
			trying.Go(func() {
				lock, err := rundir.Acquire(ctx, s.dir, name)
				if err == nil {
					err = lock.Close()
				}
				errs[i] = err
			})
		}
	}
	trying.Wait()
	return cmp.Or(errs...)
}

func (s *supervisor) held(name string) bool {
	_, held, _ := rundir.Probe(s.dir, name)
	return held
}
