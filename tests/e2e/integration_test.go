//go:build integration

package e2e_test

import (
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/s3test"
)

func TestIntegrationRanksSurviveOnS3(t *testing.T) {
	newCluster(t, s3test.Start(t)+"/runs/a").survive(3)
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
	// mpirun listens on every interface, so it gets a network that has only loopback.
	isolate := []string{"--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	mpirun := []string{"mpirun", "--allow-run-as-root", "-n", strconv.Itoa(world), "--host", "localhost:4", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"}
	cmd := exec.CommandContext(t.Context(), "unshare", slices.Concat(isolate, mpirun, rank.Args)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = rank.Env, t.Output(), t.Output()
	testutil.Must(t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
	case <-due:
		testutil.Must(t, cmd.Process.Signal(syscall.SIGUSR1))
		err = <-exited
	}
	return b.stop(t), err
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
