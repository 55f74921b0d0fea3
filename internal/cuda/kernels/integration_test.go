//go:build integration

package kernels

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestPTXAssembles(t *testing.T) {
	for _, gpu := range []string{"sm_75", "sm_90", "sm_120"} {
		out, err := exec.CommandContext(t.Context(), "ptxas", "--verbose", "--warning-as-error", "--gpu-name", gpu,
			"--output-file", filepath.Join(t.TempDir(), "kernels.cubin"), "kernels.ptx").CombinedOutput()
		if err != nil {
			t.Fatalf("ptxas: %v\n%s", err, out)
		}
		testutil.WantText(t, string(out), "'spin' for '"+gpu, "'fold' for '"+gpu)
	}
}
