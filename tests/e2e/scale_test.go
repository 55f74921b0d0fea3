package e2e_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/meter"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

var worldSizes = flag.String("worlds", fmt.Sprint("16,", 160/simdisk.Stride), "the world sizes that TestCostIsLinearInTheRanks compares")

// A scaledJob is a job whose share for each rank is the same at any world size.
type scaledJob struct {
	name   string
	resume cairn.ResumeMode
	// shrinks has the job resume on three quarters of its ranks.
	shrinks bool
	// perRank adds an item of which each rank has its own.
	perRank bool
	// streams has the job read a stream with three lanes for each rank, and have no shards to hide its cost.
	streams bool
}

// shardsPerRank is the number of sharded tensors, of which each rank has 64 bytes.
const shardsPerRank = 100

// A scaledRun is a scaledJob at one world size, on a store in memory.
type scaledRun struct {
	scaledJob
	t     *testing.T
	world int
	disk  *simdisk.Disk
	store storage.Backend
	meter meter.Meter

	mu      sync.Mutex
	arrived int
	release chan struct{}
	since   time.Time
	costs   map[string]meter.Cost    // by phase
	times   map[string]time.Duration // by phase
	writers map[string]map[int]bool  // the ranks of this attempt, by key
	// contended holds the keys that several ranks of one attempt have written.
	contended []string
}

// endPhase waits for all ranks, and notes the cost since the last phase.
func (r *scaledRun) endPhase(ctx context.Context, phase string, world int) {
	r.mu.Lock()
	release := r.release
	if r.arrived++; r.arrived == world {
		r.costs[phase], r.times[phase] = r.meter.Take(), time.Since(r.since)
		r.arrived, r.release, r.since = 0, make(chan struct{}), time.Now()
		close(release)
	}
	r.mu.Unlock()
	select {
	case <-release:
	case <-ctx.Done():
	}
}

// A rankStore notes which keys a rank writes, and meters all but the heartbeats, whose
// cost depends on the time that passes.
type rankStore struct {
	storage.Backend // metered
	run             *scaledRun
	rank            int
}

func (s rankStore) backendOf(name string) storage.Backend {
	if strings.Contains(name, "/heartbeat/") {
		return s.run.store
	}
	return s.Backend
}

func (s rankStore) Open(ctx context.Context, name string) (storage.File, error) {
	return s.backendOf(name).Open(ctx, name)
}

func (s rankStore) note(name string) {
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	if s.run.writers[name] == nil {
		s.run.writers[name] = make(map[int]bool)
	}
	s.run.writers[name][s.rank] = true
}

func (s rankStore) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	s.note(name)
	return s.backendOf(name).Put(ctx, name, write)
}

func (s rankStore) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	s.note(name)
	return s.Backend.Create(ctx, name, write)
}

// track returns the function that makes a step, which fails unless the state is that of the step before.
func (r *scaledRun) track(run *cairn.Run) func(step int64) error {
	if r.resume == cairn.FromCursor {
		out := run.Output("rows.txt")
		return func(step int64) error {
			_, err := fmt.Fprintln(out, step)
			return err
		}
	}
	rows, shards := 8*r.world, shardsPerRank
	if r.streams {
		shards = 0
	}
	from, to := rows*run.Rank()/run.World(), rows*(run.Rank()+1)/run.World()
	tensors, total := checkpoint.Tensors{}, make([]int64, 8)
	values := make([]int64, shards*(to-from))
	for i := range shards {
		shard := values[i*(to-from):][:to-from]
		tensors[fmt.Sprintf("layers.%d.weight", i)] = checkpoint.TensorOf(shard, to-from, 1).ShardOf([]int{rows, 1}, []int{from, 0})
	}
	tensors["total"] = checkpoint.TensorOf(total)
	run.Track("model", tensors)
	var own int64
	if r.perRank {
		run.Track("own", checkpoint.PerRank(checkpoint.JSON(&own)))
	}
	return func(step int64) error {
		for i := range values {
			place := int64(i/(to-from)*rows + from + i%(to-from))
			if values[i] != (step-1)*place || total[0] != step-1 || r.perRank && own != (step-1)*int64(run.Rank()) {
				return fmt.Errorf("rank %d has another state than that of step %d", run.Rank(), step-1)
			}
			values[i] += place
		}
		total[0], own = step, step*int64(run.Rank())
		return nil
	}
}

// attempt runs all ranks. Each calls inStep in each of its steps, and leaves its loop if that returns false.
func (r *scaledRun) attempt(world int, inStep func(ctx context.Context, run *cairn.Run, nth int) bool) {
	r.meter.Take()
	r.since, r.writers = time.Now(), make(map[string]map[int]bool)
	all, ctx := errgroup.WithContext(r.t.Context())
	for rank := range world {
		all.Go(func() error {
			opts := cairn.Options{
				Rank: rank, World: world, Resume: r.resume, MaxSteps: 9, SaveEvery: 100, Keep: 1, Signals: []os.Signal{}, Logger: testutil.Quiet,
				FS: r.disk, Storage: rankStore{r.meter.Wrap(r.store), r, rank},
			}
			return r.rank(ctx, opts, inStep)
		})
	}
	testutil.Must(r.t, all.Wait())
	for key, ranks := range r.writers {
		if len(ranks) > 1 {
			r.contended = append(r.contended, key)
		}
	}
}

func (r *scaledRun) rank(ctx context.Context, opts cairn.Options, inStep func(context.Context, *cairn.Run, int) bool) error {
	run, err := cairn.Open(ctx, simDir, opts)
	if err != nil {
		return err
	}
	defer run.Close()
	train := r.track(run)
	source, how := loader.From(numbers(1<<40)), loader.Options{Batch: 3 * r.world}
	if r.streams {
		source, how.Lanes = loader.FromSeq(countByLane, loader.StreamOptions{Fingerprint: "numbers", Sharing: loader.ByLane, Endless: true}), 3*r.world
	}
	data, err := loader.New(source, how)
	if err != nil {
		return err
	}
	defer data.Close()
	nth := 0
	for b, err := range cairn.Batches(ctx, run, data) {
		if err == nil {
			err = cmp.Or(train(b.Step), r.checkSamples(run, b))
		}
		if err != nil {
			return err
		}
		if nth++; !inStep(ctx, run, nth) {
			break
		}
	}
	return run.Close()
}

// countByLane yields each position as its sample.
func countByLane(_ context.Context, share loader.Share) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for n := int64(share.Index); yield(n, nil); {
			n += int64(share.Count)
		}
	}
}

// checkSamples fails unless a stream's batch is the rank's share of its step.
func (r *scaledRun) checkSamples(run *cairn.Run, b loader.Batch[[]int64]) error {
	for i, sample := range b.Data {
		want := (b.Step-1)*int64(3*r.world) + int64(run.Rank()+i*run.World())
		if r.streams && sample != want {
			return fmt.Errorf("rank %d has sample %d in step %d, not %d", run.Rank(), sample, b.Step, want)
		}
	}
	return nil
}

// straggle holds up the last rank for long enough that the others log whom they wait for.
func straggle(run *cairn.Run) {
	if run.Rank() == run.World()-1 {
		time.Sleep(10 * time.Second)
	}
}

var phases = []string{"start", "save", "late save", "resume", "late end"}

// measure has all ranks ask for three saves, crash at two different steps, resume and finish.
func (j scaledJob) measure(t *testing.T, world int) *scaledRun {
	r := &scaledRun{
		scaledJob: j, t: t, world: world, disk: simdisk.New(), store: storage.FromAfero(simdisk.New(), "/store"),
		release: make(chan struct{}), costs: make(map[string]meter.Cost), times: make(map[string]time.Duration),
	}
	r.meter.Latency = 20 * time.Millisecond
	r.attempt(world, func(ctx context.Context, run *cairn.Run, nth int) bool {
		if nth <= 4 {
			r.endPhase(ctx, []string{"start", "first save", "save", "late save"}[nth-1], world)
		}
		if nth <= 3 {
			run.Save()
		}
		if nth == 3 {
			straggle(run)
		}
		return nth < 5+run.Rank()%2
	})
	if j.shrinks {
		world = world * 3 / 4
	}
	r.attempt(world, func(ctx context.Context, run *cairn.Run, nth int) bool {
		if nth == 1 {
			r.endPhase(ctx, "resume", world)
			straggle(run)
		}
		return true
	})
	r.endPhase(t.Context(), "late end", 1)
	return r
}

// TestCostIsLinearInTheRanks also fails if two ranks write the same key. Its times are simulated.
func TestCostIsLinearInTheRanks(t *testing.T) {
	testutil.Slow(t)
	for _, j := range []scaledJob{
		{name: "same world size", perRank: true},
		{name: "resharded", shrinks: true},
		{name: "stream", streams: true, shrinks: true},
		{name: "cursors", resume: cairn.FromCursor},
		{name: "cursors on fewer ranks", resume: cairn.FromCursor, shrinks: true},
	} {
		t.Run(j.name, func(t *testing.T) {
			var first *scaledRun
			for size := range strings.SplitSeq(*worldSizes, ",") {
				world, err := strconv.Atoi(size)
				testutil.Must(t, err)
				var r *scaledRun
				synctest.Test(t, func(t *testing.T) { r = j.measure(t, world) })
				if first == nil {
					first = r
				}
				if len(r.contended) > 0 {
					t.Errorf("several of %d ranks have written each of %q", world, r.contended)
				}
				for _, phase := range phases {
					t.Logf("%4d ranks, %-9s %+v in %v", world, phase, r.costs[phase], r.times[phase].Round(100*time.Millisecond))
					cost := r.costs[phase]
					if phase == "resume" && j.resume == cairn.FromCursor && j.shrinks {
						cost.Read -= int64(world*3/4) * int64(world*len("12345,")) // Each rank hears where each former rank stood.
					}
					wantLinear(t, phase, first.costs[phase], cost, float64(world)/float64(first.world))
				}
			}
		})
	}
}

// wantLinear allows for somewhat more than the growth of the job, since its numbers and its waits get longer too.
func wantLinear(t *testing.T, phase string, small, large meter.Cost, growth float64) {
	t.Helper()
	for what, counts := range map[string][2]int64{
		"requests":       {small.Requests, large.Requests},
		"bytes read":     {small.Read, large.Read},
		"bytes written":  {small.Written, large.Written},
		"entries listed": {small.Listed, large.Listed},
	} {
		if ratio := float64(counts[1]) / float64(counts[0]); ratio > 1.3*growth {
			t.Errorf("%s: %.1f times the %s on %g times the ranks", phase, ratio, what, growth)
		}
	}
}

// Each rank reaches the folder by a path of its own, as if from another host.
func TestOnlyRankZeroWritesTheIdentityOfASharedFolder(t *testing.T) {
	store, err := storage.Dir(t.TempDir())
	testutil.Must(t, err)
	m, links := newTeam(t, cairn.Options{Storage: store, MaxSteps: 1}), t.TempDir()
	testutil.Must(t, os.Mkdir(m.dir, 0o777))
	var all errgroup.Group
	for rank := range 3 {
		own := m
		own.dir = filepath.Join(links, fmt.Sprint(rank))
		testutil.Must(t, os.Symlink(m.dir, own.dir))
		all.Go(func() error { return own.rank(t.Context(), rank, 3, new(share)) })
	}
	testutil.Must(t, all.Wait())
	folder, err := storage.Dir(m.dir)
	testutil.Must(t, err)
	identity, err := rundir.Read[rundir.Identity](t.Context(), folder, rundir.IdentityName)
	testutil.Must(t, err)
	testutil.Equal(t, identity.Folder.Path, filepath.Join(links, "0"))
}

func TestRanksThatHearOnlyOfTheirLanesGoOnAsOneRankDoes(t *testing.T) {
	mixed := func(weight float64) loader.Source[int64] {
		stream := loader.FromSeq(countByLane, loader.StreamOptions{Fingerprint: "numbers", Sharing: loader.ByLane, Endless: true})
		negative := loader.Map(stream, func(_ loader.Sample, n int64) (int64, error) { return -n - 1, nil })
		mix := loader.Mix(1, loader.Part[int64]{Name: "a", Weight: 1, Source: stream}, loader.Part[int64]{Name: "b", Weight: weight, Source: negative})
		return loader.Map(mix, func(_ loader.Sample, n int64) (int64, error) {
			if n%11 == 0 {
				return 0, loader.ErrBadSample
			}
			return n, nil
		})
	}
	train := func(worlds ...int) (samples []int64, leftOut int64) {
		m := newTeam(t, cairn.Options{})
		m.src, m.load.MaxBad = mixed(1), 100
		for i, world := range worlds {
			if i == 2 {
				m.src = mixed(3)
				testutil.Must(t, m.accept(false))
			}
			m.opts.MaxSteps += 3
			got, _ := m.want(world, nil)
			samples = append(samples, slices.Sorted(slices.Values(got))...)
		}
		dir, err := storage.Dir(m.dir)
		testutil.Must(t, err)
		store, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
		testutil.Must(t, err)
		var last iterstate.State
		_, err = store.Load(t.Context(), checkpoint.State{rundir.DataItem: checkpoint.Iterator(&last)}, checkpoint.Partial())
		testutil.Must(t, err)
		return samples, last.LeftOut
	}
	want, wantLeftOut := train(1, 1, 1, 1, 1)
	got, leftOut := train(2, 4, 2, 6, 3)
	testutil.Equal(t, got, want)
	testutil.Equal(t, leftOut, wantLeftOut)
	testutil.Equal(t, leftOut, int64(15*12-len(want)))
}
