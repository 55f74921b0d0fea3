package gomlx_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

const killedSteps = 72

// killedJobs are the programs that are run in processes of their own.
var killedJobs = map[string]func(*job){
	"sync":  func(*job) {},
	"async": func(j *job) { j.opts.SaveMode, j.opts.Compress = cairn.Async, true },
	"overlapped and accumulating": func(j *job) {
		j.opts.SaveMode, j.accumulate = cairn.Overlapped, 3
	},
	"varying shapes and pads": func(j *job) { j.model, j.data, j.accumulate = pooled, ragged, 2 },
	"wrapped data set":        func(j *job) { j.data = batchesOf(fromSeeds().Repeat(loader.Forever)) },
}

// trainAlone takes the kind of job, its folder, and a number of batches. It
// prints each batch's metrics, and its variables at the end. To leave time for a
// signal, it slows down after that many batches.
func trainAlone(args []string) error {
	j := newJob(args[1], killedSteps)
	killedJobs[args[0]](&j)
	fast, _ := strconv.Atoi(args[2])
	j.hooks = func(_ *cairn.Run, loop *train.Loop) {
		loop.OnStep("print", 0, func(_ *train.Loop, metrics []*tensors.Tensor) error {
			if done := loop.LoopStep - loop.StartStep; done > fast+2 {
				time.Sleep(time.Second)
			}
			_, err := fmt.Printf("batch %d: %x %x\n", loop.LoopStep, metrics[0].Value(), metrics[1].Value())
			return err
		})
	}
	res := j.launch(context.Background())
	if errors.Is(res.err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	}
	fmt.Println(strings.Join(res.variables(), "\n"))
	return res.err
}

// spawn runs a job, sends it sig once it has printed that many batches, and
// returns what it printed of its batches and its variables.
func spawn(t *testing.T, kind, dir string, after int, sig syscall.Signal) (batches, variables []string, state *os.ProcessState) {
	cmd := testutil.Child(t, "train", kind, dir, strconv.Itoa(after))
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "batch ") {
			variables = append(variables, lines.Text())
		} else if batches = append(batches, lines.Text()); len(batches) == after {
			testutil.Must(t, cmd.Process.Signal(sig))
		}
	}
	_ = cmd.Wait() // The caller looks at the state.
	return batches, variables, cmd.ProcessState
}

func TestKilledRunEndsWithTheSameBits(t *testing.T) {
	testutil.Slow(t)
	const never = 1 << 30
	for kind := range killedJobs {
		t.Run(kind, func(t *testing.T) {
			wantBatches, want, state := spawn(t, kind, t.TempDir(), never, 0)
			testutil.Equal(t, state.ExitCode(), 0)
			testutil.WantText(t, strings.Join(want, "\n"), weightsName, "weights_1st_moment", "weights_2nd_moment", "#rngState", "global_step")
			perStep := len(wantBatches) / killedSteps

			dir, begun := t.TempDir(), 0
			resume := func(after int, sig syscall.Signal) (int, []string, *os.ProcessState) {
				batches, variables, state := spawn(t, kind, dir, after, sig)
				var first int
				_, err := fmt.Sscanf(batches[0], "batch %d:", &first)
				testutil.Must(t, err)
				testutil.Equal(t, batches, wantBatches[first:first+len(batches)])
				if first < begun {
					t.Fatalf("a launch began at batch %d, want at least %d", first, begun)
				}
				begun = first + 1
				return first + len(batches), variables, state
			}
			// Every fourth step saves, so some of these come as a save begins.
			for _, steps := range []int{12, 10, 9, 12, 11} {
				_, _, state := resume(steps*perStep+steps%perStep, syscall.SIGKILL)
				testutil.Equal(t, state.Sys().(syscall.WaitStatus).Signal(), syscall.SIGKILL)
			}
			begun, _, state = resume(2, syscall.SIGTERM)
			testutil.Equal(t, state.ExitCode(), cairn.ExitPreempted)
			_, got, state := resume(never, 0)
			testutil.Equal(t, state.ExitCode(), 0)
			testutil.Equal(t, got, want)
		})
	}
}
