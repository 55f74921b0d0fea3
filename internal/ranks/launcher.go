package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
)

// launchers lists the variables of each launcher, the innermost first: torchrun
// may run under mpirun, and either under Slurm or Kubernetes.
var launchers = []struct{ rank, world, local string }{
	{"RANK", "WORLD_SIZE", "LOCAL_RANK"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
	// SLURM_NTASKS would not do: it is also set in a batch script that runs one process.
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
	{"JOB_COMPLETION_INDEX", "WORLD_SIZE", ""},
}

// FromEnvironment returns the rank and the world size that a launcher has set,
// or 0 and 1.
func FromEnvironment(getenv func(string) string) (rank, world int, err error) {
	for _, l := range launchers {
		if getenv(l.rank) == "" || getenv(l.world) == "" {
			continue
		}
		rank, rankErr := strconv.Atoi(getenv(l.rank))
		world, worldErr := strconv.Atoi(getenv(l.world))
		if rankErr != nil || worldErr != nil || rank < 0 || rank >= world {
			return 0, 0, fmt.Errorf("%s=%q and %s=%q do not name a rank", l.rank, getenv(l.rank), l.world, getenv(l.world))
		}
		return rank, world, nil
	}
	// Half a setting would have every process train alone on the same data.
	if getenv("JOB_COMPLETION_INDEX") != "" {
		return 0, 0, fmt.Errorf("this is pod %s of an Indexed Job, whose size Kubernetes does not pass on: set WORLD_SIZE, or Options.World",
			getenv("JOB_COMPLETION_INDEX"))
	}
	if size := getenv("WORLD_SIZE"); size != "" && size != "1" {
		return 0, 0, fmt.Errorf("WORLD_SIZE is %s, but RANK is not set: set it, or Options.World", size)
	}
	return 0, 1, nil
}

// LocalRank returns this process's number among the ranks on its machine, as a
// launcher has set it. For a process that runs alone it is 0.
func LocalRank(getenv func(string) string) (int, error) {
	var innermost string
	for _, l := range launchers {
		rank, value := getenv(l.rank), getenv(l.local)
		innermost = cmp.Or(innermost, rank)
		// An outer launcher that gives another rank started our parent, and has
		// told all of its children the same local rank.
		if value == "" || rank != "" && rank != innermost {
			continue
		}
		local, err := strconv.Atoi(value)
		if err != nil || local < 0 {
			return 0, fmt.Errorf("%s=%q does not name a local rank", l.local, value)
		}
		return local, nil
	}
	if _, world, err := FromEnvironment(getenv); err != nil || world > 1 {
		return 0, errors.New("this is one of several ranks, but LOCAL_RANK is not set")
	}
	return 0, nil
}

// LocalEnvironment returns the variables that place a process among ranks which all run
// on this machine.
func LocalEnvironment(rank, world int) []string {
	return []string{fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", world), fmt.Sprint("LOCAL_RANK=", rank), fmt.Sprint("LOCAL_WORLD_SIZE=", world)}
}
