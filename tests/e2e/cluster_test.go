package e2e_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
)

// slots is the global batch size, and the length of the sharded tensor.
const slots = 12

// A replica is one rank's part of a model of integers, which unlike floats add
// up to the same in any world.
type replica struct {
	total []uint64 // replicated
	shard []uint64
	first int
}

func newReplica(rank, world int) *replica {
	return &replica{make([]uint64, 1), make([]uint64, slots/world), rank * slots / world}
}

func (r *replica) tensors() checkpoint.Tensors {
	return checkpoint.Tensors{
		"total": checkpoint.TensorOf(r.total),
		"shard": checkpoint.TensorOf(r.shard, len(r.shard)).ShardOf([]int{slots}, []int{r.first}),
	}
}

func (r *replica) update(gradient uint64) {
	r.total[0] = r.total[0]*31 + gradient
	for i := range r.shard {
		r.shard[i] += r.total[0] * uint64(r.first+i+1)
	}
}

// clusterData is a stream, whose samples also depend on their positions.
func clusterData() loader.Source[uint64] {
	kept := loader.From(numbers(500)).Shuffle(1).Repeat(loader.Forever).Filter(func(id int64) bool { return id%7 != 0 })
	return loader.Map(kept.ShuffleWindow(5, 1), func(s loader.Sample, id int64) (uint64, error) { return uint64(id * (s.Position + 1)), nil })
}

func gradientOf(batch []uint64) (sum uint64) {
	for _, v := range batch {
		sum += v
	}
	return sum
}

// allReduce sends a step and a value to the barrier, and blocks until all ranks have.
func allReduce(conn net.Conn, step int64, value uint64) (sum uint64, err error) {
	if err = binary.Write(conn, binary.LittleEndian, [2]uint64{uint64(step), value}); err == nil {
		err = binary.Read(conn, binary.LittleEndian, &sum)
	}
	return sum, err
}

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
		if opts.Storage, err = s3.Open(ctx, args[1], s3.Options{}); err != nil {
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
	model := newReplica(run.Rank(), run.World())
	run.Track("model", model.tensors())
	data, err := loader.New(clusterData(), loader.Options{Batch: slots, Workers: 2, Prefetch: 2})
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
		gradient, err := allReduce(barrier, b.Step, gradientOf(b.Data))
		if err = errors.Join(err, run.Fence(ctx)); err != nil {
			return err
		}
		model.update(gradient)
	}
	return nil
}

// A barrier sums the ranks' values at each step. Like a real collective it has no
// timeout: if a rank leaves, the others stay blocked.
type barrier struct {
	listener net.Listener
	served   sync.WaitGroup
	conns    []net.Conn
	steps    []int64
	err      error
}

// startBarrier calls passing with the number of each round, before it ends.
func startBarrier(t *testing.T, world int, passing func(round int)) *barrier {
	dir, err := os.MkdirTemp("", "barrier") // The path of t.TempDir can be too long for a socket.
	testutil.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	testutil.Must(t, err)
	b := &barrier{listener: listener}
	b.served.Go(func() {
		for range world {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			b.conns = append(b.conns, conn)
		}
		for b.round(passing) {
			time.Sleep(2 * time.Millisecond)
		}
	})
	return b
}

func (b *barrier) round(passing func(round int)) bool {
	var step, sum uint64
	for i, conn := range b.conns {
		var message [2]uint64
		if binary.Read(conn, binary.LittleEndian, &message) != nil {
			return false
		}
		if i > 0 && message[0] != step {
			b.err = fmt.Errorf("ranks have met at the steps %d and %d", step, message[0])
		}
		step, sum = message[0], sum+message[1]
	}
	b.steps = append(b.steps, int64(step))
	passing(len(b.steps))
	for _, conn := range b.conns {
		_ = binary.Write(conn, binary.LittleEndian, sum)
	}
	return true
}

// stop returns the steps that have passed, once all ranks have exited.
func (b *barrier) stop(t *testing.T) []int64 {
	_ = b.listener.Close()
	b.served.Wait()
	for _, conn := range b.conns {
		_ = conn.Close()
	}
	testutil.Must(t, b.err)
	return b.steps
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

func (c *cluster) command(b *barrier, steps int64) *exec.Cmd {
	return testutil.Child(c.t, "rank", c.dir, c.url, b.listener.Addr().String(), fmt.Sprint(steps), fmt.Sprint(c.rng.IntN(3)))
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
	return b.stop(t), codes
}

// wantUnbroken compares the newest checkpoint with a run on one rank, without cairn.Run.
func (c *cluster) wantUnbroken(steps int64) {
	t := c.t
	want, got := newReplica(0, 1), newReplica(0, 1)
	data, err := loader.New(clusterData(), loader.Options{Batch: slots})
	testutil.Must(t, err)
	defer data.Close()
	for range steps {
		b, err := data.Next(t.Context())
		testutil.Must(t, err)
		want.update(gradientOf(b.Data))
	}

	b, err := storage.Dir(c.dir)
	if c.url != "" {
		b, err = s3.Open(t.Context(), c.url, s3.Options{})
	}
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), b, checkpoint.Options{})
	testutil.Must(t, err)
	info, err := store.Load(t.Context(), checkpoint.State{"model": got.tensors()})
	testutil.Must(t, err)
	testutil.Equal(t, info.Step, steps)
	testutil.Equal(t, slices.Concat(got.total, got.shard), slices.Concat(want.total, want.shard))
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
