//go:build integration

package e2e_test

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/emulator"
	_ "github.com/cairn/cairn/storage/azure"
	_ "github.com/cairn/cairn/storage/gcs"
)

func TestIntegrationRanksSurviveOnEachStore(t *testing.T) {
	emulator.Each(t, func(t *testing.T, s emulator.Store) { newCluster(t, s.URL+"/runs/a").survive(3) })
}

// mpirun launches the job under Open MPI. If rounds is
// positive, mpirun gets SIGUSR1 after that many, and passes it on.
func (c *cluster) mpirun(world int, steps int64, rounds int) (passed []int64, err error) {
	t := c.t
	due := make(chan struct{}, 1)
	b := startBarrier(t, world, func(round int) {
		if round == rounds {
			due <- struct{}{}
		}
	})
	rank := c.command(b, steps)
	cmd := testutil.MPI(t, rank.Env, append([]string{"mpirun", "-n", strconv.Itoa(world)}, rank.Args...)...)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	testutil.Must(t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
	case <-due:
		testutil.Must(t, cmd.Process.Signal(syscall.SIGUSR1))
		err = <-exited
	}
	return b.Stop(t), err
}

func TestIntegrationRanksUnderMPI(t *testing.T) {
	c := newCluster(t, "")
	passed, err := c.mpirun(4, 0, 20)
	testutil.WantError(t, err, "exit status 75")
	preemptedAt := passed[len(passed)-1]
	c.wantUnbroken(preemptedAt)

	passed, err = c.mpirun(3, preemptedAt+15, 0)
	testutil.Must(t, err)
	testutil.Equal(t, passed[0], preemptedAt+1)
	c.wantUnbroken(preemptedAt + 15)
}
