package subprocess

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// marked returns the processes that were started with an entry in their environment.
func marked(entry string) (pids []int) {
	processes, _ := os.ReadDir("/proc")
	for _, p := range processes {
		pid, err := strconv.Atoi(p.Name())
		if err != nil {
			continue
		}
		environment, _ := os.ReadFile("/proc/" + p.Name() + "/environ")
		if slices.Contains(strings.Split(string(environment), "\x00"), entry) {
			pids = append(pids, pid)
		}
	}
	return pids
}
