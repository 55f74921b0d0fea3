//go:build integration

package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/iterstate/journal"
)

// The ways in which a proxy before S3 behaves.
const (
	passing = iota
	dropping
	silent
	careless // of If-None-Match
)

// startFlakyS3 returns the URL of a bucket, and the switch of the proxy before it.
func startFlakyS3(t *testing.T) (string, *atomic.Int32) {
	bucket, mode := s3test.Start(t), new(atomic.Int32)
	service, err := url.Parse(os.Getenv("AWS_ENDPOINT_URL"))
	testutil.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(service)
	proxy.ModifyResponse = func(r *http.Response) error {
		if mode.Load() == careless && r.StatusCode == http.StatusPreconditionFailed {
			r.StatusCode, r.Body = http.StatusOK, http.NoBody
			r.Header.Set("Content-Length", "0")
		}
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch mode.Load() {
		case silent:
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		case dropping:
			panic(http.ErrAbortHandler)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s3test.Setenv(t, server.URL)
	return bucket, mode
}

// startFaulty returns once the job has saved.
func startFaulty(t *testing.T, dir, store string) (*exec.Cmd, *testutil.Buffer) {
	cmd, log := exec.CommandContext(t.Context(), "faulty", "--dir", dir, "--store", store, "--save-every", "100", "--pause", "10ms"), new(testutil.Buffer)
	cmd.Stderr = log
	testutil.Must(t, cmd.Start())
	awaitText(t, log, "saved step=100")
	return cmd, log
}

func awaitText(t *testing.T, log *testutil.Buffer, text string) {
	t.Helper()
	for i := 0; i < 600 && !strings.Contains(log.String(), text); i++ {
		time.Sleep(100 * time.Millisecond)
	}
	testutil.WantText(t, log.String(), text)
}

func TestIntegrationFaultsOfS3(t *testing.T) {
	bucket, mode := startFlakyS3(t)
	t.Run("down for 45 seconds", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "run")
		job, log := startFaulty(t, dir, bucket+"/down")
		mode.Store(dropping)
		back := time.After(45 * time.Second)
		awaitText(t, log, "cannot save; going on")
		time.Sleep(5 * time.Second)
		wantOutput(t, "failing for", "cairn", "status", dir)
		<-back
		mark, err := journal.ReadCursor(rundir.JournalDir(dir, 0))
		testutil.Must(t, err)
		testutil.Equal(t, mark.Step > 500, true)

		mode.Store(passing)
		awaitText(t, log, "the store works again")
		testutil.Must(t, job.Process.Signal(syscall.SIGTERM))
		testutil.WantError(t, job.Wait(), "exit status 75")
		wantOutput(t, "ok", "cairn", "verify", dir)
		t.Log(log)
	})
	t.Run("silent", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "run")
		job, log := startFaulty(t, dir, bucket+"/silent")
		mode.Store(silent)
		awaitText(t, log, "waiting for the store")
		testutil.Must(t, job.Process.Signal(syscall.SIGTERM))
		scheduler := time.AfterFunc(30*time.Second, func() { _ = job.Process.Kill() })
		defer scheduler.Stop()
		wantOutput(t, "no answer", "cairn", "status", dir)
		testutil.WantError(t, job.Wait(), "exit status 1")
		testutil.WantText(t, log.String(), "giving up on the store because of a signal")
		t.Log(log)
	})
	t.Run("careless", func(t *testing.T) {
		mode.Store(careless)
		out, err := combined(t, "faulty", "--dir", t.TempDir(), "--store", bucket+"/careless", "--steps", "1")
		testutil.WantError(t, err, "exit status 1")
		testutil.WantText(t, out, "If-None-Match")
	})
}
