package ranks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// environment returns a getenv for settings such as "A=1 B=2".
func environment(settings string) func(string) string {
	return func(name string) string {
		_, value, _ := strings.Cut(" "+settings+" ", " "+name+"=")
		value, _, _ = strings.Cut(value, " ")
		return value
	}
}

func TestFromEnvironment(t *testing.T) {
	const slurm, mpi = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 ", "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 "
	for env, want := range map[string]string{
		"":                                      "0 of 1",
		"SLURM_PROCID=0 SLURM_NTASKS=8":         "0 of 1",
		slurm:                                   "3 of 4",
		slurm + mpi:                             "5 of 6",
		slurm + mpi + "RANK=7 WORLD_SIZE=8":     "7 of 8",
		"JOB_COMPLETION_INDEX=2 WORLD_SIZE=3":   "2 of 3",
		"JOB_COMPLETION_INDEX=2":                "set WORLD_SIZE",
		"WORLD_SIZE=2":                          "RANK is not set",
		"RANK=2 WORLD_SIZE=2":                   "do not name a rank",
		"JOB_COMPLETION_INDEX=x WORLD_SIZE=two": "do not name a rank",
	} {
		rank, world, err := FromEnvironment(environment(env))
		testutil.WantText(t, fmt.Sprint(rank, " of ", world, " ", err), want)
	}
}

func TestLocalRank(t *testing.T) {
	const (
		slurm = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 "
		mpi   = "OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=2 "
	)
	for env, want := range map[string]string{
		"":             "0 <nil>",
		"LOCAL_RANK=3": "3 <nil>",
		slurm:          "1 <nil>",
		slurm + mpi:    "2 <nil>",
		slurm + mpi + "RANK=7 WORLD_SIZE=8 LOCAL_RANK=3":   "3 <nil>",
		slurm + "RANK=5 WORLD_SIZE=8":                      "1 <nil>", // a script has copied Slurm's rank
		slurm + "RANK=21 WORLD_SIZE=32":                    "LOCAL_RANK is not set",
		"JOB_COMPLETION_INDEX=2":                           "LOCAL_RANK is not set",
		"JOB_COMPLETION_INDEX=2 WORLD_SIZE=4 LOCAL_RANK=0": "0 <nil>",
		"LOCAL_RANK=-1":                                    `LOCAL_RANK="-1" does not name`,
		"SLURM_LOCALID=x":                                  `SLURM_LOCALID="x" does not name`,
	} {
		local, err := LocalRank(environment(env))
		testutil.WantText(t, fmt.Sprint(local, " ", err), want)
	}
}
