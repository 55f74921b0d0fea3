package s3test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/testutil"
)

const (
	loopback  = "127.0.0.1"
	bucket    = "cairn-test"
	startTime = 90 * time.Second
)

// Start runs SeaweedFS, the program weed on the PATH, until the test ends. It
// calls [Setenv] for the server and returns the s3:// URL of an empty bucket.
func Start(t testing.TB) (url string) {
	t.Helper()
	weed, err := exec.LookPath("weed")
	if err != nil {
		t.Fatalf("this test needs SeaweedFS 4.18 or later: %v", err)
	}
	dir := t.TempDir()
	args := []string{
		"server", "-dir=" + dir, "-ip=" + loopback, "-ip.bind=" + loopback, "-master.telemetry=false",
		"-s3", "-s3.port.iceberg=0",
		// By default the free disk space decides whether a bucket gets volumes.
		"-master.volumeSizeLimitMB=256", "-volume.max=100",
	}
	services := []string{"s3", "master", "volume", "filer"}
	ports := freePorts(t, 2*len(services))
	for i, service := range services {
		args = append(args, fmt.Sprintf("-%s.port=%d", service, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", service, ports[2*i+1]))
	}
	// The server takes the keys that it accepts from the same variables.
	Setenv(t, fmt.Sprintf("http://%s:%d", loopback, ports[0]))

	var log testutil.Buffer
	cmd := exec.Command(weed, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &log, &log
	server, err := subprocess.Start(cmd)
	testutil.Must(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It is slow to obey SIGTERM.
		<-server.Exited()
		for _, port := range ports {
			removeSockets(port)
		}
	})
	if err := awaitBucket(t.Context(), Client(t), server.Exited()); err != nil {
		t.Fatalf("SeaweedFS did not start: %v\n%s", err, log.String())
	}
	return "s3://" + bucket
}

// freePorts holds all the ports until it has the last, so that they differ.
func freePorts(t testing.TB, n int) (ports []int) {
	t.Helper()
	for range n {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
		testutil.Must(t, err)
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// removeSockets removes the Unix sockets that a killed server leaves for a port.
func removeSockets(port int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
	for _, path := range paths {
		_ = os.Remove(path)
	}
}

// awaitBucket creates the bucket. The server answers before it can store, so it
// is ready only once writes succeed. It takes two, because the second can stall
// for 20 s while the bucket gets its volumes, which would upset a timed test.
func awaitBucket(ctx context.Context, client *s3.Client, exited <-chan struct{}) error {
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	name, key := new(bucket), new("ready")
	once := func(o *s3.Options) { o.RetryMaxAttempts = 1 }
	write := func() error {
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: name, Key: key, Body: strings.NewReader("x")}, once)
		return err
	}
	for {
		// A repeat fails because the bucket exists. A write tells either way.
		_, createErr := client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: name}, once)
		err := errors.Join(write(), write())
		if err == nil {
			_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: name, Key: key})
			return err
		}
		select {
		case <-exited:
			return errors.New("the server exited")
		case <-ctx.Done():
			return errors.Join(createErr, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
