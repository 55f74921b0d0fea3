package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// churn trains up to a step. It saves at each, and keeps only that checkpoint.
func churn(ctx context.Context, dir string, upTo int64) (sum int64, err error) {
	run, err := cairn.Open(ctx, dir, cairn.Options{SaveEvery: 1, Keep: 1, MaxSteps: upTo, JournalBytes: 4 << 10, Logger: testutil.Quiet})
	if err != nil {
		return 0, err
	}
	defer run.Close()
	w := make([]int64, 1)
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorOf(w)})
	data, err := loader.New(count(1<<16), loader.Options{Batch: 1})
	if err != nil {
		return 0, err
	}
	defer data.Close()
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return 0, err
		}
		w[0] += int64(b.Data[0])
		run.Log("sum", float64(w[0]))
	}
	return w[0], run.Close()
}

func sumTo(step int64) int64 { return step * (step - 1) / 2 }

// readers each read a run that churn has made, and fail on anything amiss.
var readers = map[string]func(context.Context, *Run) error{
	"status": func(ctx context.Context, r *Run) error {
		s, err := r.Status(ctx)
		if err == nil && (s.State == Dead || s.Checkpoint == nil || len(s.Warnings) > 0 || s.Times.Repeated > 0) {
			err = fmt.Errorf("%v %v", s.Facts(), s.Times)
		}
		return err
	},
	"ls": func(ctx context.Context, r *Run) error {
		list, err := r.List(ctx)
		if err == nil && (len(list) == 0 || list[0].Damage != "" || list[len(list)-1].Abandoned) {
			err = fmt.Errorf("%+v", list)
		}
		return err
	},
	"dump": func(ctx context.Context, r *Run) error {
		c, err := Dump(ctx, r.path, Request{Choice: everything, Stats: true})
		if err == nil && (c.Checkpoint == nil || c.Items[0].Tensors[0].Stats.Max.String() != fmt.Sprint(sumTo(c.Checkpoint.Step))) {
			err = fmt.Errorf("%+v", c)
		}
		return err
	},
	"batches": func(ctx context.Context, r *Run) error {
		j, err := r.Journals(ctx, AnyRank)
		if err != nil {
			return err
		}
		for b, err := range j.Batches() {
			if err != nil || b.IDs[0] != b.Step-1 {
				return errors.Join(err, fmt.Errorf("%+v", b))
			}
		}
		return nil
	},
	"verify": func(ctx context.Context, r *Run) error {
		report, err := r.Verify(ctx, nil)
		if err == nil && !report.OK {
			err = fmt.Errorf("%+v", report.Parts)
		}
		return err
	},
	"report": func(ctx context.Context, r *Run) error {
		runs, err := (&Fleet{Paths: []string{r.path}}).Overviews(ctx)
		if err != nil {
			return err
		}
		s, points := runs[0], cmp.Or(runs[0].Curves["sum"], new(series.Curve)).Columns
		for i, p := range points {
			if p.First != int64(i+1) || p.Mean != float64(sumTo(p.First)) {
				return fmt.Errorf("point %d is %v", i, p)
			}
		}
		if len(s.Warnings) > 0 || int64(len(points)) < s.Checkpoint.Step {
			return fmt.Errorf("%d points at step %d; %v", len(points), s.Checkpoint.Step, s.Warnings)
		}
		return nil
	},
}

func TestReadersBesideAJobThatSavesPrunesAndRestarts(t *testing.T) {
	const stepsEach = 15
	attempts := int64(8)
	if testing.Short() {
		attempts = 1
	}
	dir := t.TempDir()
	_, err := churn(t.Context(), dir, 1)
	testutil.Must(t, err)

	run := openRun(t, dir)
	var over atomic.Bool
	group, ctx := errgroup.WithContext(t.Context())
	group.Go(func() error {
		for last := false; !last; {
			last = over.Load()
			for name, read := range readers {
				if err := read(ctx, run); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
		return nil
	})
	var sum int64
	group.Go(func() (err error) {
		defer over.Store(true)
		for i := int64(1); i <= attempts && err == nil; i++ {
			sum, err = churn(ctx, dir, i*stepsEach)
		}
		return err
	})
	testutil.Must(t, group.Wait())
	testutil.Equal(t, sum, sumTo(attempts*stepsEach))
}

func TestReadersOfAReadOnlyCopy(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	_, err := churn(t.Context(), dir, 5)
	testutil.Must(t, err)
	testutil.Must(t, os.CopyFS(copied, os.DirFS(dir)))
	chmod := func(mode fs.FileMode) {
		testutil.Must(t, filepath.WalkDir(copied, func(name string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chmod(name, mode))
		}))
	}
	chmod(0o555)
	defer chmod(0o755)

	for _, read := range readers {
		testutil.Must(t, read(t.Context(), openRun(t, copied)))
	}
	testutil.Equal(t, testutil.Tree(t, copied), testutil.Tree(t, dir)) // The modes do not bind root.
}
