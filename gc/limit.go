package gc

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// memoryLimit returns the memory limit to use while automatic collection is off.
func memoryLimit(asked, current int64) (int64, error) {
	if asked > 0 {
		return asked, nil
	}
	if current != math.MaxInt64 {
		return current, nil
	}
	total, err := memlimit.FromSystem()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory there is, so set MemoryLimit: %w", err)
	}
	if allowed, err := memlimit.FromCgroup(); err == nil {
		total = min(total, allowed)
	}
	// The rest is for memory that the runtime does not count.
	return int64(total / 10 * 9 / localProcesses()), nil
}

// localProcesses returns how many ranks a launcher says it has put on the machine.
func localProcesses() uint64 {
	for _, name := range []string{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"} {
		if n := largest(os.Getenv(name)); n > 0 {
			return n
		}
	}
	return 1
}

// largest returns the highest count in a list such as Slurm's "8(x3),4", which is
// three machines with 8 ranks and one with 4.
func largest(counts string) (most uint64) {
	for count := range strings.SplitSeq(counts, ",") {
		count, _, _ = strings.Cut(count, "(")
		if n, err := strconv.ParseUint(count, 10, 32); err == nil {
			most = max(most, n)
		}
	}
	return most
}
