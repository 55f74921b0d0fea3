package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/copyrun"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// forkAt returns the job on a fork of its run.
func (j job) forkAt(t *testing.T, step int64) (job, error) {
	t.Helper()
	run, err := inspect.OpenRun(t.Context(), j.dir)
	testutil.Must(t, err)
	c, err := run.Checkpoint(t.Context(), step)
	testutil.Must(t, err)
	j.dir = filepath.Join(t.TempDir(), "fork")
	to, err := storage.Dir(j.dir)
	testutil.Must(t, err)
	_, err = copyrun.Fork(t.Context(), run, c, to, nil)
	return j, err
}

func overviewOf(t *testing.T, dir string) *inspect.Overview {
	t.Helper()
	runs, err := (&inspect.Fleet{Paths: []string{dir}}).Overviews(t.Context())
	testutil.Must(t, err)
	return runs[0]
}

func TestAnUnchangedForkEndsAsItsParent(t *testing.T) {
	for _, mode := range []cairn.ResumeMode{cairn.FromCheckpoint, cairn.FromCursor} {
		parent := onRealDisk(t, cairn.Options{Resume: mode, SaveEvery: 10, MaxSteps: 40, Keep: checkpoint.KeepAll})
		var write func(loader.Batch[[]int64]) error
		crashAt := map[int64]bool{17: true, 26: true}
		parent.setUp = func(run *cairn.Run) {
			out := run.Output("rows.txt")
			write = func(b loader.Batch[[]int64]) error { return writeRows(out, b) }
		}
		parent.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
			if crashAt[b.Step] {
				delete(crashAt, b.Step)
				return errBreak
			}
			run.Log("first", float64(b.Data[0]))
			return write(b)
		}
		testutil.WantIs(t, parent.launch(t.Context()).err, errBreak)
		testutil.WantIs(t, parent.launch(t.Context()).err, errBreak)
		want := parent.launch(t.Context())
		testutil.Must(t, want.err)
		before, curve := testutil.Tree(t, parent.dir), overviewOf(t, parent.dir).Curves["first"].Columns

		fork, err := parent.forkAt(t, 20)
		testutil.Must(t, err)
		testutil.Equal(t, overviewOf(t, fork.dir).Curves["first"].Columns, curve[:20])
		testutil.WantText(t, statusText(t, fork.dir), "forked: no job has been started", fmt.Sprintf("of %s, at step 20", parent.dir), "{step 20}")
		got := fork.launch(t.Context())
		testutil.Must(t, got.err)
		testutil.Equal(t, got.steps[0], 21)
		if mode == cairn.FromCheckpoint {
			testutil.Equal(t, got.weights, want.weights)
		}
		testutil.Equal(t, rowsIn(t, afero.NewOsFs(), fork.dir), rowsIn(t, afero.NewOsFs(), parent.dir))
		testutil.Equal(t, testutil.Tree(t, parent.dir), before)

		testutil.Must(t, os.RemoveAll(parent.dir))
		o := overviewOf(t, fork.dir)
		testutil.Equal(t, o.Curves["first"].Columns, curve)
		testutil.Equal(t, [2]int{len(o.Attempts), len(o.Warnings)}, [2]int{1, 0})
	}
}

func TestAForkOfDamageLeavesNothing(t *testing.T) {
	parent := onRealDisk(t, cairn.Options{MaxSteps: 3})
	testutil.Must(t, parent.launch(t.Context()).err)
	testutil.Edit(t, afero.NewOsFs(), filepath.Join(parent.dir, "checkpoints/step-000000003.a1/b.r0-0.safetensors"), testutil.FlipBit)
	fork, err := parent.forkAt(t, 3)
	testutil.WantIs(t, err, checkpoint.ErrDamaged)
	left, _ := os.ReadDir(fork.dir)
	testutil.Equal(t, len(left), 0)
}

// A halting store takes so many writes, and then refuses all, as if its process were killed.
type halting struct {
	storage.Backend
	left *atomic.Int64
}

func (h halting) do(write func() error) error {
	if h.left.Add(-1) < 0 {
		return errBreak
	}
	return write()
}

func (h halting) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return h.do(func() error { return h.Backend.Put(ctx, name, write) })
}

func (h halting) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return h.do(func() error { return h.Backend.Create(ctx, name, write) })
}

func (h halting) Delete(ctx context.Context, name string) error {
	return h.do(func() error { return h.Backend.Delete(ctx, name) })
}

func (h halting) DeleteAll(ctx context.Context, dir string) error {
	return h.do(func() error { return h.Backend.DeleteAll(ctx, dir) })
}

func TestAForkThatIsCutOffIsRefused(t *testing.T) {
	j := onRealDisk(t, cairn.Options{SaveEvery: 2, MaxSteps: 4})
	want := j.launch(t.Context())
	run, err := inspect.OpenRun(t.Context(), j.dir)
	testutil.Must(t, errors.Join(want.err, err))
	c, err := run.Checkpoint(t.Context(), 2)
	testutil.Must(t, err)
	for writes := int64(1); ; writes++ {
		j.dir = t.TempDir()
		to, err := storage.Dir(j.dir)
		testutil.Must(t, err)
		cut := halting{to, new(atomic.Int64)}
		cut.left.Store(writes)
		if _, err := copyrun.Fork(t.Context(), run, c, cut, nil); err == nil {
			testutil.Equal(t, writes > 8, true)
			return
		}
		testutil.WantError(t, j.launch(t.Context()).err, "is an unfinished fork")
		_, err = copyrun.Fork(t.Context(), run, c, to, nil)
		testutil.WantError(t, err, "is an unfinished fork")
	}
}

func TestAForkInAStoreOfItsOwnHasItsOutput(t *testing.T) {
	j := onRealDisk(t, cairn.Options{Resume: cairn.FromCursor, SaveEvery: 2, MaxSteps: 4})
	var out io.Writer
	j.setUp = func(run *cairn.Run) { out = run.Output("rows.txt") }
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error { return writeRows(out, b) }
	testutil.Must(t, j.launch(t.Context()).err)
	fork, err := j.forkAt(t, 2)
	testutil.Must(t, err)
	fork.opts.Storage, err = storage.Dir(fork.dir)
	fork.dir = t.TempDir()
	fork, log := fork.logged()
	testutil.Must(t, errors.Join(err, fork.launch(t.Context()).err))
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), fork.dir), rowsIn(t, afero.NewOsFs(), j.dir))
	testutil.Equal(t, log.String(), "")
}

func TestAForkGoesOnWithAcceptedData(t *testing.T) {
	parent := onRealDisk(t, cairn.Options{MaxSteps: 5})
	testutil.Must(t, parent.launch(t.Context()).err)
	parent.acceptChange(t, false)
	parent.src, parent.opts.MaxSteps = loader.From(numbers(70)).Shuffle(1).Repeat(loader.Forever), 9
	want := parent.launch(t.Context())
	fork, err := parent.forkAt(t, 5)
	got := fork.launch(t.Context())
	testutil.Must(t, errors.Join(want.err, err, got.err))
	testutil.Equal(t, got.weights, want.weights)
}

type tuning struct {
	Rate   float64
	Hidden int    `cairn:"fixed"`
	Login  string `cairn:"secret"`
}

func (j job) tuned(config tuning) job {
	j.setUp = func(run *cairn.Run) { run.Configure(config) }
	j.opts.MaxSteps += 2
	return j
}

func TestAChangedConfigurationIsLoggedOrRefused(t *testing.T) {
	for _, mode := range []cairn.ResumeMode{cairn.FromCheckpoint, cairn.FromCursor} {
		j, log := onRealDisk(t, cairn.Options{Resume: mode}).tuned(tuning{0.1, 8, "hunter2"}), new(testutil.Buffer)
		j.opts.Logger = slog.New(slog.NewTextHandler(log, nil))
		testutil.Must(t, j.launch(t.Context()).err)
		testutil.WantError(t, j.tuned(tuning{0.1, 9, ""}).launch(t.Context()).err, "a fixed setting has changed: Hidden from 8 to 9")

		j = j.tuned(tuning{0.2, 8, "hunter3"})
		testutil.Must(t, j.launch(t.Context()).err)
		testutil.WantText(t, log.String(), "setting=Rate was=0.1 now=0.2")
		testutil.WantText(t, statusText(t, j.dir), "{changed Rate from 0.1 to 0.2, after step 2}")
		o := overviewOf(t, j.dir)
		testutil.Equal(t, [3]any{len(o.Changes), o.Config["Rate"], o.Build["go"] != ""}, [3]any{1, "0.2", true})

		fork, err := j.forkAt(t, 2)
		testutil.Must(t, err)
		testutil.WantError(t, fork.tuned(tuning{0.1, 9, ""}).launch(t.Context()).err, "Hidden from 8 to 9")
		testutil.Must(t, fork.tuned(tuning{0.3, 8, ""}).launch(t.Context()).err)
		testutil.WantText(t, statusText(t, fork.dir), "{changed Rate from 0.1 to 0.3, after step 2}")

		testutil.Must(t, filepath.WalkDir(j.dir, func(path string, _ os.DirEntry, err error) error {
			if content, _ := os.ReadFile(path); bytes.Contains(append(content, log.String()...), []byte("hunter")) {
				t.Errorf("the secret is in %s or in the log", path)
			}
			return err
		}))
	}
}

func TestMistakesInAttachAndConfigureStopTheRunAtOnce(t *testing.T) {
	for want, setUp := range map[string]func(*cairn.Run){
		`"../config.json": each file needs a name`: func(r *cairn.Run) { r.Attach("../config.json", nil) },
		`"A.json": each file needs a name`:         func(r *cairn.Run) { r.Attach("a.json", nil); r.Attach("A.json", nil) },
		"writes the weights under such names":      func(r *cairn.Run) { r.Attach("model.safetensors", nil) },
		`"Lgoin" is marked`:                        func(r *cairn.Run) { r.Configure(tuning{}, cairn.Secret("Lgoin")) },
	} {
		j := onRealDisk(t, cairn.Options{MaxSteps: 1})
		j.setUp = setUp
		got := j.launch(t.Context())
		testutil.WantError(t, got.err, want)
		testutil.Equal(t, got.steps, nil)
	}
}
