//go:build integration

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

func TestIntegrationKillsAndWorldSizesChangeNoBit(t *testing.T) {
	program := filepath.Join(t.TempDir(), "dataparallel")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-tags", "mpi", "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	broken, unbroken := job{t, program, t.TempDir()}, job{t, program, t.TempDir()}

	rng := rand.New(rand.NewPCG(1, 2))
	for _, world := range []int{4, 3, 2, 4} {
		// The first kill leaves a checkpoint of this world size, and the second cuts into a resume from it.
		for _, after := range []string{"INFO saved", "INFO resumed"} {
			broken.kill(world, rng.IntN(world), after, time.Duration(rng.Int64N(int64(200*time.Millisecond))))
		}
	}
	// The last step is chosen after the kills, so that no kill can come too late.
	cursor, err := journal.ReadCursor(rundir.JournalDir(broken.dir, 0))
	testutil.Must(t, err)
	steps := cursor.Step + 150

	got, want := broken.finish(3, steps), unbroken.finish(1, steps)
	t.Logf("after %d steps: %s", steps, got)
	testutil.Equal(t, got, want)
	testutil.Equal(t, broken.state(), unbroken.state())

	var loss, right float64
	_, err = fmt.Sscanf(got, "loss %f, accuracy %f,", &loss, &right)
	testutil.Must(t, err)
	if loss > 0.4 || right < 0.95 { // Guessing gives 1.1 and 0.33.
		t.Errorf("the network has not learnt: %s", got)
	}
}

// A job is the built program, and its run's folder.
type job struct {
	t            *testing.T
	program, dir string
}

func (j job) mpirun(world int, steps int64) *exec.Cmd {
	// Once a rank has died, mpirun would wait for two seconds before it kills the others.
	cmd := testutil.MPI(j.t, os.Environ(), "mpirun", "--mca", "odls_base_sigkill_timeout", "0", "-n", strconv.Itoa(world),
		j.program, "-dir", j.dir, "-steps", fmt.Sprint(steps))
	cmd.Stderr = new(testutil.Buffer)
	return cmd
}

// kill starts the job, and kills one of its ranks some time after a phrase has appeared in the log.
func (j job) kill(world, victim int, phrase string, delay time.Duration) {
	t := j.t
	cmd := j.mpirun(world, 1<<40)
	testutil.Must(t, cmd.Start())
	for deadline := time.Now().Add(time.Minute); !strings.Contains(fmt.Sprint(cmd.Stderr), phrase); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the log lacks %q:\n%s", phrase, cmd.Stderr)
		}
	}
	time.Sleep(delay)
	ranks := children(t, cmd.Process.Pid)
	if len(ranks) != world {
		t.Fatalf("%d of %d ranks are left:\n%s", len(ranks), world, cmd.Stderr)
	}
	testutil.Must(t, syscall.Kill(ranks[victim], syscall.SIGKILL))
	testutil.WantError(t, cmd.Wait(), "exit status 137")
}

func children(t *testing.T, parent int) (pids []int) {
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	testutil.Must(t, err)
	for _, name := range lists {
		list, err := os.ReadFile(name)
		testutil.Must(t, err)
		for field := range strings.FieldsSeq(string(list)) {
			pid, err := strconv.Atoi(field)
			testutil.Must(t, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

// finish returns what the job prints at its end.
func (j job) finish(world int, steps int64) string {
	cmd := j.mpirun(world, steps)
	out, err := cmd.Output()
	if err != nil {
		j.t.Fatalf("%v\n%s", err, cmd.Stderr)
	}
	return string(out)
}

// state returns digests of the weights and the whole optimizer in the newest checkpoint.
func (j job) state() string {
	t := j.t
	weights := initialWeights()
	optimizer := newAdam(len(weights), shard{0, len(weights)})
	folder, err := storage.Dir(j.dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), folder, checkpoint.Options{})
	testutil.Must(t, err)
	_, err = store.Load(t.Context(), checkpoint.State{"model": checkpoint.Tensors{"weights": checkpoint.TensorOf(weights)}, "optimizer": optimizer.tensors()})
	testutil.Must(t, err)
	return fmt.Sprintf("weights %x, m %x, v %x", digest(weights), digest(optimizer.m), digest(optimizer.v))
}
