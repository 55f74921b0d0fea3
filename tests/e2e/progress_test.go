package e2e_test

import (
	"io"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func TestTheCursorTellsASaveFromAStep(t *testing.T) {
	j := newJob(nil, cairn.Options{SaveEvery: 1, MaxSteps: 2})
	j.dir = t.TempDir()
	var busy []bool
	look := func() journal.Mark {
		mark, err := journal.ReadCursor(rundir.JournalDir(j.dir, 0))
		testutil.Must(t, err)
		busy = append(busy, mark.Busy)
		return mark
	}
	j.setUp = func(run *cairn.Run) {
		run.Track("look", checkpoint.Funcs(func(io.Writer) error { look(); return nil }, func(io.Reader) error { return nil }))
	}
	j.hook = func(run *cairn.Run, _ loader.Batch[[]int64]) error {
		before := look()
		run.Heartbeat()
		testutil.Equal(t, look().Beat.After(before.Beat), true)
		return nil
	}
	j.want(t, 1, 2, nil)
	look()
	testutil.Equal(t, busy, []bool{false, false, true, false, false, true, true})

	j.opts.MaxSteps = 5
	j.want(t, 3, 5, nil)
	dir, err := storage.Dir(j.dir)
	testutil.Must(t, err)
	p, err := rundir.Read[rundir.Progress](t.Context(), dir, rundir.ProgressName(2))
	testutil.Must(t, err)
	testutil.Equal(t, []int64{p.From, p.Step, p.Batches, p.MaxSteps}, []int64{2, 5, 5, 5})
	testutil.Equal(t, p.Found.Attempt == 1 && p.Found.Step == 2 && p.Found.StepTime.Before(p.Began), true)
	testutil.Equal(t, p.Rate > 0 && p.Saving > 0 && p.StepTime.After(p.Began), true)
}

func TestAFailedSaveIsNotBlamedOnTheNextBatch(t *testing.T) {
	for _, opts := range []cairn.Options{{MaxSteps: 5}, {SaveEvery: 5}} {
		j := onRealDisk(t, opts)
		j.setUp = func(run *cairn.Run) {
			run.Track("broken", checkpoint.Funcs(func(io.Writer) error { return errBreak }, func(io.Reader) error { return nil }))
		}
		j.want(t, 1, 5, errBreak)
		cursor, err := journal.ReadCursor(rundir.JournalDir(j.dir, 0))
		testutil.Must(t, err)
		testutil.Equal(t, cursor.Busy, true)
	}
}
