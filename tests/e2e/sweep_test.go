package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
)

// The swept job is left in step 3, launched again, and stops itself in step 5.
const sweptSteps = 5

// A swept job notes the last step that it was told would survive a power cut.
type swept struct {
	job
	safe atomic.Int64
}

func newSwept(disk *simdisk.Disk, mode cairn.ResumeMode) *swept {
	s := &swept{job: newJob(disk, cairn.Options{
		Resume: mode, SaveEvery: 2, Keep: 1, SyncEveryStep: true, JournalBytes: 64 << 10, Signals: []os.Signal{},
	})}
	s.opts.Logger = slog.New(saveWatcher{slog.DiscardHandler, &s.safe})
	s.load = loader.Options{Batch: 4}
	s.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if mode == cairn.FromCursor {
			s.safe.Store(b.Step - 1)
		}
		if b.Step == sweptSteps {
			run.Stop()
		}
		return nil
	}
	return s
}

// A saveWatcher notes the step of each save that the run logs.
type saveWatcher struct {
	slog.Handler
	step *atomic.Int64
}

func (saveWatcher) Enabled(context.Context, slog.Level) bool { return true }

func (w saveWatcher) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		if r.Message == "saved" && a.Key == "step" {
			w.step.Store(a.Value.Int64())
		}
		return true
	})
	return nil
}

func (s *swept) live(ctx context.Context) error {
	if err := s.breakingAt(3).launch(ctx).err; !errors.Is(err, errBreak) {
		return err
	}
	return s.launch(ctx).err
}

// wantRecovery requires that a launch on disk loses no safe step, and ends as
// an unbroken run does.
func (s *swept) wantRecovery(t *testing.T, disk *simdisk.Disk, safe int64, when string) {
	t.Helper()
	res := newSwept(disk, s.opts.Resume).launch(t.Context())
	resumed := int64(sweptSteps - len(res.steps))
	switch {
	case res.err != nil:
		t.Fatalf("%s: %v", when, res.err)
	case resumed < safe || len(res.steps) > 0 && res.steps[0] != resumed+1:
		t.Fatalf("%s: took the steps %v after step %d was safe", when, res.steps, safe)
	case s.opts.Resume == cairn.FromCheckpoint && res.weights != s.reference(t, sweptSteps):
		t.Fatalf("%s: the weights differ after the steps %v", when, res.steps)
	}
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			s := newSwept(simdisk.New(), mode)
			moments := simdisk.Moments(s.disk, s.safe.Load, func() { testutil.Must(t, s.live(t.Context())) })
			testutil.Equal(t, s.safe.Load(), sweptSteps)
			t.Logf("%d moments", len(moments))
			for i, m := range moments {
				for _, loss := range simdisk.Losses(uint64(i)) {
					s.wantRecovery(t, m.Disk.PowerCut(loss), m.Note, fmt.Sprintf("cut before %v with %+v", m.Before, loss))
				}
			}
		})
	}
}

func TestFaultAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			injected := simdisk.Faults(func(fault *simdisk.Fault) {
				s := newSwept(simdisk.New(), mode)
				s.disk.Intercept(fault.Intercept)
				if err := s.live(t.Context()); err != nil && !errors.Is(err, fault.Err()) {
					t.Fatalf("%v was reported as: %v", fault, err)
				}
				s.wantRecovery(t, s.disk.Clone(), s.safe.Load(), fault.String())
			})
			t.Logf("%d faults", injected)
		})
	}
}
