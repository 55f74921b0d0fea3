package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// A flaky store asks fault before each call.
type flaky struct {
	storage.Backend
	fault func(ctx context.Context, name string) error
}

func (f flaky) do(ctx context.Context, name string, call func() error) error {
	if err := f.fault(ctx, name); err != nil {
		return err
	}
	return call()
}

func (f flaky) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return f.do(ctx, name, func() error { return f.Backend.Put(ctx, name, write) })
}

func (f flaky) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return f.do(ctx, name, func() error { return f.Backend.Create(ctx, name, write) })
}

func (f flaky) Open(ctx context.Context, name string) (file storage.File, err error) {
	err = f.do(ctx, name, func() error { file, err = f.Backend.Open(ctx, name); return err })
	return file, err
}

func (f flaky) List(ctx context.Context, dir string) (entries []storage.Entry, err error) {
	err = f.do(ctx, dir, func() error { entries, err = f.Backend.List(ctx, dir); return err })
	return entries, err
}

func (f flaky) Delete(ctx context.Context, name string) error {
	return f.do(ctx, name, func() error { return f.Backend.Delete(ctx, name) })
}

var errRefused = errors.New("connection refused")

// An outageJob makes steps of a second, in no real time, and has a store that fails between two times.
type outageJob struct {
	job
	store storage.Backend // without the faults
	log   *testutil.Buffer
	start time.Time
}

func duringOutage(t *testing.T, opts cairn.Options, from, to time.Duration, fault func(context.Context) error, test func(*testing.T, outageJob)) {
	synctest.Test(t, func(t *testing.T) {
		o := outageJob{job: newJob(simdisk.New(), opts), log: new(testutil.Buffer), start: time.Now()}
		o.store = storage.FromAfero(o.disk, "/bucket")
		o.opts.Signals, o.opts.StoreTimeout, o.opts.Logger = []os.Signal{}, opts.StoreTimeout, slog.New(slog.NewTextHandler(o.log, nil))
		o.opts.Storage = flaky{o.store, func(ctx context.Context, _ string) error {
			if now := time.Since(o.start); from <= now && now < to {
				return fault(ctx)
			}
			return nil
		}}
		o.hook = func(*cairn.Run, loader.Batch[[]int64]) error { time.Sleep(time.Second); return nil }
		test(t, o)
	})
}

func refusing(context.Context) error { return errRefused }

func TestAJobTrainsOnWhileItsStoreIsDown(t *testing.T) {
	for _, opts := range []cairn.Options{{SaveEvery: 10}, {SaveEvery: 10, SaveMode: cairn.Async}, {SaveInterval: 10 * time.Second}} {
		opts.MaxSteps, opts.Keep = 90, checkpoint.KeepAll
		duringOutage(t, opts, 15*time.Second, time.Minute, refusing, func(t *testing.T, o outageJob) {
			pace, local := o.hook, storage.FromAfero(o.disk, o.dir)
			o.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
				record, err := rundir.Read[rundir.Outage](t.Context(), local, rundir.OutageName)
				switch b.Step {
				case 50:
					testutil.Equal(t, record.Saved, 10)
					testutil.WantText(t, record.Error, errRefused.Error())
				case 80:
					testutil.Equal(t, record, nil)
				}
				return errors.Join(err, pace(run, b))
			}
			testutil.Equal(t, o.want(t, 1, 90, nil).weights, o.reference(t, 90))
			testutil.Equal(t, time.Since(o.start), 90*time.Second)
			saved := savedSteps(t, o.store)
			if saved[0] != 10 || saved[1] < 59 || saved[1] > 66 {
				t.Errorf("mode %d: saved %v", opts.SaveMode, saved)
			}
			testutil.WantText(t, o.log.String(), "cannot save", "steps_at_risk=4", "connection refused", "the store works again")
		})
	}
}

func TestRanksTrainOnWhileTheirStoreIsDown(t *testing.T) {
	for _, opts := range []cairn.Options{{SaveEvery: 10}, {SaveEvery: 1}, {SaveEvery: 10, SaveMode: cairn.Async}, {SaveInterval: 30 * time.Second}} {
		opts.MaxSteps, opts.Keep = 200, checkpoint.KeepAll
		// The outage begins between two saves.
		duringOutage(t, opts, 15500*time.Millisecond, 135*time.Second, refusing, func(t *testing.T, o outageJob) {
			// As in data-parallel training, only rank 0 has files to write.
			for _, res := range o.onRanks(t.Context(), 3, func(_ int, j *job) {
				j.untracked, j.setUp = true, func(run *cairn.Run) { run.Track("x", checkpoint.JSON(new(int))) }
			}) {
				testutil.Must(t, res.err)
				testutil.Equal(t, len(res.steps), 200)
			}
			if took := time.Since(o.start); took > 235*time.Second {
				t.Errorf("%+v: the ranks took %v", opts, took)
			}
			saved := savedSteps(t, o.store)
			testutil.Equal(t, slices.ContainsFunc(saved, func(step int64) bool { return step > 100 && step < 150 }), true)
		})
	}
}

func TestRanksOutlastAnOutageThatBeginsAtAnyCall(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	outlast(t, cairn.Options{SaveEvery: 3, MaxSteps: 7})
	outlast(t, cairn.Options{MaxSteps: 7, SaveMode: cairn.Async}) // with a vote
}

func outlast(t *testing.T, opts cairn.Options) {
	for first := int64(1); ; first += simdisk.Stride {
		calls, began := new(atomic.Int64), new(atomic.Pointer[time.Time])
		duringOutage(t, opts, time.Second, time.Hour, func(context.Context) error {
			if calls.Add(1) == first {
				began.Store(new(time.Now()))
			}
			if at := began.Load(); at != nil && time.Since(*at) < 45*time.Second {
				return errRefused
			}
			return nil
		}, func(t *testing.T, o outageJob) {
			for rank, res := range o.onRanks(t.Context(), 2, func(int, *job) {}) {
				if res.err != nil {
					t.Errorf("from call %d on: rank %d: %v", first, rank, res.err)
				}
			}
			testutil.Equal(t, slices.Max(savedSteps(t, o.store)), 7)
		})
		if began.Load() == nil {
			return
		}
	}
}

func TestSavesInTheBackgroundAreNotRetriedAtEveryStep(t *testing.T) {
	duringOutage(t, cairn.Options{SaveInterval: time.Minute, SaveMode: cairn.Async, MaxSteps: 900}, 0, 0, nil, func(t *testing.T, o outageJob) {
		tries := 0
		o.opts.Healthy = func() error { tries++; return nil }
		o.opts.Storage = flaky{o.store, func(_ context.Context, name string) error {
			if strings.Contains(name, ".safetensors") && time.Since(o.start) < 10*time.Minute {
				return errRefused
			}
			return nil
		}}
		o.want(t, 1, 900, nil)
		if tries > 50 {
			t.Errorf("the state was copied %d times", tries)
		}
	})
}

func TestTheLastSaveWaitsForTheStore(t *testing.T) {
	duringOutage(t, cairn.Options{MaxSteps: 8}, 6*time.Second, time.Minute, refusing, func(t *testing.T, o outageJob) {
		o.want(t, 1, 8, nil)
		testutil.Equal(t, savedSteps(t, o.store), []int64{4, 8})
		testutil.Equal(t, time.Since(o.start) < 70*time.Second, true)
	})
}

func TestAnOutageEndsTheJobAtItsLimit(t *testing.T) {
	silent := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for want, fault := range map[string]func(context.Context) error{"connection refused": refusing, "no answer": silent} {
		duringOutage(t, cairn.Options{SaveEvery: 10}, 15*time.Second, 24*time.Hour, fault, func(t *testing.T, o outageJob) {
			err := o.launch(t.Context()).err
			testutil.WantIs(t, err, storage.ErrUnavailable)
			testutil.WantError(t, err, "Options.StoreTimeout", want)
			testutil.Equal(t, time.Since(o.start).Truncate(2*time.Minute), 30*time.Minute)
			testutil.WantText(t, o.log.String(), "level=WARN", want)
		})
	}
}

func TestAFaultThatCannotPassEndsTheJobAtOnce(t *testing.T) {
	denied := func(context.Context) error { return fmt.Errorf("access denied: %w", fs.ErrPermission) }
	duringOutage(t, cairn.Options{SaveEvery: 10}, 15*time.Second, time.Hour, denied, func(t *testing.T, o outageJob) {
		o.want(t, 1, 20, fs.ErrPermission)
	})
}

// A careless store replaces a file that it is asked to create.
type careless struct{ storage.Backend }

func (c careless) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return c.Put(ctx, name, write)
}

func TestAStoreThatCannotCommitSafelyIsRefusedBeforeTheFirstStep(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 5000})
	store := storage.FromAfero(j.disk, "/bucket")
	j.opts.Storage = careless{store}
	j.wantRefusal(t, "lets a file be created twice", "If-None-Match")

	j.opts.Storage = flaky{store, func(_ context.Context, name string) error {
		if strings.HasSuffix(name, "manifest.json") {
			return errRefused
		}
		return nil
	}}
	j.wantRefusal(t, "cannot commit", errRefused.Error())

	j.opts.Storage, j.opts.MaxSteps = store, 1
	j.want(t, 1, 1, nil)
	attempts, err := catalog.Attempts(t.Context(), store)
	testutil.Must(t, err)
	testutil.Equal(t, attempts, []int{1})
}

func TestAWaitForARankSaysSo(t *testing.T) {
	duringOutage(t, cairn.Options{SaveEvery: 10, MaxSteps: 20}, 0, 0, nil, func(t *testing.T, o outageJob) {
		results := o.onRanks(t.Context(), 2, func(rank int, j *job) {
			if pace := j.hook; rank == 1 {
				j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
					if b.Step == 15 {
						return errBreak
					}
					return pace(run, b)
				}
			}
		})
		testutil.WantError(t, results[0].err, "timed out after 10m0s waiting for rank 1 of 2")
		testutil.WantText(t, o.log.String(), `msg="waiting for rank 1 of 2 to save" rank=0 waited=5s`, "rank 1 of 2 sends no heartbeat")
		progress, err := rundir.Read[rundir.Progress](t.Context(), o.store, rundir.ProgressName(1))
		testutil.Must(t, err)
		testutil.Equal(t, progress.Silent, []int{1})
	})
}

func TestASaveWaitsForASlowRankAsLongAsThatMakesSteps(t *testing.T) {
	opts := cairn.Options{Resume: cairn.FromCursor, SaveEvery: 100, MaxSteps: 100, RankTimeout: time.Minute}
	duringOutage(t, opts, 0, 0, nil, func(t *testing.T, o outageJob) {
		for _, res := range o.onRanks(t.Context(), 3, func(rank int, j *job) {
			j.hook = func(*cairn.Run, loader.Batch[[]int64]) error {
				time.Sleep([]time.Duration{time.Second, time.Second, 5 * time.Second}[rank])
				return nil
			}
		}) {
			testutil.Must(t, res.err)
		}
	})
}
