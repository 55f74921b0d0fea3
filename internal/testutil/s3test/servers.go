package s3test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/testutil/server"
)

const (
	loopback = server.Loopback
	bucket   = "cairn-test"
)

// Start runs SeaweedFS 4.18 or later, the program weed on the PATH, until the test ends. It
// calls [Setenv] for the server and returns the s3:// URL of an empty bucket.
func Start(t testing.TB) (url string) {
	t.Helper()
	args := []string{
		"server", "-dir=" + t.TempDir(), "-ip=" + loopback, "-ip.bind=" + loopback, "-master.telemetry=false",
		"-s3", "-s3.port.iceberg=0",
		// By default the free disk space decides whether a bucket gets volumes.
		"-master.volumeSizeLimitMB=256", "-volume.max=100",
	}
	services := []string{"s3", "master", "volume", "filer"}
	ports := server.FreePorts(t, 2*len(services))
	for i, service := range services {
		args = append(args, fmt.Sprintf("-%s.port=%d", service, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", service, ports[2*i+1]))
	}
	t.Cleanup(func() {
		for _, port := range ports {
			removeSockets(port)
		}
	})
	// The server takes the keys that it accepts from the variables that Setenv sets.
	return start(t, exec.Command("weed", args...), ports[0])
}

// StartMinIO is [Start] for the program minio.
func StartMinIO(t testing.TB) (url string) {
	t.Helper()
	port := server.FreePorts(t, 1)[0]
	cmd := exec.Command("minio", "server", "--quiet", fmt.Sprintf("--address=%s:%d", loopback, port), "--certs-dir=certs", "data")
	cmd.Env = append(os.Environ(), "MINIO_ROOT_USER="+accessKey, "MINIO_ROOT_PASSWORD="+secretKey, "MINIO_BROWSER=off", "MINIO_UPDATE=off")
	return start(t, cmd, port)
}

func start(t testing.TB, cmd *exec.Cmd, port int) (url string) {
	t.Helper()
	Setenv(t, fmt.Sprintf("http://%s:%d", loopback, port))
	client := Client(t)
	server.Start(t, cmd, func(ctx context.Context) error { return createBucket(ctx, client) })
	return "s3://" + bucket
}

// removeSockets removes the Unix sockets that a killed SeaweedFS leaves for a port.
func removeSockets(port int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
	for _, path := range paths {
		_ = os.Remove(path)
	}
}

// createBucket succeeds only once writes do, since SeaweedFS answers before it can store. It takes two,
// because the second can stall for 20 s while the bucket gets its volumes, which would upset a timed test.
func createBucket(ctx context.Context, client *s3.Client) error {
	name, key := new(bucket), new("ready")
	once := func(o *s3.Options) { o.RetryMaxAttempts = 1 }
	write := func() error {
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: name, Key: key, Body: strings.NewReader("x")}, once)
		return err
	}
	// A repeat fails because the bucket exists. A write tells either way.
	_, createErr := client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: name}, once)
	if err := errors.Join(write(), write()); err != nil {
		return errors.Join(createErr, err)
	}
	_, err := client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: name, Key: key})
	return err
}
