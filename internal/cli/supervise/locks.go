package supervise

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/cairn/cairn/internal/format/rundir"
)

// claim makes sure that no other supervisor has this node, and that no job is live in the folder.
// It takes over the locks of a dead machine. Unless it fails, the caller is to close s.lock.
func (s *supervisor) claim(ctx context.Context) (err error) {
	s.lock, err = rundir.Acquire(ctx, s.dir, rundir.NodeLock(s.Place.Node), s.logWait)
	if err != nil {
		return err
	}
	foreign, err := rundir.AcquireAll(ctx, s.dir, s.foreignLocks(), s.logWait)
	if err := errors.Join(err, foreign.Close()); err != nil {
		return errors.Join(err, s.lock.Close())
	}
	return nil
}

// checkFree fails if claim would, but displaces nobody.
func (s *supervisor) checkFree(ctx context.Context) error {
	names := s.foreignLocks()
	if own := rundir.NodeLock(s.Place.Node); s.held(own) {
		names = append(names, own)
	}
	errs := make([]error, len(names))
	var trying sync.WaitGroup
	for i, name := range names {
		trying.Go(func() { errs[i] = rundir.CheckFree(ctx, s.dir, name, s.logWait) })
	}
	trying.Wait()
	return cmp.Or(errs...)
}

// foreignLocks returns the locks that show another job. A node that replaces a lost one
// finds the ranks of its own job still running, so among several nodes each rank's lock has to do.
func (s *supervisor) foreignLocks() []string {
	if !s.alone() {
		return nil
	}
	return slices.DeleteFunc(rundir.JobLocks(s.dir), func(name string) bool { return !s.held(name) })
}

func (s *supervisor) held(name string) bool {
	_, held, _ := rundir.Probe(s.dir, name)
	return held
}

func (s *supervisor) logWait(text string) { s.logf("%s", text) }
