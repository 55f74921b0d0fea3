package testutil

import (
	"os/exec"
	"slices"
	"testing"
)

// MPI returns a command that runs an MPI launcher, or a script that starts one. Launchers
// listen on every interface, so it gets a network that has only loopback. That needs Linux,
// unshare and ip. The command's process is the given program's own.
func MPI(t testing.TB, env []string, args ...string) *exec.Cmd {
	isolate := []string{"--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	cmd := exec.CommandContext(t.Context(), "unshare", slices.Concat(isolate, args)...)
	cmd.Env = slices.Concat(env, []string{
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_oob_tcp_if_include=lo",
	})
	return cmd
}
