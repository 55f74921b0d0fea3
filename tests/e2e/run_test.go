package e2e_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

var modes = []cairn.ResumeMode{cairn.FromCheckpoint, cairn.FromCursor}

func wantOutcome(t *testing.T, j job, attempt int, outcome rundir.Outcome, step int64) {
	t.Helper()
	end, err := rundir.Read[rundir.End](t.Context(), storage.FromAfero(j.disk, j.dir), rundir.EndName(attempt))
	testutil.Must(t, err)
	testutil.Equal(t, end.Outcome, outcome)
	testutil.Equal(t, end.Step, step)
}

func TestTrainingResumesFromTheLastCheckpoint(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 10, MaxSteps: 33})
	j.breakingAt(7).want(t, 1, 7, errBreak)
	j.breakingAt(20).want(t, 1, 20, errBreak) // The unfinished step is not saved.
	j.load.Workers, j.load.Prefetch = 0, 0
	testutil.Equal(t, j.want(t, 11, 33, nil).weights, j.reference(t, 33))
	testutil.Equal(t, j.wantNoStep(t).weights, j.reference(t, 33))
	wantOutcome(t, j, 2, rundir.Interrupted, 19)
	wantOutcome(t, j, 3, rundir.Finished, 33)

	j.opts.MaxSteps = 40
	testutil.Equal(t, j.want(t, 34, 40, nil).weights, j.reference(t, 40))
}

func TestTheCursorResumesAtTheUnfinishedStep(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{Resume: cairn.FromCursor, SaveEvery: 5, MaxSteps: 12})
	j.breakingAt(7).want(t, 1, 7, errBreak)
	j.breakingAt(7).want(t, 7, 7, errBreak)

	j.src, j.load.Batch = loader.From(numbers(50)).Shuffle(1).Repeat(1), 10
	var sizes []int
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error { sizes = append(sizes, len(b.Data)); return nil }
	j.want(t, 7, 9, nil)
	testutil.Equal(t, sizes, []int{10, 10, 6})
	j.wantNoStep(t)
}

func TestAPanicLeavesTheStepUnfinished(t *testing.T) {
	for _, mode := range modes {
		j := newJob(simdisk.New(), cairn.Options{Resume: mode, SaveEvery: 1, MaxSteps: 5})
		func() {
			defer func() { testutil.Equal(t, recover() != nil, true) }()
			j.at(3, func(*cairn.Run) error { panic("boom") }).launch(t.Context())
		}()
		j.want(t, 3, 5, nil)
	}
}

func TestTheEndOfTheDataIsSavedAndCanBeMoved(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{})
	j.src = loader.From(numbers(10)).Shuffle(1).Repeat(2)
	j.want(t, 1, 5, nil)
	j.wantNoStep(t)
	j.src = loader.From(numbers(10)).Shuffle(1).Repeat(3)
	testutil.Equal(t, j.want(t, 6, 8, nil).weights, j.reference(t, 8))
}

func TestStopHoldsUntilTheBudgetGrows(t *testing.T) {
	for _, mode := range modes {
		j := newJob(simdisk.New(), cairn.Options{Resume: mode, MaxSteps: 10})
		j.at(4, func(run *cairn.Run) error { run.Stop(); return nil }).want(t, 1, 4, nil)
		wantOutcome(t, j, 1, rundir.Stopped, 4)
		j.wantNoStep(t)
		j.wantNoStep(t)
		j.opts.MaxSteps = 11
		j.want(t, 5, 11, nil)
	}
}

func TestASkipWithinAStepSurvivesACrash(t *testing.T) {
	for _, mode := range modes {
		j := newJob(simdisk.New(), cairn.Options{Resume: mode, SaveEvery: 5})
		j.src = loader.From(numbers(100))
		var data *loader.Loader[[]int64]
		j.loaded = func(l *loader.Loader[[]int64]) { data = l }
		j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
			switch b.Step {
			case 5:
				return data.SkipBatches(3)
			case 6:
				testutil.Equal(t, b.Data, []int64{32, 33, 34, 35})
				return errBreak
			}
			return nil
		}
		j.want(t, 1, 6, errBreak)
		j.want(t, 6, 6, errBreak)
	}
}

func TestBadSamplesAreLogged(t *testing.T) {
	j, log := newJob(simdisk.New(), cairn.Options{}).logged()
	j.src = loader.Map(loader.From(numbers(8)), func(_ loader.Sample, id int64) (int64, error) { return 10 / (id - 5), nil })
	j.load.MaxBad = 1
	j.want(t, 1, 2, nil)
	testutil.WantText(t, log.String(), "left out a bad sample", "step=2", "sample 5")
}

func TestALoopThatIsLeftGivesTheCollectorBack(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(70))
	run, data, _, _ := start(t, newJob(simdisk.New(), cairn.Options{GC: gc.Options{Every: 4}}))
	for _, err := range cairn.Batches(t.Context(), run, data) {
		testutil.Must(t, err)
		break
	}
	testutil.Equal(t, debug.SetGCPercent(70), 70)
}

func TestWrongGCOptionsAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	_, err := newJob(simdisk.New(), cairn.Options{GC: gc.Options{Every: -1}}).open(t.Context())
	testutil.WantError(t, err, "GC.Every (-1)")
}

func TestGarbageIsCollectedAtTheSameStepsAfterAResume(t *testing.T) {
	var run *cairn.Run
	var collected []int64
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 5, MaxSteps: 9})
	j.opts.GC = gc.Options{Every: 4, Release: func() { collected = append(collected, run.Step()) }}
	j.setUp = func(r *cairn.Run) { run = r }
	defer debug.SetGCPercent(debug.SetGCPercent(70))

	j.breakingAt(7).want(t, 1, 7, errBreak)
	testutil.Equal(t, debug.SetGCPercent(70), 70)
	j.want(t, 6, 9, nil)
	testutil.Equal(t, collected, []int64{0, 4, 6, 5, 8, 9})
}

func TestALoaderThatIsResetWithinAStepEndsTheLaunch(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 1, MaxSteps: 5})
	var data *loader.Loader[[]int64]
	j.loaded = func(l *loader.Loader[[]int64]) { data = l }
	testutil.WantError(t, j.at(3, func(*cairn.Run) error { return data.Reset() }).launch(t.Context()).err, "reset or restored in step 3")
	testutil.Equal(t, j.want(t, 3, 5, nil).weights, j.reference(t, 5))
}

// start opens a run that tracks a count of samples, and starts it.
func start(t *testing.T, j job) (*cairn.Run, *loader.Loader[[]int64], *cairn.Loop[[]int64], *int) {
	run, err := j.open(t.Context())
	testutil.Must(t, err)
	data, err := loader.New(j.src, j.load)
	testutil.Must(t, err)
	t.Cleanup(func() { _, _ = run.Close(), data.Close() })
	seen := new(int)
	run.Track("seen", checkpoint.JSON(seen))
	loop, err := cairn.Start(t.Context(), run, data)
	testutil.Must(t, err)
	return run, data, loop, seen
}

func TestAStepMayTakeSeveralBatches(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 1})
	j.src = loader.From(numbers(18))
	run, data, loop, seen := start(t, j)
	testutil.WantError(t, loop.Done(t.Context()), "call Next first")
	for range 2 {
		b, err := loop.Next(t.Context())
		testutil.Must(t, err)
		testutil.Equal(t, b.Step, 1)
	}
	_, err := data.Next(t.Context()) // Also one taken behind the run's back.
	testutil.Must(t, err)
	*seen = 12
	testutil.Must(t, loop.Done(t.Context()))
	testutil.Must(t, run.Close())

	run, _, loop, seen = start(t, j)
	testutil.Equal(t, []int64{run.Step(), int64(*seen)}, []int64{1, 12})
	var got []int64
	b, err := loop.Next(t.Context())
	for ; err == nil; b, err = loop.Next(t.Context()) {
		got = append(got, b.Data...)
	}
	testutil.WantIs(t, err, io.EOF)
	testutil.Equal(t, got, []int64{12, 13, 14, 15, 16, 17})
	testutil.Must(t, loop.Done(t.Context()))
	_, err = loop.Next(t.Context())
	testutil.WantIs(t, err, io.EOF)
	wantOutcome(t, j, 2, rundir.Finished, 2)
}

func TestAFailedSaveIsTriedAgain(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 1})
	run, _, loop, _ := start(t, j)
	_, err := loop.Next(t.Context())
	testutil.Must(t, err)
	j.disk.SetFree(0)
	testutil.WantIs(t, loop.Done(t.Context()), storage.ErrFull)
	_, err = loop.Next(t.Context())
	testutil.WantIs(t, err, storage.ErrFull)

	j.disk.SetFree(-1)
	b, err := loop.Next(t.Context())
	testutil.Must(t, err)
	testutil.Equal(t, b.Step, 2)
	testutil.Must(t, run.Close())
	run, _, _, _ = start(t, j)
	testutil.Equal(t, run.Step(), 1)
}

func TestALoopThatWasLeftCannotGoOn(t *testing.T) {
	run, data, _, _ := start(t, newJob(simdisk.New(), cairn.Options{}))
	for _, err := range cairn.Batches(t.Context(), run, data) {
		testutil.Must(t, err)
		break
	}
	var errs []error
	for _, err := range cairn.Batches(t.Context(), run, data) {
		errs = append(errs, err)
	}
	testutil.Equal(t, len(errs), 1)
	testutil.WantError(t, errs[0], "step 1 was left unfinished")
}

func TestCancellingEndsTheLoopWithoutASave(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{MaxSteps: 5})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	res := j.at(3, func(*cairn.Run) error { cancel(); return nil }).launch(ctx)
	testutil.WantIs(t, res.err, context.Canceled)
	j.want(t, 1, 5, nil)
}

func TestMistakesAreReportedBeforeTheFirstStep(t *testing.T) {
	value := checkpoint.JSON(new(int))
	for want, change := range map[string]func(*job){
		"SaveEvery (-2)":       func(j *job) { j.opts.SaveEvery = -2 },
		"not a resume mode":    func(j *job) { j.opts.Resume = 7 },
		`"a" is tracked twice`: func(j *job) { j.setUp = func(r *cairn.Run) { r.Track("a", value) } },
		"reserved":             func(j *job) { j.setUp = func(r *cairn.Run) { r.Track("cairn.data", value) } },
		"field n of":           func(j *job) { j.setUp = func(r *cairn.Run) { r.Track("x", checkpoint.JSON(new(struct{ n int }))) } },
		"rank 1 of 2":          func(j *job) { j.load.Rank, j.load.World = 1, 2 },
		"no batch to give":     func(j *job) { j.src = loader.From(numbers(0)) },
		"cannot restore tracked state": func(j *job) {
			j.opts.Resume, j.setUp = cairn.FromCursor, func(r *cairn.Run) { r.Track("x", value) }
		},
	} {
		j := newJob(simdisk.New(), cairn.Options{MaxSteps: 1})
		change(&j)
		j.wantRefusal(t, want)
		newJob(j.disk, cairn.Options{MaxSteps: 1}).want(t, 1, 1, nil)
	}

	j := newJob(simdisk.New(), cairn.Options{MaxSteps: 5})
	res := j.at(2, func(r *cairn.Run) error { r.Track("x", value); return nil }).launch(t.Context())
	testutil.WantError(t, res.err, "too late")

	run, err := j.open(t.Context())
	testutil.Must(t, err)
	defer run.Close()
	data, err := loader.New(j.src, loader.Options{})
	testutil.Must(t, err)
	defer data.Close()
	_, err = cairn.Start(t.Context(), run, data)
	testutil.WantError(t, err, "nothing is tracked")
}

func TestAChangedJobIsRefusedAndNothingIsWritten(t *testing.T) {
	for i, mode := range modes {
		j := newJob(simdisk.New(), cairn.Options{Resume: mode, SaveEvery: 5, MaxSteps: 9})
		j.breakingAt(7).want(t, 1, 7, errBreak)
		before := j.disk.Files()

		seed, data, other := j, j, j
		seed.src = loader.From(numbers(50)).Shuffle(2).Repeat(loader.Forever)
		seed.wantRefusal(t, "seed=1", "seed=2")
		data.src = loader.From(numbers(51)).Shuffle(1).Repeat(loader.Forever)
		data.wantRefusal(t, "samples=50", "samples=51")
		other.opts.Resume = modes[1-i]
		other.wantRefusal(t, "FromCheckpoint", "FromCursor")
		testutil.Equal(t, j.disk.Files(), before)
	}
}

func TestOtherDataOfTheSamePathAndSizeIsRefused(t *testing.T) {
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	path := filepath.Join(t.TempDir(), "lines.txt")
	on := func(j job, text string) job {
		testutil.Must(t, os.WriteFile(path, []byte(text), 0o666))
		lines, err := dataset.Lines(t.Context(), path, dataset.LineOptions{})
		testutil.Must(t, err)
		t.Cleanup(func() { testutil.Must(t, lines.Close()) })
		j.src = loader.Map(loader.From(lines), func(_ loader.Sample, line string) (int64, error) { return strconv.ParseInt(line, 10, 64) })
		return j
	}
	j := newJob(simdisk.New(), cairn.Options{MaxSteps: 1})
	on(j, "1\n2\n3\n4\n5\n").want(t, 1, 1, nil)
	on(j, "1\n2\n3\n4\n6\n").wantRefusal(t, "the data or its pipeline has changed", "content=")
}

func TestOptionsStorageTakesAllButTheJournal(t *testing.T) {
	remote := simdisk.New()
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 5, MaxSteps: 9, Storage: storage.FromAfero(remote, "/bucket")})
	j.breakingAt(7).want(t, 1, 7, errBreak)
	for name := range j.disk.Files() {
		if !strings.Contains(name, "/journal/") && filepath.Base(name) != rundir.IdentityName {
			t.Errorf("%s is in the local folder", name)
		}
	}

	forgot, wrong := j, j
	forgot.opts.Storage = nil
	forgot.wantRefusal(t, "keeps its checkpoints in /bucket")
	wrong.opts.Storage = storage.FromAfero(remote, "/typo")
	wrong.wantRefusal(t, "/typo does not hold the checkpoints")

	testutil.Edit(t, remote, "/bucket/run.json", testutil.FlipBit)
	j.wantRefusal(t, "remove that file")
	testutil.Must(t, remote.Remove("/bucket/run.json"))
	j.breakingAt(6).want(t, 6, 6, errBreak)

	j.disk = simdisk.New() // another machine
	testutil.Equal(t, j.want(t, 6, 9, nil).weights, j.reference(t, 9))
}

func TestAFolderThatIsNotARunIsLeftAlone(t *testing.T) {
	j := newJob(nil, cairn.Options{MaxSteps: 1})
	j.dir = t.TempDir()
	for _, name := range []string{"slurm-1.out", "thesis.tex"} {
		testutil.Must(t, os.WriteFile(filepath.Join(j.dir, name), nil, 0o666))
	}
	j.wantRefusal(t, "not a cairn run", "thesis.tex")
	testutil.Equal(t, len(testutil.Tree(t, j.dir)), 2)
	testutil.Must(t, os.Remove(filepath.Join(j.dir, "thesis.tex")))
	j.want(t, 1, 1, nil)
}

func TestAReadOnlyDiskIsAnErrorBeforeTheFirstStep(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 1})
	j.breakingAt(3).want(t, 1, 3, errBreak)
	j.disk.Intercept(func(op simdisk.Op) error {
		if op.Mutates() {
			return syscall.EROFS
		}
		return nil
	})
	j.wantRefusal(t, simDir, "read-only")
}

func TestASecondLiveJobIsRefused(t *testing.T) {
	j := newJob(nil, cairn.Options{MaxSteps: 3})
	j.dir = filepath.Join(t.TempDir(), "run")
	j.at(2, func(*cairn.Run) error {
		j.wantRefusal(t, "in use by", "pid "+strconv.Itoa(os.Getpid()))
		return nil
	}).want(t, 1, 3, nil)
	j.wantNoStep(t)
}

func TestARunOnAnotherFileSystemLeavesTheDiskAlone(t *testing.T) {
	j := newJob(nil, cairn.Options{FS: afero.NewMemMapFs(), SaveEvery: 5, MaxSteps: 12})
	j.dir = t.TempDir()
	j.breakingAt(7).want(t, 1, 7, errBreak)
	testutil.Equal(t, j.want(t, 6, 12, nil).weights, j.reference(t, 12))
	testutil.Equal(t, len(testutil.Tree(t, j.dir)), 0)
}

func TestTheOperatingSystemsFileSystemIsLockedEvenIfItIsNamed(t *testing.T) {
	testutil.Slow(t)
	dir, opts := t.TempDir(), cairn.Options{FS: afero.NewOsFs()}
	run, err := cairn.Open(t.Context(), dir, opts)
	testutil.Must(t, err)
	defer run.Close()
	_, err = cairn.Open(t.Context(), dir, opts)
	if _, inUse := errors.AsType[*rundir.InUseError](err); !inUse {
		t.Fatalf("got %v, want an InUseError", err)
	}
}
