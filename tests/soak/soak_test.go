package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/lockstep"
	"github.com/cairn/cairn/storage"
)

var (
	kills = flag.Int("kills", 30, "how many kills must hit a live process")
	seed  = flag.Uint64("seed", 1, "chooses the settings and the planned kills, but cannot repeat their exact instants")
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"train": train})
}

func TestSoak(t *testing.T) {
	testutil.Slow(t)
	count := &tally{counts: make(map[string]int)}
	var runs atomic.Uint64
	var jobs sync.WaitGroup
	// A job spends most of its time waiting for the disk and for its other ranks.
	for range 3 * runtime.GOMAXPROCS(0) {
		jobs.Go(func() {
			for count.total() < *kills && !t.Failed() {
				number := runs.Add(1)
				t.Run(fmt.Sprint("run ", number), func(t *testing.T) { soak(t, rand.New(rand.NewPCG(*seed, number)), count) })
			}
		})
	}
	jobs.Wait()
	fmt.Printf("seed %d: %s", *seed, count)
}

// soak kills the attempts of one run until one of them gets to its end.
func soak(t *testing.T, rng *rand.Rand, count *tally) {
	dir, err := os.MkdirTemp("", "soak")
	testutil.Must(t, err)
	var history string
	defer func() {
		if t.Failed() {
			t.Logf("the run is kept in %s, after these attempts:\n%s", dir, history)
			return
		}
		count.addRun()
		testutil.Must(t, os.RemoveAll(dir))
	}()

	s := settings{Dir: dir, Stream: rng.IntN(2) == 0, Keep: pick(rng, 1, 1, 2)}
	worlds := pick(rng, []int{1}, []int{1, 2, 3, 4}, []int{1, 2, 3, 4})
	if rng.IntN(3) == 0 {
		s.Tier = t.TempDir()
	}
	// safe is the newest step that is known to be saved, and durable the newest that is known to be promoted.
	var safe, durable int64
	for done := false; !done && !t.Failed(); {
		if s.Tier == "" || s.World == 0 {
			s.World = pick(rng, worlds...)
		} else if rng.IntN(3) == 0 { // A machine is lost.
			testutil.Must(t, os.RemoveAll(s.tierOf(rng.IntN(s.World))))
			s.World, safe = pick(rng, worlds...), durable
		}
		s.SaveMode = pick(rng, cairn.Sync, cairn.Async, cairn.Overlapped)
		s.Compress, s.Workers, s.Prefetch = rng.IntN(4) == 0, rng.IntN(3), rng.IntN(4)
		a := &attempt{settings: s}
		if count.total() < *kills {
			a.plan = randomPlan(rng, s.World)
		}
		a.run(t)
		history += fmt.Sprintf("%d ranks, %s: %+v, %s\n", a.World, saveModes[a.SaveMode], a.plan, a.where())
		safe, done = a.check(t, safe), a.succeeded()
		for _, e := range a.events {
			if e.Kind == promoted {
				durable = e.Step
			}
		}
		if a.killed(a.Victim) {
			count.addKill(a)
		}
	}
	if !t.Failed() {
		checkLastCheckpoint(t, s)
	}
}

// check compares the weights that the ranks have restored or ended with to those of an unbroken
// run. It takes and returns the newest step that is known to be saved, which no resume may lose.
func (a *attempt) check(t *testing.T, safe int64) (newSafe int64) {
	newSafe = safe
	for _, e := range a.events {
		switch {
		case e.Kind == restored && e.Step < safe:
			t.Fatalf("rank %d has resumed at step %d, but step %d was saved", e.Rank, e.Step, safe)
		case e.Kind == finished && e.Step != lastStep:
			t.Fatalf("rank %d has finished at step %d", e.Rank, e.Step)
		case e.Kind == restored, e.Kind == finished:
			testutil.Equal(t, e.Weights, lockstep.Unbroken(t, a.source(), e.Step, e.Rank, a.World))
			newSafe = max(newSafe, e.Step)
		case e.Kind == saved:
			newSafe = max(newSafe, e.Step)
		}
	}
	for rank, cmd := range a.ranks {
		if !a.killed(rank) && !cmd.ProcessState.Success() {
			t.Fatalf("rank %d has failed: %v", rank, cmd.ProcessState)
		}
	}
	return newSafe
}

func checkLastCheckpoint(t *testing.T, s settings) {
	folder, err := storage.Dir(s.Dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), folder, checkpoint.Options{})
	testutil.Must(t, err)
	got, base := lockstep.NewReplica(0, 1), make([]uint64, 1)
	info, err := store.Load(t.Context(), checkpoint.State{"model": got.Tensors(), "base": frozen(base)})
	testutil.Must(t, err)
	testutil.Equal(t, info.Step, lastStep)
	testutil.Equal(t, base[0], baseWeight)
	testutil.Equal(t, got, lockstep.Unbroken(t, s.source(), lastStep, 0, 1))
}
