package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/lockstep"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/s3"
)

// rankMain is a rank in a process of its own, placed by its environment. Its
// arguments are the folder, a store's URL or nothing, the barrier's address,
// MaxSteps and the save mode.
func rankMain(args []string) error {
	err := trainRank(context.Background(), args)
	if errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	}
	return err
}

func trainRank(ctx context.Context, args []string) (err error) {
	steps, _ := strconv.ParseInt(args[3], 10, 64)
	mode, _ := strconv.Atoi(args[4])
	var warnings testutil.Buffer
	opts := cairn.Options{MaxSteps: steps, SaveEvery: 7, SaveMode: cairn.SaveMode(mode), Keep: 2, RankTimeout: 2 * time.Minute, Logger: warnings.Warnings()}
	if args[1] != "" {
		if opts.Storage, err = storage.Open(ctx, args[1]); err != nil {
			return err
		}
	}
	run, err := cairn.Open(ctx, args[0], opts)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, run.Close()); warnings.String() != "" {
			err = errors.New(warnings.String())
		}
	}()
	model := lockstep.NewReplica(run.Rank(), run.World())
	run.Track("model", model.Tensors())
	data, err := loader.New(lockstep.Stream(), loader.Options{Batch: lockstep.Batch, Workers: 2, Prefetch: 2})
	if err != nil {
		return err
	}
	defer data.Close()
	barrier, err := net.Dial("unix", args[2])
	if err != nil {
		return err
	}
	defer barrier.Close()

	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		gradient, err := lockstep.AllReduce(barrier, b)
		if err = errors.Join(err, run.Fence(ctx)); err != nil {
			return err
		}
		model.Update(gradient)
	}
	return nil
}

// startBarrier makes each step last a moment, and calls passing with the number of each round before it ends.
func startBarrier(t *testing.T, world int, passing func(round int)) *lockstep.Barrier {
	return lockstep.StartBarrier(t, world, func(round int) {
		passing(round)
		time.Sleep(2 * time.Millisecond)
	})
}

// A cluster launches the ranks of one job, again and again.
type cluster struct {
	t        *testing.T
	dir, url string
	rng      *rand.Rand
}

func newCluster(t *testing.T, url string) *cluster {
	return &cluster{t, filepath.Join(t.TempDir(), "run"), url, rand.New(rand.NewPCG(4, 4))}
}

func (c *cluster) command(b *lockstep.Barrier, steps int64) *exec.Cmd {
	return testutil.Child(c.t, "rank", c.dir, c.url, b.Address(), fmt.Sprint(steps), fmt.Sprint(c.rng.IntN(3)))
}

// launch runs the job. A moment after some rounds, or after its start if rounds is
// 0, one rank gets the signal. If that is SIGKILL, the others get it a little
// later, as from a launcher. It returns the steps that passed and the exit codes.
func (c *cluster) launch(world int, steps int64, rounds int, sig syscall.Signal) (passed []int64, codes []int) {
	t := c.t
	due := make(chan struct{}, 1)
	b := startBarrier(t, world, func(round int) {
		if round == rounds {
			due <- struct{}{}
		}
	})
	template, stderr := c.command(b, steps), new(testutil.Buffer)
	var cmds []*exec.Cmd
	for rank := range world {
		cmd := testutil.Child(t, "rank", template.Args[1:]...)
		cmd.Env, cmd.Stderr = append(cmd.Env, fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", world)), stderr
		testutil.Must(t, cmd.Start())
		cmds = append(cmds, cmd)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		for _, cmd := range cmds {
			_ = cmd.Wait()
		}
	}()
	wait := func(c <-chan struct{}) {
		select {
		case <-c:
		case <-exited:
		case <-time.After(3 * time.Minute):
			t.Fatalf("the ranks are stuck:\n%s", stderr)
		}
	}

	if sig != 0 {
		delay := 150 * time.Millisecond
		if rounds > 0 {
			wait(due)
			delay /= 10
		}
		time.Sleep(time.Duration(c.rng.Int64N(int64(delay))))
		testutil.Must(t, cmds[c.rng.IntN(world)].Process.Signal(sig))
	}
	if sig == syscall.SIGKILL {
		time.Sleep(time.Duration(c.rng.IntN(50)) * time.Millisecond)
		for _, cmd := range cmds {
			_ = cmd.Process.Kill()
		}
	}
	wait(nil)
	testutil.Equal(t, stderr.String(), "")
	for _, cmd := range cmds {
		codes = append(codes, cmd.ProcessState.ExitCode())
	}
	return b.Stop(t), codes
}

// wantUnbroken compares the newest checkpoint with a run on one rank, without cairn.Run.
func (c *cluster) wantUnbroken(steps int64) {
	t := c.t
	got := lockstep.NewReplica(0, 1)
	b, err := storage.Open(t.Context(), cmp.Or(c.url, c.dir))
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), b, checkpoint.Options{})
	testutil.Must(t, err)
	info, err := store.Load(t.Context(), checkpoint.State{"model": got.Tensors()})
	testutil.Must(t, err)
	testutil.Equal(t, info.Step, steps)
	testutil.Equal(t, got, lockstep.Unbroken(t, lockstep.Stream(), steps, 0, 1))
}

// survive kills and preempts single ranks, in worlds of 4, then 2, then 3.
func (c *cluster) survive(killsPerWorld int) {
	t := c.t
	var preemptedAt int64
	for _, world := range []int{4, 2, 3} {
		for kill := range killsPerWorld {
			rounds := 1 + c.rng.IntN(20)
			if kill%3 == 2 {
				rounds = 0 // during the join or the recovery
			}
			passed, _ := c.launch(world, 0, rounds, syscall.SIGKILL)
			if kill == 0 {
				testutil.Equal(t, passed[0], preemptedAt+1)
			}
		}
		passed, codes := c.launch(world, 0, 1+c.rng.IntN(10), syscall.SIGTERM)
		testutil.Equal(t, codes, slices.Repeat([]int{cairn.ExitPreempted}, world))
		preemptedAt = passed[len(passed)-1]
		c.wantUnbroken(preemptedAt)
	}
	_, codes := c.launch(4, preemptedAt+10, 0, 0)
	testutil.Equal(t, codes, make([]int, 4))
	c.wantUnbroken(preemptedAt + 10)
}

func TestRanksInABarrierSurviveKillsAndPreemption(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	newCluster(t, "").survive(6)
}
