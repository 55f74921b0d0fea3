package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
)

// A launcher is the variables in which one tells a process its rank, the world size and its local rank.
type launcher struct {
	rank, world, local string
	// mark, if not empty, tells the launcher from others that set the same variables.
	mark string
}

// launchers lists the innermost first: torchrun may run under mpirun, and either
// under Slurm or Kubernetes.
var launchers = []launcher{
	{rank: "RANK", world: "WORLD_SIZE", local: "LOCAL_RANK"},
	{rank: "OMPI_COMM_WORLD_RANK", world: "OMPI_COMM_WORLD_SIZE", local: "OMPI_COMM_WORLD_LOCAL_RANK"},
	// Hydra, the mpiexec of MPICH and Intel MPI. `srun --mpi=pmi2` sets PMI_RANK too, and a
	// later srun without that plugin hands the same value to all of its tasks.
	{rank: "PMI_RANK", world: "PMI_SIZE", local: "MPI_LOCALRANKID", mark: "MPI_LOCALRANKID"},
	// SLURM_NTASKS would not do: it is also set in a batch script that runs one process.
	{rank: "SLURM_PROCID", world: "SLURM_STEP_NUM_TASKS", local: "SLURM_LOCALID"},
	{rank: "PMI_RANK", world: "PMI_SIZE"},
	{rank: podIndex, world: "WORLD_SIZE"},
}

// rankIn returns the rank that the launcher has set, or "".
func (l launcher) rankIn(getenv func(string) string) string {
	if l.mark != "" && getenv(l.mark) == "" {
		return ""
	}
	return getenv(l.rank)
}

// FromEnvironment returns the rank and the world size that a launcher has set,
// or 0 and 1.
func FromEnvironment(getenv func(string) string) (rank, world int, err error) {
	for _, l := range launchers {
		if l.rankIn(getenv) == "" || getenv(l.world) == "" {
			continue
		}
		rank, world, ok := parseIndex(getenv(l.rank), getenv(l.world))
		if !ok {
			return 0, 0, fmt.Errorf("%s=%q and %s=%q do not name a rank", l.rank, getenv(l.rank), l.world, getenv(l.world))
		}
		if l.rank == podIndex {
			rank, err = podRank(getenv, hostsFile, rank, world)
		}
		return rank, world, err
	}
	// Half a setting would have every process train alone on the same data.
	if getenv(podIndex) != "" {
		return 0, 0, fmt.Errorf("this is pod %s of an Indexed Job, whose size Kubernetes does not pass on: set WORLD_SIZE, or Options.World",
			getenv(podIndex))
	}
	if getenv("PMI_ID") != "" {
		return 0, 0, fmt.Errorf("this is process %s of an mpiexec that does not pass on its size: leave out -pmi-port, or set Options.World", getenv("PMI_ID"))
	}
	if size := getenv("WORLD_SIZE"); size != "" && size != "1" {
		return 0, 0, fmt.Errorf("WORLD_SIZE is %s, but RANK is not set: set it, or Options.World", size)
	}
	return 0, 1, nil
}

// parseIndex parses a count, and an index from 0 that is below it.
func parseIndex(indexText, countText string) (index, count int, ok bool) {
	index, indexErr := strconv.Atoi(indexText)
	count, countErr := strconv.Atoi(countText)
	return index, count, indexErr == nil && countErr == nil && index >= 0 && index < count
}

// LocalRank returns this process's number among the ranks on its machine, as a
// launcher has set it. For a process that runs alone it is 0.
func LocalRank(getenv func(string) string) (int, error) {
	var innermost string
	for _, l := range launchers {
		rank, value := l.rankIn(getenv), getenv(l.local)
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
func LocalEnvironment(rank, world int, masterPort string) []string {
	return []string{
		fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", world), fmt.Sprint("LOCAL_RANK=", rank), fmt.Sprint("LOCAL_WORLD_SIZE=", world),
		"MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + masterPort,
	}
}

// MasterPort returns a port that is free on this machine, for PyTorch's ranks to meet at.
// Each start gets a new one, since the last may still be closing.
func MasterPort(ctx context.Context) string {
	if given := os.Getenv("MASTER_PORT"); given != "" {
		return given
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "29500" // PyTorch's default
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}
