package e2e_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// rowJob writes each of 400 samples as a row.
func rowJob(dir, mode string) job {
	j := newJob(nil, cairn.Options{SaveEvery: 4, Keep: 1})
	if mode == "FromCursor" {
		j.opts.Resume = cairn.FromCursor
	}
	j.dir, j.src = dir, loader.From(numbers(400))
	return j
}

// freeze is a rowJob that stops its process, as a machine that is cut off would seem to. Its
// arguments are the folder, the mode, and "open" or "step" for the time.
func freeze(args []string) error {
	stopAt := func(when string) {
		if when == args[2] {
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			time.Sleep(100 * time.Millisecond) // The signal may take a moment.
		}
	}
	j := rowJob(args[0], args[1])
	var out io.Writer
	j.setUp = func(run *cairn.Run) {
		out = run.Output("rows.txt")
		stopAt("open")
	}
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
		if b.Step == 10 {
			stopAt("step")
			_, _ = fmt.Fprintln(out, 1000) // a row that its successor does not write
		}
		return writeRows(out, b)
	}
	return j.launch(context.Background()).err
}

func TestAJobOnADeadMachineIsTakenOverAndDoesNoHarmWhenItWakes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, c := range []struct {
		mode, when string
		first      int64 // the successor's step
	}{{"FromCheckpoint", "step", 9}, {"FromCursor", "step", 10}, {"FromCheckpoint", "open", 1}} {
		t.Run(c.mode+"/"+c.when, func(t *testing.T) {
			t.Parallel()
			dir, stderr := filepath.Join(t.TempDir(), "run"), new(testutil.Buffer)
			old := testutil.Child(t, "freeze", dir, c.mode, c.when)
			old.Stderr = stderr
			testutil.Must(t, old.Start())
			_, err := syscall.Wait4(old.Process.Pid, nil, syscall.WUNTRACED, nil)
			testutil.Must(t, err)
			// The holder asks the file system once it has missed two of its real refreshes.
			testutil.MoveLock(t, filepath.Join(dir, "job.lock"), 210*time.Millisecond)

			j, log := rowJob(dir, c.mode).at(50, func(*cairn.Run) error {
				testutil.Must(t, old.Process.Signal(syscall.SIGCONT))
				testutil.WantError(t, old.Wait(), "exit status 1")
				return nil
			}).writing().logged()
			j.want(t, c.first, 100, nil)
			testutil.Equal(t, log.String(), "")
			testutil.WantText(t, stderr.String(), dir+" has been taken over by e2e.test (pid")
			testutil.Equal(t, rowsIn(t, afero.NewOsFs(), dir), upTo(400))
			wantVerified(t, dir)
			j.wantNoStep(t)
		})
	}
}

func wantVerified(t *testing.T, dir string) {
	t.Helper()
	run, err := inspect.OpenRun(t.Context(), dir)
	testutil.Must(t, err)
	report, err := run.Verify(t.Context(), nil)
	testutil.Must(t, err)
	if !report.OK {
		t.Fatalf("the run is damaged: %+v", report.Parts)
	}
}

// dawdle is a slow rowJob that prints its steps. Its argument is the folder.
func dawdle(args []string) error {
	j := rowJob(args[0], "FromCursor")
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
		fmt.Println(b.Step)
		time.Sleep(200 * time.Millisecond)
		return nil
	}
	return j.writing().launch(context.Background()).err
}
