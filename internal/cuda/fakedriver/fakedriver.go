// Package fakedriver gives tests a strict stand-in for NVIDIA's driver, built from
// the C in testdata. Its rules are described in driver.h there.
package fakedriver

import (
	"embed"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/internal/testutil"
)

//go:embed testdata
var sources embed.FS

// A Driver sets up the stand-in, in this process and until the test ends.
type Driver struct {
	// SetGPUs changes the number of GPUs from 1.
	SetGPUs func(count int32)
	// SetMemory changes the size of each GPU's memory, and the pinned memory
	// beside it, from 1 GiB.
	SetMemory func(size int)
	// Hold keeps queued work from ending, or lets it go on.
	Hold func(held bool)
	// Capture begins or ends the capture of a graph, as by another thread.
	Capture func(capturing bool)
	// Fail has the nth call from now fail with CUDA_ERROR_ECC_UNCORRECTABLE, and
	// if lasting all that use the context after it. FailurePending reports
	// whether that call is still to come.
	Fail           func(n int64, lasting bool)
	FailurePending func() bool

	reset func() (leftBehind string)
	image []byte
}

var (
	mu     sync.Mutex // guards loaded
	loaded *Driver
)

// Install makes the stand-in the libcuda.so.1 of this process and of those that
// it starts. The test fails if it ends with a context retained. The stand-in
// has one state, so tests that use it cannot run in parallel.
func Install(t testing.TB) *Driver {
	t.Helper()
	mu.Lock()
	defer mu.Unlock()
	path := filepath.Join(t.TempDir(), libcuda.Name)
	if loaded == nil {
		build(t, path)
		loaded = load(t, path)
	} else {
		testutil.Must(t, os.WriteFile(path, loaded.image, 0o777))
	}
	t.Setenv("LD_LIBRARY_PATH", filepath.Dir(path))
	t.Cleanup(func() {
		if text := loaded.reset(); text != "" {
			t.Error(text)
		}
	})
	return loaded
}

func build(t testing.TB, path string) {
	t.Helper()
	dir := t.TempDir()
	testutil.Must(t, os.CopyFS(dir, sources))
	files, err := filepath.Glob(filepath.Join(dir, "testdata", "*.c"))
	testutil.Must(t, err)
	// Once a library with that soname is loaded, the loader looks for no other.
	CC(t, append(files, "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-soname,"+libcuda.Name, "-o", path)...)
}

func load(t testing.TB, path string) *Driver {
	t.Helper()
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	testutil.Must(t, err)
	d := new(Driver)
	purego.RegisterLibFunc(&d.SetGPUs, handle, "testSetGPUs")
	purego.RegisterLibFunc(&d.SetMemory, handle, "testSetMemory")
	purego.RegisterLibFunc(&d.Hold, handle, "testHold")
	purego.RegisterLibFunc(&d.Capture, handle, "testCapture")
	purego.RegisterLibFunc(&d.Fail, handle, "testFail")
	purego.RegisterLibFunc(&d.FailurePending, handle, "testFailurePending")
	purego.RegisterLibFunc(&d.reset, handle, "testReset")
	d.image, err = os.ReadFile(path)
	testutil.Must(t, err)
	return d
}
