package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"cairn": main, "reader": reader, "faulty": faultyMain, "mixer": mixerMain, "tuner": tunerMain})
}

func TestScripts(t *testing.T) { testscript.Run(t, scripts(t, "script")) }

// scripts describes those in a folder of testdata.
func scripts(t *testing.T, folder string) testscript.Params {
	return testscript.Params{
		Dir:                 testutil.Testdata(t, folder),
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Condition: func(cond string) (bool, error) {
			if cond == "mount" {
				return canMount(os.TempDir()), nil
			}
			if cond != "root" {
				return false, errors.New("unknown condition")
			}
			return os.Geteuid() == 0, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "flip": flip, "json": isJSON, "await": await, "signal": sendSignal, "killjob": killJob, "killholder": killHolder, "until": until,
		},
	}
}

// exits CODE COMMAND... runs a command that must fail with that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// flip FILE flips one bit.
func flip(ts *testscript.TestScript, _ bool, args []string) {
	testutil.Edit(helper{ts}, afero.NewOsFs(), ts.MkAbs(args[0]), testutil.FlipBit)
}

type helper struct{ *testscript.TestScript }

func (helper) Helper() {}

// json requires that the last command printed one JSON value.
func isJSON(ts *testscript.TestScript, _ bool, _ []string) {
	if !json.Valid([]byte(ts.ReadFile("stdout"))) {
		ts.Fatalf("the output is not JSON")
	}
}

// await RUN ATTEMPT STEP waits until that attempt has done that step.
func await(ts *testscript.TestScript, _ bool, args []string) {
	attempt, _ := strconv.Atoi(args[1])
	step, _ := strconv.ParseInt(args[2], 10, 64)
	for range 6000 {
		if mark, _ := journal.ReadCursor(rundir.JournalDir(ts.MkAbs(args[0]), 0)); mark.Attempt >= attempt && mark.Step >= step {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	ts.Fatalf("the job makes no progress")
}

// signal sends SIGTERM to the command in the background, and its argument is the
// exit code that must follow.
func sendSignal(ts *testscript.TestScript, _ bool, args []string) {
	cmd := ts.BackgroundCmds()[0]
	ts.Check(cmd.Process.Signal(syscall.SIGTERM))
	ts.Defer(func() {
		if cmd.ProcessState != nil && strconv.Itoa(cmd.ProcessState.ExitCode()) != args[0] {
			ts.Fatalf("%v ended with %v, want exit status %s", cmd, cmd.ProcessState, args[0])
		}
	})
}

// until PATTERN COMMAND... repeats a command until its output matches.
func until(ts *testscript.TestScript, _ bool, args []string) {
	for range 240 {
		if ts.Exec(args[1], args[2:]...) == nil && regexp.MustCompile("(?m)"+args[0]).MatchString(ts.ReadFile("stdout")) {
			return
		}
		time.Sleep(500 * time.Millisecond)
	}
	ts.Fatalf("the output never matches %s", args[0])
}

// killjob RUN [RANK] kills the process that a lock of the run names.
func killJob(ts *testscript.TestScript, _ bool, args []string) {
	rank, _ := strconv.Atoi(args[len(args)-1])
	killHolder(ts, false, []string{filepath.Join(args[0], rundir.JobLock(rank))})
}

// killholder LOCK kills the process that a lock names.
func killHolder(ts *testscript.TestScript, _ bool, args []string) {
	_, rest, _ := strings.Cut(ts.ReadFile(args[0]), "(pid ")
	pid, err := strconv.Atoi(strings.Fields(rest)[0])
	ts.Check(err)
	ts.Check(syscall.Kill(pid, syscall.SIGKILL))
}

func TestEscape(t *testing.T) {
	testutil.Equal(t, printable("loss é\x1b[2J\r\n"), `loss é\x1b[2J\r`+"\n")
}
