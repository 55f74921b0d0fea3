package libcuda_test

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/internal/testutil"
)

func TestLoadNamesWhatIsMissing(t *testing.T) {
	if runtime.GOOS != "linux" {
		_, err := libcuda.Load(libcuda.Name)
		testutil.WantError(t, err, "needs Linux")
		return
	}
	absent := filepath.Join(t.TempDir(), libcuda.Name)
	_, err := libcuda.Load(absent)
	testutil.WantError(t, err, absent, "No such file")

	_, err = libcuda.Load("libc.so.6")
	testutil.WantError(t, err, "too old", "cuGetErrorName")
}
