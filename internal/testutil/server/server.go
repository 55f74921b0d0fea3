// Package server runs a program that a test talks to on the loopback interface.
package server

import (
	"context"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/testutil"
)

// Loopback is the address that servers listen on.
const Loopback = "127.0.0.1"

const startTime = 90 * time.Second

// FreePorts holds all the ports until it has the last, so that they differ.
func FreePorts(t testing.TB, n int) (ports []int) {
	t.Helper()
	for range n {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(Loopback)})
		testutil.Must(t, err)
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// Start runs a command in an empty folder until the test ends. It returns once ready has succeeded.
func Start(t testing.TB, cmd *exec.Cmd, ready func(context.Context) error) {
	t.Helper()
	var log testutil.Buffer
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), &log, &log
	process, err := subprocess.Start(cmd)
	if err != nil {
		t.Fatalf("this test needs a server that .ci/run installs: %v", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // Some are slow to obey SIGTERM.
		<-process.Exited()
	})
	ctx, cancel := context.WithTimeout(t.Context(), startTime)
	defer cancel()
	for err = ready(ctx); err != nil; err = ready(ctx) {
		select {
		case <-process.Exited():
			t.Fatalf("%s exited:\n%s", cmd.Path, log.String())
		case <-ctx.Done():
			t.Fatalf("%s did not start: %v\n%s", cmd.Path, err, log.String())
		case <-time.After(100 * time.Millisecond):
		}
	}
}
