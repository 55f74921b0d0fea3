package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"work": work, "freeze": freeze, "dawdle": dawdle, "rank": rankMain})
}

// simDir is where runs on a simulated disk are.
const simDir = "/runs/a"

// numbers is a data set whose samples are their ids.
type numbers int64

func (n numbers) Len() int64 { return int64(n) }

func (numbers) Get(_ context.Context, i int64) (int64, error) { return i, nil }

// A model depends on every sample that it has seen, and on their order.
type model struct {
	a, b []uint64
	pcg  *rand.PCG
}

func newModel() *model { return &model{make([]uint64, 1), make([]uint64, 1), rand.NewPCG(1, 2)} }

func (m *model) track(run *cairn.Run) {
	for name, item := range m.state() {
		run.Track(name, item)
	}
}

func (m *model) state() checkpoint.State {
	return checkpoint.State{
		"a": checkpoint.Tensors{"a": checkpoint.TensorOf(m.a)}, "b": checkpoint.Tensors{"b": checkpoint.TensorOf(m.b)},
		"rng": checkpoint.Binary(m.pcg),
	}
}

func (m *model) train(batch []int64, between func()) {
	for _, id := range batch {
		m.a[0] = m.a[0]*31 + uint64(id) + m.pcg.Uint64()
	}
	between()
	m.b[0] += m.a[0]
}

func (m *model) weights() [2]uint64 { return [2]uint64{m.a[0], m.b[0]} }

// errBreak, from a job's hook, leaves the loop in the middle of the step.
var errBreak = errors.New("break")

// A job is a trainer's program.
type job struct {
	disk  *simdisk.Disk // nil for the real one
	dir   string
	opts  cairn.Options
	src   loader.Source[int64]
	load  loader.Options
	setUp func(*cairn.Run)
	// untracked leaves the model out of the checkpoints, and perRank has each rank save its own.
	untracked, perRank bool
	// loaded, if set, is given the loader.
	loaded func(*loader.Loader[[]int64])
	// hook runs in the middle of each step.
	hook func(run *cairn.Run, b loader.Batch[[]int64]) error
}

func newJob(disk *simdisk.Disk, opts cairn.Options) job {
	// Unless a test says otherwise, a fault of the store that lasts ends the launch soon.
	opts.Logger, opts.StoreTimeout = testutil.Quiet, cmp.Or(opts.StoreTimeout, time.Nanosecond)
	return job{
		disk: disk, dir: simDir, opts: opts,
		src:  loader.From(numbers(50)).Shuffle(1).Repeat(loader.Forever),
		load: loader.Options{Batch: 4, Workers: 2, Prefetch: 3},
	}
}

// at returns the job with a hook for one step.
func (j job) at(step int64, do func(*cairn.Run) error) job {
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if b.Step != step {
			return nil
		}
		return do(run)
	}
	return j
}

func (j job) breakingAt(step int64) job {
	return j.at(step, func(*cairn.Run) error { return errBreak })
}

// logged returns the job with its warnings going to the buffer.
func (j job) logged() (job, *testutil.Buffer) {
	log := new(testutil.Buffer)
	j.opts.Logger = log.Warnings()
	return j, log
}

func (j job) open(ctx context.Context) (*cairn.Run, error) {
	if j.disk == nil {
		return cairn.Open(ctx, j.dir, j.opts)
	}
	j.opts.FS = j.disk
	return cairn.Open(ctx, j.dir, j.opts)
}

type result struct {
	steps   []int64 // that this launch began
	weights [2]uint64
	err     error
}

// launch runs the program once.
func (j job) launch(ctx context.Context) (res result) {
	run, err := j.open(ctx)
	if err != nil {
		return result{err: err}
	}
	m := newModel()
	defer func() { res.weights, res.err = m.weights(), errors.Join(res.err, run.Close()) }()
	switch {
	case j.opts.Resume == cairn.FromCursor, j.untracked:
	case j.perRank:
		for name, item := range m.state() {
			run.Track(name, checkpoint.PerRank(item))
		}
	default:
		m.track(run)
	}
	if j.setUp != nil {
		j.setUp(run)
	}
	data, err := loader.New(j.src, j.load)
	if err != nil {
		return result{err: err}
	}
	defer data.Close()
	if j.loaded != nil {
		j.loaded(data)
	}

	for b, err := range cairn.Batches(ctx, run, data) {
		if err == nil {
			err = run.Fence(ctx)
		}
		if err == nil {
			res.steps = append(res.steps, b.Step)
			m.train(b.Data, func() {
				if j.hook != nil {
					err = j.hook(run, b)
				}
			})
		}
		if err != nil {
			res.err = err
			break
		}
	}
	return res
}

// want launches the job and checks which steps it began and how it ended.
func (j job) want(t *testing.T, first, last int64, wantErr error) result {
	t.Helper()
	res := j.launch(t.Context())
	testutil.WantIs(t, res.err, wantErr)
	var steps []int64
	for step := first; step <= last; step++ {
		steps = append(steps, step)
	}
	testutil.Equal(t, res.steps, steps)
	return res
}

func (j job) wantNoStep(t *testing.T) result {
	t.Helper()
	return j.want(t, 1, 0, nil)
}

func (j job) wantRefusal(t *testing.T, phrases ...string) {
	t.Helper()
	res := j.launch(t.Context())
	testutil.WantError(t, res.err, phrases...)
	testutil.Equal(t, res.steps, nil)
}

// reference returns the weights after some steps of the job, without cairn.Run.
func (j job) reference(t *testing.T, steps int64) [2]uint64 {
	t.Helper()
	data, err := loader.New(j.src, loader.Options{Batch: j.load.Batch})
	testutil.Must(t, err)
	defer data.Close()
	m := newModel()
	for range steps {
		b, err := data.Next(t.Context())
		testutil.Must(t, err)
		m.train(b.Data, func() {})
	}
	return m.weights()
}
