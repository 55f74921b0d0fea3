//go:build integration

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/cuda/fakedriver"
	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"main": func([]string) error { main(); return nil }})
}

func execute(t *testing.T, args ...string) (output string, code int) {
	t.Helper()
	cmd := testutil.Child(t, "main", args...)
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testutil.Must(t, err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func TestAllChecksPassOnTheTestDriver(t *testing.T) {
	fakedriver.Install(t)
	out, code := execute(t, "-mib", "1", "-steps", "20")
	t.Log(out)
	testutil.Equal(t, code, 0)
	testutil.Equal(t, strings.Count(out, " ok\n"), 6)
	testutil.WantText(t, out, "simulated GPU 0", "SIGKILL and resume", "% of the bare bandwidth", "% of the copy time hidden")
}

func TestNoDriverIsAFailure(t *testing.T) {
	dir := t.TempDir()
	testutil.Must(t, os.Symlink(fakedriver.Stub(t), filepath.Join(dir, libcuda.Name)))
	t.Setenv("LD_LIBRARY_PATH", dir)
	out, code := execute(t)
	testutil.Equal(t, code, 1)
	testutil.WantText(t, out, "no GPU is available", "CUDA_ERROR_STUB_LIBRARY")
}

func TestMisuse(t *testing.T) {
	for args, want := range map[string]string{"-mib 0": "-mib is 0", "-steps -1": "-steps is -1", "now": `"now" is not a flag`} {
		out, code := execute(t, strings.Fields(args)...)
		testutil.Equal(t, code, 2)
		testutil.WantText(t, out, want, "Usage")
	}
}
