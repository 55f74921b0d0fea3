package compat_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// A commandLine runs cairn. On its path is also "trainer", which takes a launch as its argument.
type commandLine struct{ bin string }

func buildCommandLine(t *testing.T) commandLine {
	bin := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", bin, "../../cmd/cairn").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	testutil.Must(t, os.Symlink(testutil.Child(t, "launch").Path, filepath.Join(bin, "trainer")))
	return commandLine{bin}
}

func (c commandLine) try(t *testing.T, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), filepath.Join(c.bin, "cairn"), args...)
	cmd.Dir, cmd.Env = dir, testutil.Child(t, "launch").Env
	cmd.Env = append(cmd.Env, "PATH="+c.bin)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("cairn %v: %w\n%s%s", args, err, out, exit.Stderr)
	}
	return string(out), err
}

func (c commandLine) run(t *testing.T, dir string, args ...string) string {
	out, err := c.try(t, dir, args...)
	testutil.Must(t, err)
	return out
}

// ask decodes what a command prints with --json.
func ask[T any](t *testing.T, c commandLine, dir string, args ...string) (answer T) {
	testutil.Must(t, json.Unmarshal([]byte(c.run(t, dir, append(args, "--json")...)), &answer))
	return answer
}

// list and the like pick their keys, since a later release may print more.
func (c commandLine) list(t *testing.T, dir, run string) string {
	return fmt.Sprintf("ls: %+v\n", ask[struct {
		Checkpoints []struct {
			Step, Attempt     int
			Pinned, Abandoned bool
		}
	}](t, c, dir, "ls", run))
}

// inspect verifies a run, and tells what ls and status find in it.
func (c commandLine) inspect(t *testing.T, dir, run string) string {
	c.run(t, dir, "verify", run)
	return c.list(t, dir, run) + fmt.Sprintf("status: %+v\n", ask[struct {
		Step     int
		Attempts []struct {
			Attempt int
			From    int `json:"from_step"`
			Step    int `json:"to_step"`
		}
		Orders []struct {
			Kind    string
			Pending bool
		}
		Warnings []string
	}](t, c, dir, "status", run))
}

// journal tells of each batch that the journals of a run hold.
func (c commandLine) journal(t *testing.T, dir string) string {
	var story strings.Builder
	for _, b := range ask[struct {
		Batches []struct {
			Rank, Attempt, Step int
			Status              string
			IDs                 []int64
		}
	}](t, c, dir, "dump", "run", "--batches").Batches {
		fmt.Fprintf(&story, "journal: %+v\n", b)
	}
	return story.String()
}
