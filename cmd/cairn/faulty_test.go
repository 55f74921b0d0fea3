package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// A faultyJob is a trainer for the supervisor's scripts. Step N has the samples
// 4N-4 to 4N-1, and its state is the number of steps done.
type faultyJob struct {
	dir, store, fault, once, silence string
	at, fullAt, stallAfter           int64
	rank, batch                      int
	pause                            time.Duration
	allReduce, timed                 bool
	opts                             cairn.Options
}

func faultyMain() {
	var j faultyJob
	flags := flag.NewFlagSet("faulty", flag.ExitOnError)
	flags.StringVar(&j.dir, "dir", "", "the run")
	flags.StringVar(&j.dir, "out", "", "the run, as deploy/ names it")
	flags.StringVar(&j.store, "store", "", "a folder or URL for the checkpoints")
	flags.Int64Var(&j.opts.MaxSteps, "steps", 0, "the last step")
	flags.Int64Var(&j.opts.SaveEvery, "save-every", 0, "steps between checkpoints")
	flags.DurationVar(&j.pause, "pause", 5*time.Millisecond, "how long a step takes")
	flags.IntVar(&j.batch, "batch", 4, "the samples of a step")
	flags.StringVar(&j.fault, "fault", "", "what goes wrong")
	flags.Int64Var(&j.at, "at", 0, "the first step at which it does")
	flags.IntVar(&j.rank, "rank", 0, "the rank on which it does")
	flags.StringVar(&j.once, "once", "", "a file that the fault creates, and that keeps it from coming again")
	flags.Int64Var(&j.fullAt, "full-at", 0, "the step from which no file can be written for a second")
	flags.StringVar(&j.silence, "silence", "", "a file that, while it exists, keeps the store from answering")
	flags.StringVar(&j.opts.LocalTier, "tier", "", "the local tier")
	flags.Int64Var(&j.stallAfter, "stall-after", 0, "the last step whose files the store takes")
	flags.BoolVar(&j.allReduce, "all-reduce", false, "have the ranks wait for each other in each step, through MASTER_ADDR")
	flags.BoolVar(&j.timed, "timed", false, "print the time of a crash, and of the first step")
	_ = flags.Parse(os.Args[1:])

	if err := j.train(context.Background()); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// strikes reports whether a fault is to happen now.
func (j *faultyJob) strikes(fault string, run *cairn.Run, step int64) bool {
	if j.fault != fault || run.Rank() != j.rank || step < j.at {
		return false
	}
	if j.once == "" {
		return true
	}
	file, err := os.OpenFile(j.once, os.O_CREATE|os.O_EXCL, 0o666)
	return err == nil && file.Close() == nil
}

func hangForever() { time.Sleep(time.Hour) }

func (j *faultyJob) train(ctx context.Context) (err error) {
	if j.store != "" {
		if j.opts.Storage, err = storage.Open(ctx, j.store); err != nil {
			return err
		}
	}
	if j.silence != "" {
		j.opts.Storage = silenced{j.opts.Storage, func(string) bool { _, err := os.Stat(j.silence); return err == nil }}
	}
	if j.stallAfter > 0 {
		j.opts.Storage = silenced{j.opts.Storage, func(name string) bool {
			id, ok := catalog.ParseID(path.Base(path.Dir(name)))
			return ok && id.Step > j.stallAfter
		}}
	}
	run, err := cairn.Open(ctx, j.dir, j.opts)
	if err != nil {
		return err
	}
	defer run.Close()
	var done, untracked int64
	weights := []float64{0}
	if j.fault == "stale" || j.fault == "nan" {
		run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorOf(weights)})
	}
	run.Track("done", checkpoint.JSON(&done))
	if j.fault == "per-rank" {
		run.Track("own", checkpoint.PerRank(checkpoint.JSON(new(int))))
	}
	run.Track("saver", checkpoint.Funcs(func(io.Writer) error {
		if j.strikes("slow-save", run, done) {
			time.Sleep(2 * time.Second)
		}
		if j.strikes("hung-save", run, done) {
			hangForever()
		}
		return nil
	}, func(io.Reader) error { return nil }))

	samples := loader.Map(loader.FromSlice(make([]int, 1000)).Repeat(loader.Forever), func(s loader.Sample, n int) (int, error) {
		if j.strikes("unreadable", run, s.ID/int64(j.batch)+1) {
			return 0, errors.New("an unreadable sample")
		}
		if j.strikes("slow-data", run, 0) {
			time.Sleep(30 * time.Millisecond)
		}
		return n, nil
	})
	data, err := loader.New(samples, loader.Options{Batch: j.batch})
	if err != nil {
		return err
	}
	defer data.Close()
	if j.strikes("slow-start", run, 0) {
		time.Sleep(2 * time.Second)
	}
	var peers connections
	if j.allReduce {
		if peers, err = connect(ctx, run.Rank(), run.World()); err != nil {
			return err
		}
	}
	stepped := sync.OnceFunc(func() { j.stamp("stepped") })
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		if b.Step == j.fullAt {
			if err := failWrites(time.Second); err != nil {
				return err
			}
		}
		switch {
		case j.strikes("panic", run, b.Step):
			panic("a poisoned sample")
		case j.strikes("hang", run, b.Step):
			hangForever()
		case j.strikes("chatter", run, b.Step):
			fmt.Print(strings.Repeat("more than pipes hold\n", 1<<17))
		case j.strikes("untracked", run, b.Step):
			untracked++
			run.Log("loss", float64(untracked))
		case j.strikes("random", run, b.Step):
			run.Log("noise", rand.Float64())
		case j.fault == "stale":
			weights = []float64{weights[0] + 1}
		case j.strikes("nan", run, b.Step):
			weights[0] = math.NaN()
		case j.fault == "nan":
			weights[0]++
		case j.fault == "evaluate" && b.Step == j.at:
			run.Log("val/loss", 0.5)
		case j.strikes("kill", run, b.Step):
			j.stamp("crashed")
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		case j.strikes("freeze", run, b.Step):
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		}
		time.Sleep(j.pause)
		if err := peers.allReduce(); err != nil {
			return err
		}
		stepped()
		done++
	}
	fmt.Printf("rank %d of %d did %d steps\n", run.Rank(), run.World(), done)
	return nil
}

func (j *faultyJob) stamp(event string) {
	if j.timed {
		fmt.Println(event, time.Now().UnixNano())
	}
}

// connections tie rank 0 to each other rank, as a framework's would.
type connections struct {
	leads bool
	peers []net.Conn
}

func connect(ctx context.Context, rank, world int) (c connections, err error) {
	address := net.JoinHostPort(os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT"))
	if rank > 0 {
		for range 3000 {
			var conn net.Conn
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", address); err == nil {
				return connections{peers: []net.Conn{conn}}, nil
			}
			time.Sleep(10 * time.Millisecond)
		}
		return c, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return c, err
	}
	defer listener.Close()
	for c.leads = true; err == nil && len(c.peers) < world-1; {
		var conn net.Conn
		conn, err = listener.Accept()
		c.peers = append(c.peers, conn)
	}
	return c, err
}

// allReduce returns once all ranks have called it.
func (c connections) allReduce() error {
	turns := []func(net.Conn, []byte) (int, error){net.Conn.Write, net.Conn.Read}
	if c.leads {
		slices.Reverse(turns)
	}
	for _, turn := range turns {
		for _, peer := range c.peers {
			if _, err := turn(peer, []byte{0}); err != nil {
				return fmt.Errorf("all-reduce: %w", err)
			}
		}
	}
	return nil
}

// failWrites makes every write to a file fail for a while.
func failWrites(d time.Duration) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		return err
	}
	time.AfterFunc(d, func() { _ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit) })
	return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Max: limit.Max})
}

// A silenced store takes calls that write, but does not answer those for some names.
type silenced struct {
	storage.Backend
	ignores func(name string) bool
}

func (s silenced) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	s.await(ctx, name)
	return s.Backend.Create(ctx, name, write)
}

func (s silenced) await(ctx context.Context, name string) {
	if s.ignores(name) {
		<-ctx.Done()
	}
}

func (s silenced) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	s.await(ctx, name)
	return s.Backend.Put(ctx, name, write)
}
