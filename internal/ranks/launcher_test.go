package ranks

import (
	"fmt"
	"os"
	"path/filepath"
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
	const (
		slurm = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 "
		mpi   = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 "
		pmi   = "PMI_RANK=1 PMI_SIZE=2 "
		mpich = pmi + "MPI_LOCALRANKID=0 "
		pod   = "JOB_COMPLETION_INDEX=2 "
	)
	for env, want := range map[string]string{
		"":                                    "0 of 1",
		"SLURM_PROCID=0 SLURM_NTASKS=8":       "0 of 1",
		slurm:                                 "3 of 4",
		slurm + mpi:                           "5 of 6",
		slurm + mpi + "RANK=7 WORLD_SIZE=8":   "7 of 8",
		"JOB_COMPLETION_INDEX=2 WORLD_SIZE=3": "2 of 3",
		"JOB_COMPLETION_INDEX=2":              "set WORLD_SIZE",
		mpich:                                 "1 of 2",
		pmi:                                   "1 of 2",
		slurm + mpich:                         "1 of 2",
		slurm + pmi:                           "3 of 4", // inherited from a shell that srun --mpi=pmi2 has started
		slurm + pmi + mpi:                     "5 of 6",
		"PMI_ID=1 MPI_LOCALRANKID=1":          "leave out -pmi-port",
		pod + mpich:                           "1 of 2",
		pod + "WORLD_SIZE=12 JOBSET_JOB_INDEX=2 JOBSET_REPLICAS=3": "10 of 12",
		pod + "WORLD_SIZE=12 JOBSET_JOB_INDEX=2":                   `JOBSET_REPLICAS="" do not name a Job`,
		pod + "WORLD_SIZE=12 JOBSET_REPLICAS=3":                    `JOBSET_JOB_INDEX="" and`,
		pod + "WORLD_SIZE=4 JOBSET_JOB_INDEX=0 JOBSET_REPLICAS=2":  "the pods of all 2 Jobs",
		pod + "WORLD_SIZE=7 JOBSET_JOB_INDEX=0 JOBSET_REPLICAS=2":  "the pods of all 2 Jobs",
		"WORLD_SIZE=2":                          "RANK is not set",
		"RANK=2 WORLD_SIZE=2":                   "do not name a rank",
		"JOB_COMPLETION_INDEX=x WORLD_SIZE=two": "do not name a rank",
	} {
		rank, world, err := FromEnvironment(environment(env))
		testutil.WantText(t, fmt.Sprint(rank, " of ", world, " ", err), want)
	}
}

func TestAJobSetWithoutItsVariables(t *testing.T) {
	for name, want := range map[string]string{
		"lm-workers-1-2.lm":            "Job 1 of the JobSet lm",
		"my-lm-gpu-workers-10-2.my-lm": "Job 10 of the JobSet my-lm",
		"lm-workers-0-2.lm":            "rank 2 <nil>", // may be the only Job
		"lm-sweep-1-2":                 "rank 2 <nil>", // the rest are plain Jobs
		"lm-sweep-1-2.lm-sweep-1":      "rank 2 <nil>",
		"lm-1-2.lm":                    "rank 2 <nil>",
	} {
		host, _, hasSubdomain := strings.Cut(name, ".")
		names := host
		if hasSubdomain {
			names = name + ".default.svc.cluster.local\t" + host
		}
		hosts := filepath.Join(t.TempDir(), "hosts")
		testutil.Must(t, os.WriteFile(hosts, []byte("127.0.0.1\tlocalhost\n10.244.1.5\t"+names+"\n"), 0o600))
		rank, err := podRank(environment("HOSTNAME="+host), hosts, 2, 8)
		testutil.WantText(t, fmt.Sprint("rank ", rank, " ", err), want)

		rank, err = podRank(environment("JOBSET_JOB_INDEX=0 JOBSET_REPLICAS=1 HOSTNAME="+host), hosts, 2, 8)
		testutil.Must(t, err)
		testutil.Equal(t, rank, 2)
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
		slurm + "PMI_RANK=5 PMI_SIZE=16 MPI_LOCALRANKID=3": "3 <nil>",
		slurm + "PMI_RANK=5 PMI_SIZE=8":                    "1 <nil>",
		slurm + "PMI_RANK=0 PMI_SIZE=1":                    "1 <nil>",
		"LOCAL_RANK=-1":                                    `LOCAL_RANK="-1" does not name`,
		"SLURM_LOCALID=x":                                  `SLURM_LOCALID="x" does not name`,
	} {
		local, err := LocalRank(environment(env))
		testutil.WantText(t, fmt.Sprint(local, " ", err), want)
	}
}
