//go:build integration

package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/cairn/cairn/internal/testutil"
)

// inRig reports whether the test is running in a cluster of testdata/rigs. If not, it
// starts that cluster, and runs the test there with some flags.
func inRig(t testing.TB, rig string, flags ...string) bool {
	if os.Getenv("CAIRN_TEST_RIG") == rig {
		return true
	}
	script, err := filepath.Abs(testutil.Testdata(t, "rigs/"+rig+".sh"))
	testutil.Must(t, err)
	self, err := os.Executable()
	testutil.Must(t, err)
	here, err := os.Getwd()
	testutil.Must(t, err)
	// The cluster's sockets need a short path.
	dir, err := os.MkdirTemp("", rig) //nolint:usetesting // See above.
	testutil.Must(t, err)
	defer os.RemoveAll(dir)
	cmd := exec.CommandContext(t.Context(), "bash", slices.Concat([]string{script, "env", "-C", here, self, "-test.timeout=15m"}, flags)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), "CAIRN_TEST_RIG="+rig), os.Stdout, os.Stdout
	testutil.Must(t, cmd.Run())
	return false
}

func deployed(t testing.TB, name string) string {
	path, err := filepath.Abs(filepath.Join("..", "..", "deploy", name))
	testutil.Must(t, err)
	return path
}

// The scripts of each folder share a cluster.
func TestIntegrationSlurm(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"jobs", "nodes"} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			if !inRig(t, "slurm", "-test.run=^"+t.Name()+"$", fmt.Sprint("-test.v=", testing.Verbose()), "-test.parallel=4") {
				return
			}
			params := scripts(t, "slurm/"+folder)
			params.Setup = func(env *testscript.Env) error {
				env.Vars = append(env.Vars, "SLURM_CONF="+os.Getenv("SLURM_CONF"), "SCRIPT="+deployed(t, "slurm.sbatch"))
				return nil
			}
			testscript.Run(t, params)
		})
	}
}

// BenchmarkCrashToNextStep kills a rank of a job on three nodes, whose ranks meet in each step. It
// measures from the kill until all have done a step again. The checkpoint is a few bytes, and a step 5 ms.
func BenchmarkCrashToNextStep(b *testing.B) {
	if !inRig(b, "slurm", "-test.run=^$", "-test.bench=CrashToNextStep", "-test.benchtime="+flag.Lookup("test.benchtime").Value.String()) {
		b.SkipNow()
	}
	for _, ranks := range []int{1, 4} {
		b.Run(fmt.Sprintf("3x%d", ranks), func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				took = append(took, crashToNextStep(b, ranks, len(took)%(3*ranks)))
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[len(took)/2].Seconds(), "median-s")
			b.ReportMetric(took[len(took)-1].Seconds(), "worst-s")
		})
	}
}

func crashToNextStep(b *testing.B, ranks, victim int) time.Duration {
	// The crash comes once the supervisors have slowed their polls.
	cmd := exec.CommandContext(b.Context(), "srun", strings.Fields(fmt.Sprintf("--nodes 3 cairn run --dir run --ranks %d -- "+
		"faulty -dir run -batch 12 -all-reduce -timed -steps 310 -save-every 100 -fault kill -at 305 -rank %d -once killed", ranks, victim))...)
	cmd.Dir = b.TempDir()
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	last := make(map[string]int64)
	for _, m := range regexp.MustCompile(`(crashed|stepped) (\d+)`).FindAllStringSubmatch(string(out), -1) {
		at, _ := strconv.ParseInt(m[2], 10, 64)
		last[m[1]] = max(last[m[1]], at)
	}
	if last["crashed"] == 0 || last["stepped"] < last["crashed"] {
		b.Fatalf("no step followed a crash: %s", out)
	}
	return time.Duration(last["stepped"] - last["crashed"])
}
