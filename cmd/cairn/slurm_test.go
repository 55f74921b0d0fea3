//go:build integration

package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestSlurm(t *testing.T) {
	scripts, err := filepath.Abs(testutil.Testdata(t, "slurm"))
	testutil.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "bash", filepath.Join(scripts, "cluster.sh"),
		"bash", filepath.Join(scripts, "play.sh"), filepath.Join(scripts, "..", "..", "deploy", "slurm.sbatch"))
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), t.Output(), t.Output()
	testutil.Must(t, cmd.Run())
}
