// These tests run the examples as a user would. The inference, data-parallel and GoMLX
// examples have tests of their own.
package examples_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
)

// Linking takes most of the time, so the tests share one build.
func TestExamples(t *testing.T) {
	w := newWorkspace(t)
	t.Run("EachEndsTheSameAfterKills", w.testKills)
	t.Run("ARollbackAndASkipRemoveTheSpike", w.testSpike)
	t.Run("ThoseWithoutAnAllReduceRefuseSeveralRanks", w.testSeveralRanks)
}

// Only one rank of the two is started, so the refusal must come before any wait for the other.
func (w workspace) testSeveralRanks(t *testing.T) {
	for _, example := range []string{"quickstart", "ownloader", "gpu", "pretrain", "finetune", "spike"} {
		cmd := w.command(t, example, "-dir", t.TempDir())
		cmd.Env = append(os.Environ(), "RANK=0", "WORLD_SIZE=2")
		testutil.WantError(t, cmd.Run(), "exit status 1")
		testutil.WantText(t, fmt.Sprint(cmd.Stderr), "does not all-reduce", "examples/dataparallel")
	}
}

func (w workspace) testKills(t *testing.T) {
	w.write(t, "prose.txt", strings.Repeat("A cairn is a pile of stones.\nIt marks the way.\n", 50))
	w.write(t, "code.txt", strings.Repeat("if err != nil {\n\treturn err\n}\n", 50))
	pretrain := []string{"pretrain", "-prose", "prose.txt", "-code", "code.txt"}
	w.run(t, append(pretrain, "-steps", "20")...)
	w.run(t, "cairn", "export", "runs/pretrain", "--out", "runs/base")
	numbers, err := filepath.Abs("finetune/numbers.jsonl")
	testutil.Must(t, err)

	for _, example := range []struct {
		args       []string
		afterKills int64 // steps to go on for
		says       string
	}{
		{[]string{"quickstart"}, 50, "y = "},
		{[]string{"ownloader"}, 2000, "a typical order"},
		{[]string{"gpu"}, 2000, "{3000 "},
		{pretrain, 50, "loss/code"},
		{[]string{"finetune", "-data", numbers}, 50, "val/loss"},
	} {
		t.Run(example.args[0], func(t *testing.T) {
			args := func(dir string, steps int64) []string {
				return append(example.args, "-dir", dir, "-steps", fmt.Sprint(steps))
			}
			// The last step is chosen after the kills, so that no kill can come too late.
			const endless = 1 << 40
			dir := t.TempDir()
			first := killAfterASave(t, w.command(t, args(dir, endless)...), dir, 1)
			second := killAfterASave(t, w.command(t, args(dir, endless)...), dir, 2)
			last := max(first, second) + example.afterKills

			got, want := w.run(t, args(dir, last)...), w.run(t, args(t.TempDir(), last)...)
			testutil.WantText(t, want, example.says)
			testutil.Equal(t, got, want)
			end, err := journal.ReadCursor(rundir.JournalDir(dir, 0))
			testutil.Must(t, err)
			testutil.Equal(t, []int64{int64(end.Attempt), end.Step}, []int64{3, last})
		})
	}
}

// testSpike follows docs/recipes/loss-spike.md.
func (w workspace) testSpike(t *testing.T) {
	testutil.WantText(t, w.run(t, "spike"), "loss spike at step 2182")

	var dump struct{ Batches []struct{ IDs []int64 } }
	batches := w.run(t, "cairn", "dump", "runs/spike", "--batches", "--step", "2182", "--json")
	testutil.Must(t, json.Unmarshal([]byte(batches), &dump))
	testutil.WantText(t, fmt.Sprint(dump.Batches), "12345")

	w.run(t, "cairn", "rollback", "runs/spike", "--step", "2000")
	w.run(t, "cairn", "skip", "runs/spike", "--sample", "12345")
	// This goes on through a second epoch, which would hold the row again.
	if out := w.run(t, "spike", "-steps", "10000"); strings.Contains(out, "loss spike") {
		t.Errorf("the spike has come back:\n%s", out)
	}
}

// A workspace is a folder in which the examples and the cairn command are run.
type workspace struct{ bin, dir string }

func newWorkspace(t *testing.T) workspace {
	if testing.Short() {
		t.Skip("it builds and runs the examples")
	}
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	w := workspace{bin: t.TempDir(), dir: t.TempDir()}
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", w.bin, "./...", "../cmd/cairn").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return w
}

func (w workspace) write(t *testing.T, name, text string) {
	testutil.Must(t, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o666))
}

func (w workspace) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), filepath.Join(w.bin, args[0]), args[1:]...)
	cmd.Dir, cmd.Stderr = w.dir, new(testutil.Buffer)
	return cmd
}

// run returns the standard output of a command that has to succeed.
func (w workspace) run(t *testing.T, args ...string) string {
	t.Helper()
	cmd := w.command(t, args...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", args, err, cmd.Stderr)
	}
	return string(out)
}

// killAfterASave kills cmd once its attempt has committed a checkpoint in dir, and
// returns the last step that was done. It fails unless the process died of that kill.
func killAfterASave(t *testing.T, cmd *exec.Cmd, dir string, attempt int) (step int64) {
	t.Helper()
	testutil.Must(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // The process's state is checked below.
	}()

	manifests := filepath.Join(dir, "checkpoints", fmt.Sprintf("*.a%d", attempt), "manifest.json")
	deadline := time.After(time.Minute)
	for saved := []string(nil); len(saved) == 0; saved, _ = filepath.Glob(manifests) {
		select {
		case <-exited:
			t.Fatalf("attempt %d has ended by itself (%v):\n%s", attempt, cmd.ProcessState, cmd.Stderr)
		case <-deadline:
			t.Fatalf("attempt %d has not saved:\n%s", attempt, cmd.Stderr)
		case <-time.After(time.Millisecond):
		}
	}
	testutil.Must(t, cmd.Process.Kill())
	<-exited
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); !ok || status.Signal() != syscall.SIGKILL {
		t.Fatalf("attempt %d has not died of the kill (%v):\n%s", attempt, cmd.ProcessState, cmd.Stderr)
	}
	cursor, err := journal.ReadCursor(rundir.JournalDir(dir, 0))
	testutil.Must(t, err)
	return cursor.Step
}
