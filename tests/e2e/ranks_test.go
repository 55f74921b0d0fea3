package e2e_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// A team is a job whose ranks are goroutines.
type team struct {
	t    *testing.T
	dir  string
	opts cairn.Options
	src  loader.Source[int64]
	load loader.Options
	// step runs within each step. An error leaves the loop.
	step func(run *cairn.Run, b loader.Batch[[]int64]) error
	log  *testutil.Buffer
	// setUp, if set, runs on each rank before it starts.
	setUp func(*cairn.Run)
}

func newTeam(t *testing.T, opts cairn.Options) team {
	log := new(testutil.Buffer)
	opts.Logger, opts.Signals, opts.RankTimeout = log.Warnings(), []os.Signal{}, time.Minute
	return team{t, filepath.Join(t.TempDir(), "run"), opts, loader.From(numbers(1 << 40)), loader.Options{Batch: 12}, nil, log, nil}
}

// A share is what one rank did in a launch.
type share struct {
	steps   []int64 // that it finished
	samples []int64
	err     error
}

func (m team) launch(world int) []share { return m.launchIn(m.t.Context(), world, func() {}) }

// launchUntilOneFails ends the other ranks then, as a launcher does.
func (m team) launchUntilOneFails(world int) []share {
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	return m.launchIn(ctx, world, cancel)
}

// wantToEnd is want without an error, in which no rank waits for one that has failed.
func (m team) wantToEnd(world int) {
	m.t.Helper()
	var err error
	for _, s := range m.launchUntilOneFails(world) {
		err = errors.Join(err, s.err)
	}
	testutil.Must(m.t, err)
}

func (m team) launchIn(ctx context.Context, world int, failed func()) []share {
	shares := make([]share, world)
	var wg sync.WaitGroup
	for rank := range shares {
		wg.Go(func() {
			if shares[rank].err = m.rank(ctx, rank, world, &shares[rank]); shares[rank].err != nil {
				failed()
			}
		})
	}
	wg.Wait()
	return shares
}

func (m team) rank(ctx context.Context, rank, world int, s *share) (err error) {
	m.opts.Rank, m.opts.World = rank, world
	run, err := cairn.Open(ctx, m.dir, m.opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	if m.opts.Resume == cairn.FromCheckpoint {
		run.Track("nothing", checkpoint.JSON(new(int)))
	}
	if m.setUp != nil {
		m.setUp(run)
	}
	data, err := loader.New(m.src, m.load)
	if err != nil {
		return err
	}
	defer data.Close()
	for b, err := range cairn.Batches(ctx, run, data) {
		if err == nil && m.step != nil {
			err = m.step(run, b)
		}
		if err != nil {
			return err
		}
		s.steps, s.samples = append(s.steps, b.Step), append(s.samples, b.Data...)
	}
	return nil
}

// want launches the team, checks how all ranks ended, and returns their samples.
func (m team) want(world int, wantErr error) (samples []int64, shares []share) {
	m.t.Helper()
	shares = m.launch(world)
	for _, s := range shares {
		testutil.WantIs(m.t, s.err, wantErr)
		samples = append(samples, s.samples...)
	}
	return samples, shares
}

// breakingAt has each rank leave its loop in a step of its own.
func (m team) breakingAt(steps ...int64) team {
	m.step = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if b.Step == steps[run.Rank()] {
			return errBreak
		}
		return nil
	}
	return m
}

func savedSteps(t *testing.T, b storage.Backend) (steps []int64) {
	t.Helper()
	listing, err := catalog.Scan(t.Context(), b)
	testutil.Must(t, err)
	for _, id := range listing.Lineage {
		steps = append(steps, id.Step)
	}
	return steps
}

func (m team) saved() []int64 {
	b, err := storage.Dir(m.dir)
	testutil.Must(m.t, err)
	return savedSteps(m.t, b)
}

// A collective returns the highest value of all ranks, once all have given one.
type collective struct {
	world   int
	mu      sync.Mutex
	values  []int
	results chan int
}

func (c *collective) max(_ context.Context, value int) (int, error) {
	c.mu.Lock()
	if len(c.values) == 0 {
		c.results = make(chan int, c.world)
	}
	results := c.results
	if c.values = append(c.values, value); len(c.values) == c.world {
		for range c.world {
			results <- slices.Max(c.values)
		}
		c.values = nil
	}
	c.mu.Unlock()
	return <-results, nil
}

// inLockstep has the ranks meet in each step, and then do something.
func (m team) inLockstep(world int, do func(*cairn.Run, int64)) team {
	all := &collective{world: world}
	m.step = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		_, err := all.max(m.t.Context(), 0)
		do(run, b.Step)
		time.Sleep(time.Millisecond)
		return err
	}
	return m
}

func TestStopEndsAllRanksAtOneStep(t *testing.T) {
	t.Parallel()
	for name, stoppers := range map[string][]int{"all": {0, 1, 2}, "one": {2}, "one, with Agree": {2}} {
		m := newTeam(t, cairn.Options{}).inLockstep(3, func(run *cairn.Run, step int64) {
			if step == 5 && slices.Contains(stoppers, run.Rank()) {
				run.Stop()
			}
		})
		if name == "one, with Agree" {
			m.opts.Agree = (&collective{world: 3}).max
		}
		_, shares := m.want(3, nil)
		last := int64(len(shares[0].steps))
		testutil.Equal(t, [][]int64{shares[1].steps, shares[2].steps}, [][]int64{shares[0].steps, shares[0].steps})
		testutil.Equal(t, last == 5 || last == 6 && name == "one", true)
		testutil.Equal(t, m.saved(), []int64{last})

		m.opts.Agree = nil
		samples, _ := m.want(2, nil)
		testutil.Equal(t, samples, nil)
	}
}

func TestOneRanksRequestOrTimerSavesOnAll(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, interval := range []time.Duration{0, time.Millisecond} {
		m := newTeam(t, cairn.Options{SaveInterval: interval, SaveMode: cairn.Async})
		m = m.inLockstep(2, func(run *cairn.Run, step int64) {
			if step == 3 && run.Rank() == 1 && interval == 0 {
				run.Save()
			}
			if step%20 == 0 && run.Rank() == 0 && len(m.saved()) > 0 {
				run.Stop()
			}
		})
		m.want(2, nil)
		testutil.Equal(t, len(m.saved()) >= 2, true)
	}
}

func TestATimerPutsOffNeitherStopNorSave(t *testing.T) {
	t.Parallel()
	m := newTeam(t, cairn.Options{SaveInterval: time.Nanosecond, Keep: 1, KeepBest: 1, BestBy: "val"})
	_, shares := m.inLockstep(2, func(run *cairn.Run, step int64) {
		switch step {
		case 20:
			run.Log("val", 1)
			run.Save()
		case 30:
			run.Stop()
		}
	}).want(2, nil)
	testutil.Equal(t, len(shares[1].steps), 30)
	testutil.Equal(t, m.saved(), []int64{20, 30})
}

func TestALateFailureEndsAllRanksAtOneStep(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	disk := simdisk.New()
	disk.Intercept(func(op simdisk.Op) error {
		if op.Name == "write" && strings.Contains(op.Path, "nothing.r0") {
			return syscall.ENOSPC
		}
		return nil
	})
	for range 5 {
		m := newTeam(t, cairn.Options{SaveMode: cairn.Async, Storage: storage.FromAfero(disk, "/"+rand.Text())})
		_, shares := m.inLockstep(3, func(run *cairn.Run, step int64) {
			if step == 2 {
				run.Save()
			}
		}).want(3, storage.ErrFull)
		testutil.Equal(t, [][]int64{shares[1].steps, shares[2].steps}, [][]int64{shares[0].steps, shares[0].steps})
	}
}

func upTo(n int64) (all []int64) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

func TestRanksThatEndEarlyGiveTheirStateToLaterCheckpoints(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, mode := range modes {
		// Three lanes of the eight hold nearly all samples, and those of rank 3 none.
		keep := func(id int64) bool { return id%8 == 0 || id%8 == 4 || id%8 == 1 || id%8 == 2 && id < 40 }
		m := newTeam(t, cairn.Options{Resume: mode, SaveEvery: 4, MaxSteps: 9, Keep: checkpoint.KeepAll, SaveMode: cairn.Async})
		m.src, m.load.UnevenEnds = loader.From(numbers(400)).Filter(keep), mode == cairn.FromCheckpoint
		first, shares := m.want(4, nil)
		testutil.Equal(t, []int{len(shares[0].steps), len(shares[2].steps), len(shares[3].steps)}, []int{9, 2, 0})
		testutil.Equal(t, slices.DeleteFunc(m.saved(), func(step int64) bool { return step == 0 }), []int64{4, 8, 9})

		m.opts.MaxSteps = 0
		rest, shares := m.want(2, nil)
		all := slices.Sorted(slices.Values(append(first, rest...)))
		testutil.Equal(t, all, slices.DeleteFunc(upTo(400), func(id int64) bool { return !keep(id) }))
		testutil.Equal(t, slices.Max(m.saved()), slices.Max(shares[0].steps))
		again, _ := m.want(3, nil)
		testutil.Equal(t, again, nil)
	}
}

func TestRanksGoOnFromTheirOwnCursors(t *testing.T) {
	t.Parallel()
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(125)).Shuffle(1)
	first, _ := m.breakingAt(8, 1, 4).want(3, errBreak)
	m.opts.SaveEvery = 3
	rest, _ := m.want(3, nil)
	testutil.Equal(t, slices.Sorted(slices.Values(append(first, rest...))), upTo(125))
	testutil.Equal(t, m.saved(), []int64{0, 9, 11})
	testutil.Equal(t, m.log.String(), "")
}

func TestFinishedSamplesAreNotRepeatedInAnotherWorld(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, c := range []struct {
		breaks       []int64
		world, batch int
	}{
		{[]int64{4, 4, 4}, 2, 12},
		{[]int64{4, 4, 4}, 1, 12},
		{[]int64{4, 4, 4}, 3, 6},
		{[]int64{4, 5, 4}, 2, 12},
		{[]int64{4, 5, 4}, 3, 6},
		{[]int64{1, 8, 1}, 1, 5},
	} {
		m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
		m.src = loader.From(numbers(100))
		first, _ := m.breakingAt(c.breaks...).want(3, errBreak)
		m.load.Batch = c.batch
		rest, _ := m.want(c.world, nil)
		testutil.Equal(t, slices.Sorted(slices.Values(append(first, rest...))), upTo(100))
		testutil.Equal(t, m.log.String(), "")
	}
}

func TestASignalToOneRankPreemptsThoseThatHaveEndedToo(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.FromSeq(firstShareOnly, loader.StreamOptions{Sharing: loader.ByLane})
	m.opts.Signals = []os.Signal{syscall.SIGUSR2}
	m.step = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
		if b.Step == 50 {
			return raise(syscall.SIGUSR2)
		}
		return nil
	}
	m.want(2, cairn.ErrPreempted)
	testutil.Equal(t, m.saved(), []int64{0, 50})
}

// firstShareOnly never ends on share 0, and is empty on the others.
func firstShareOnly(_ context.Context, sh loader.Share) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for i := int64(0); sh.Index == 0; i++ {
			if !yield(i, nil) {
				return
			}
		}
	}
}

func TestARankThatWaitsForTheEndOfAnotherHasADeadline(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src, m.opts.RankTimeout = loader.From(numbers(24)), 2*time.Second
	shares := m.breakingAt(0, 2).launch(2)
	testutil.WantError(t, shares[0].err, "waiting for rank 1 of 2 to finish")
}

func TestOneRanksMistakeIsAnErrorOnAll(t *testing.T) {
	t.Parallel()
	m := newTeam(t, cairn.Options{MaxSteps: 1})
	m.load.Rank, m.load.World = 0, 2
	for _, s := range m.launch(2) {
		testutil.WantError(t, s.err, "rank 1: ", "its options say rank 0 of 2")
	}

	errs := make(chan error)
	for rank, world := range []int{2, 3} {
		go func() { errs <- m.rank(t.Context(), rank, world, new(share)) }()
	}
	for range 2 {
		testutil.WantError(t, <-errs, fmt.Sprint("rank 1 was started with a world size of ", 3))
	}
}

func TestARankThatIsAddedHasLostNoJournal(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(100))
	first, _ := m.breakingAt(4).want(1, errBreak)
	rest, _ := m.want(2, nil)
	testutil.Equal(t, slices.Sorted(slices.Values(append(first, rest...))), upTo(100))
	testutil.Equal(t, m.log.String(), "")
}

func TestStepsDoNotExtendTheWaitForASaveInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newTeam(t, cairn.Options{FS: simdisk.New(), SaveMode: cairn.Async, SaveEvery: 1000})
		m.opts.Storage = flaky{storage.FromAfero(simdisk.New(), "/bucket"), func(_ context.Context, name string) error {
			if strings.Contains(name, "1000.a1/own.r1") {
				time.Sleep(5 * time.Minute)
			}
			return nil
		}}
		m.setUp = func(run *cairn.Run) { run.Track("own", checkpoint.PerRank(checkpoint.JSON(new(int)))) }
		m.opts.MaxSteps = 1999
		m.step = func(*cairn.Run, loader.Batch[[]int64]) error { time.Sleep(time.Second); return nil }
		s := m.launchUntilOneFails(2)[0]
		testutil.WantError(t, s.err, "timed out after 1m0s waiting for rank 1 of 2 to save")
		testutil.Equal(t, len(s.steps) < 1100, true)
	})
}
