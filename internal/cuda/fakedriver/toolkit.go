package fakedriver

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// toolkitFile returns the file that matches a pattern in NVIDIA's toolkit.
func toolkitFile(t testing.TB, pattern string) string {
	t.Helper()
	pattern = filepath.Join(cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda"), pattern)
	found, _ := filepath.Glob(pattern) // A bad pattern finds nothing.
	if len(found) == 0 {
		t.Fatalf("there is no %s: set CUDA_HOME to a CUDA toolkit, as .ci/run does", pattern)
	}
	return found[0]
}

// Stub returns the path of NVIDIA's stub of the driver, which has all of its
// symbols and fails every call.
func Stub(t testing.TB) string {
	t.Helper()
	return toolkitFile(t, "lib*/stubs/libcuda.so")
}

// CC runs the C compiler with NVIDIA's cuda.h on its path, and returns its output.
func CC(t testing.TB, args ...string) string {
	t.Helper()
	include := filepath.Dir(toolkitFile(t, "include/cuda.h"))
	cmd := exec.CommandContext(t.Context(), "cc", "-std=gnu11", "-Wall", "-Wextra", "-Werror", "-isystem", include)
	cmd.Args = append(cmd.Args, args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
	return string(out)
}
