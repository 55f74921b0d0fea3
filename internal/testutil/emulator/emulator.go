// Package emulator runs, on the loopback interface, a server for each kind of object store.
package emulator

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/internal/testutil/server"
)

// A Store is an empty bucket. The environment of this process, and of those that it
// starts, leads to it until the test ends.
type Store struct {
	URL      string
	Endpoint string
	setenv   func(t testing.TB, endpoint string)
}

// Proxy starts a proxy before the store, and has the environment lead to that.
func (s Store) Proxy(t testing.TB, link proxy.Link) *proxy.Proxy {
	t.Helper()
	p := proxy.Start(t, s.Endpoint, link)
	s.setenv(t, p.URL)
	return p
}

// Each runs a subtest on each server.
func Each(t *testing.T, test func(*testing.T, Store)) {
	for _, s := range []struct {
		name  string
		start func(testing.TB) Store
	}{{"SeaweedFS", SeaweedFS}, {"MinIO", MinIO}, {"GCS", GCS}, {"Azurite", Azurite}} {
		t.Run(s.name, func(t *testing.T) { test(t, s.start(t)) })
	}
}

// SeaweedFS runs the program weed.
func SeaweedFS(t testing.TB) Store { return s3Store(s3test.Start(t)) }

// MinIO runs the program minio.
func MinIO(t testing.TB) Store { return s3Store(s3test.StartMinIO(t)) }

func s3Store(url string) Store { return Store{url, os.Getenv("AWS_ENDPOINT_URL"), s3test.Setenv} }

const bucket = "cairn-test"

func freeEndpoint(t testing.TB) (endpoint, port string) {
	port = fmt.Sprint(server.FreePorts(t, 1)[0])
	return "http://" + server.Loopback + ":" + port, port
}

// GCS runs the program fake-gcs-server, which keeps its objects in memory.
func GCS(t testing.TB) Store {
	t.Helper()
	endpoint, port := freeEndpoint(t)
	cmd := exec.Command("fake-gcs-server", "-scheme=http", "-host="+server.Loopback, "-port="+port, "-backend=memory", "-log-level=error")
	server.Start(t, cmd, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint+"/storage/v1/b", strings.NewReader(`{"name": "`+bucket+`"}`))
		testutil.Must(t, err)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})
	s := Store{"gs://" + bucket, endpoint, func(t testing.TB, endpoint string) { t.Setenv("STORAGE_EMULATOR_HOST", endpoint) }}
	s.setenv(t, endpoint)
	return s
}

// Azurite runs the program azurite-blob, which keeps its blobs in memory.
func Azurite(t testing.TB) Store {
	t.Helper()
	const account = "tester"
	key := base64.StdEncoding.EncodeToString([]byte("test-secret"))
	connection := func(endpoint string) string {
		return fmt.Sprintf("AccountName=%s;AccountKey=%s;BlobEndpoint=%s/%[1]s", account, key, endpoint)
	}
	endpoint, port := freeEndpoint(t)
	cmd := exec.Command("azurite-blob", "--blobHost", server.Loopback, "--blobPort", port, "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent")
	cmd.Env = append(os.Environ(), "AZURITE_ACCOUNTS="+account+":"+key)
	client, err := container.NewClientFromConnectionString(connection(endpoint), bucket, nil)
	testutil.Must(t, err)
	server.Start(t, cmd, func(ctx context.Context) error {
		_, err := client.Create(policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1}), nil)
		return err
	})
	s := Store{"az://" + bucket, endpoint, func(t testing.TB, endpoint string) { t.Setenv("AZURE_STORAGE_CONNECTION_STRING", connection(endpoint)) }}
	s.setenv(t, endpoint)
	return s
}
