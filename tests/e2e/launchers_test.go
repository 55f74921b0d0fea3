//go:build integration

package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func TestIntegrationTheDocumentedCommandsSave(t *testing.T) {
	commands := map[string][]string{
		"OpenMPI": {"sh", "-c", documented(t, "Open MPI")},
		"MPICH":   strings.Fields(documented(t, "MPICH")),
	}
	// Where both are installed, mpiexec is Open MPI's.
	if path, err := exec.LookPath(commands["MPICH"][0] + ".mpich"); err == nil {
		commands["MPICH"][0] = path
	}
	// The cases mostly sleep, so all run at once, which t.Parallel would not allow on few cores.
	var cases sync.WaitGroup
	for name, command := range commands {
		cases.Go(func() {
			t.Run(name+"/SIGTERM", func(t *testing.T) {
				preemptLauncher(t, command, func(pid int) error { return syscall.Kill(pid, syscall.SIGTERM) })
			})
		})
		cases.Go(func() {
			t.Run(name+"/Ctrl-C", func(t *testing.T) {
				preemptLauncher(t, command, func(pid int) error { return syscall.Kill(-pid, syscall.SIGINT) })
			})
		})
	}
	cases.Wait()
}

// documented returns the first shell block under a heading of the page on launchers.
func documented(t *testing.T, heading string) string {
	page, err := os.ReadFile("../../docs/reference/launchers.md")
	testutil.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	_, block, _ := strings.Cut(section, "```sh\n")
	block, _, found := strings.Cut(block, "```")
	if !found {
		t.Fatalf("the page has no command for %s", heading)
	}
	return block
}

// preemptLauncher runs a command that starts ./train on four ranks, and signals it at the
// start of a step that takes four seconds.
func preemptLauncher(t *testing.T, command []string, signal func(pid int) error) {
	c, stepping := newCluster(t, ""), make(chan struct{})
	b := startBarrier(t, 4, func(round int) {
		if round == 1 {
			close(stepping)
		}
		time.Sleep(4 * time.Second)
	})
	rank := c.command(b, 5)
	cmd := testutil.MPI(t, rank.Env, command...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.TempDir(), t.Output(), t.Output(), &syscall.SysProcAttr{Setpgid: true}
	train := fmt.Sprintf("#!/bin/sh\nexec '%s'\n", strings.Join(rank.Args, "' '"))
	testutil.Must(t, os.WriteFile(filepath.Join(cmd.Dir, "train"), []byte(train), 0o700))
	testutil.Must(t, cmd.Start())

	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case <-stepping:
		testutil.Must(t, signal(cmd.Process.Pid))
	case err := <-exited:
		t.Fatalf("the launcher has ended before the first step: %v", err)
	}
	err, passed := <-exited, b.Stop(t)
	testutil.WantError(t, err, "exit status 75")
	c.wantUnbroken(passed[len(passed)-1])
}
