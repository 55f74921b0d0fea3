// Package s3test gives tests an S3 service on the loopback interface, and keeps
// them from reaching any other.
package s3test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/testutil"
)

const accessKey, secretKey = "test-key", "test-secret"

// Setenv points the AWS configuration of this process, and of those it starts,
// at endpoint and at nothing else until the test ends.
func Setenv(t testing.TB, endpoint string) {
	t.Helper()
	// A profile or a service's own endpoint would outrank what is set below.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "") // for its clean-up
			testutil.Must(t, os.Unsetenv(name))
		}
	}
	nothing := filepath.Join(t.TempDir(), "absent")
	t.Setenv("AWS_ACCESS_KEY_ID", accessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretKey)
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", nothing)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", nothing)
}

// Client returns a client for the service that [Start] or [Setenv] has set.
func Client(t testing.TB) *s3.Client {
	t.Helper()
	if !strings.HasPrefix(os.Getenv("AWS_ENDPOINT_URL"), "http://"+loopback+":") {
		t.Fatal("s3test: Client needs Start, or Setenv with a loopback endpoint, first")
	}
	cfg, err := config.LoadDefaultConfig(t.Context())
	testutil.Must(t, err)
	return s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = true })
}
