package e2e_test

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
)

// Signals reach every run in the process, so none of these tests is parallel.

// raise sends a signal to this process and waits until all listeners have it.
func raise(sig syscall.Signal) error {
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, sig)
	defer signal.Stop(arrived)
	err := syscall.Kill(os.Getpid(), sig)
	<-arrived
	return err
}

func TestASignalSavesOnceAtTheBoundary(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1} {
		j := newJob(simdisk.New(), cairn.Options{MaxSteps: 12})
		saves := 0
		j.setUp = func(run *cairn.Run) {
			run.Track("again", checkpoint.Funcs(
				func(io.Writer) error { saves++; return raise(sig) },
				func(io.Reader) error { return nil }))
		}
		res := j.at(7, func(*cairn.Run) error { return raise(sig) }).want(t, 1, 7, cairn.ErrPreempted)
		testutil.WantError(t, res.err, "step 7")
		testutil.Equal(t, saves, 1)
		wantOutcome(t, j, 1, rundir.Preempted, 7)

		// One during the last save is not swallowed either.
		testutil.Equal(t, j.want(t, 8, 12, cairn.ErrPreempted).weights, j.reference(t, 12))
		j.wantNoStep(t)
	}
}

func TestASignalThatAlsoCancelsTheContextStillSaves(t *testing.T) {
	for _, saveEvery := range []int64{0, 3} {
		ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
		j := newJob(simdisk.New(), cairn.Options{SaveEvery: saveEvery, MaxSteps: 5})
		res := j.at(3, func(*cairn.Run) error {
			err := syscall.Kill(os.Getpid(), syscall.SIGTERM)
			<-ctx.Done()
			return err
		}).launch(ctx)
		stop()
		testutil.WantIs(t, res.err, cairn.ErrPreempted)
		j.want(t, 4, 5, nil)
	}
}

func TestASignalLetsAStepOfSeveralBatchesFinish(t *testing.T) {
	ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	_, _, loop, _ := start(t, newJob(simdisk.New(), cairn.Options{}))
	_, err := loop.Next(ctx)
	testutil.Must(t, err)
	testutil.Must(t, raise(syscall.SIGTERM))
	<-ctx.Done()
	_, err = loop.Next(ctx)
	testutil.Must(t, err)
	testutil.WantIs(t, loop.Done(ctx), cairn.ErrPreempted)
}

// stuck raises a signal at sample 8, and never delivers it.
type stuck struct{ numbers }

func (stuck) Get(ctx context.Context, i int64) (int64, error) {
	if i != 8 {
		return i, nil
	}
	if err := raise(syscall.SIGTERM); err != nil {
		return 0, err
	}
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestASignalDoesNotWaitForData(t *testing.T) {
	for _, workers := range []int{0, 1} {
		j := newJob(simdisk.New(), cairn.Options{MaxSteps: 4})
		j.src, j.load = loader.From(stuck{50}), loader.Options{Batch: 4, Workers: workers}
		j.want(t, 1, 2, cairn.ErrPreempted)
		j.src = loader.From(numbers(50))
		j.want(t, 3, 4, nil)
	}
}

func TestSignalsCanBeLeftAlone(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{MaxSteps: 5, Signals: []os.Signal{}})
	j.at(3, func(*cairn.Run) error { return raise(syscall.SIGTERM) }).want(t, 1, 5, nil)
}
