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

// FreePorts returns TCP ports that nothing will take before the server does. They lie below
// those that the kernel gives to outgoing connections, the server's own among them. The UDP
// port of the same number is held until the test ends, which keeps other tests off.
func FreePorts(t testing.TB, n int) (ports []int) {
	t.Helper()
	for port := 20000; port < 32768 && len(ports) < n; port++ {
		claim, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(Loopback), Port: port})
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(Loopback), Port: port})
		if err != nil {
			continue
		}
		testutil.Must(t, listener.Close())
		ports = append(ports, port)
	}
	testutil.Equal(t, len(ports), n)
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
