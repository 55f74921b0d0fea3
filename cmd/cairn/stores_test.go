package main

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
)

func combined(t *testing.T, name string, args ...string) (string, error) {
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	return string(out), err
}

func wantOutput(t *testing.T, want string, name string, args ...string) {
	t.Helper()
	out, err := combined(t, name, args...)
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	testutil.WantText(t, out, want)
}

func TestCommandsSpeakEachDialect(t *testing.T) {
	testutil.Slow(t)
	for url, c := range map[string]struct {
		mock proxy.Fault
		host string
	}{
		"s3+gcs://bucket/run":                   {s3test.Google, "127.0.0.1"},
		"s3+oss://bucket/run":                   {s3test.Alibaba, "localhost"},
		"s3+virtual://bucket/run":               {s3test.VirtualHost, "localhost"},
		"s3://" + s3test.ExpressBucket + "/run": {s3test.Express, "127.0.0.1"},
	} {
		t.Run(url, func(t *testing.T) {
			f := s3test.StartFake(t, c.mock)
			s3test.Setenv(t, strings.Replace(f.URL, "127.0.0.1", c.host, 1))
			// As their proxy, the fake gets the requests for bucket.localhost without a look-up of that name.
			for _, name := range []string{"HTTP_PROXY", "http_proxy"} {
				t.Setenv(name, f.URL)
			}
			for _, name := range []string{"NO_PROXY", "no_proxy"} {
				t.Setenv(name, "")
			}
			dir := filepath.Join(t.TempDir(), "run")
			wantOutput(t, "did 4 steps", "faulty", "--dir", dir, "--store", url, "--steps", "4", "--save-every", "2")
			wantOutput(t, "finished", "cairn", "status", url)
			wantOutput(t, "removed step-000000002.a1", "cairn", "prune", dir, "--keep", "1")
			wantOutput(t, "step-000000004.a1", "cairn", "verify", dir)
		})
	}
}

func TestSupervisorsMeetOnAStoreThatTakesOneWriteASecondToAKey(t *testing.T) {
	testutil.Slow(t)
	s3test.StartFake(t, s3test.R2())
	t.Setenv("MASTER_ADDR", "127.0.0.1")
	const url = "s3://bucket/run"
	top, outputs := t.TempDir(), make([]string, 2)
	var nodes errgroup.Group
	for node := range outputs {
		nodes.Go(func() (err error) {
			dir := filepath.Join(top, strconv.Itoa(node))
			outputs[node], err = combined(t, "cairn", "run", "--dir", dir, "--meet-at", url, "--nodes", "2", "--node-rank", strconv.Itoa(node), "--",
				"faulty", "-dir", dir, "-store", url, "-all-reduce", "-steps", "8", "-save-every", "2", "-fault", "kill", "-at", "6", "-rank", "1", "-once", filepath.Join(top, "killed"))
			return err
		})
	}
	err := nodes.Wait()
	t.Log(strings.Join(outputs, "\n"))
	testutil.Must(t, err)
	testutil.WantText(t, outputs[0], "restarting", "attempt=2", "the run is finished")
}
