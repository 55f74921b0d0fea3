//go:build integration

package main

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestIntegrationTensorBoardReadsEachStepOnce(t *testing.T) {
	reader, err := filepath.Abs("testdata/events.py")
	testutil.Must(t, err)
	t.Chdir(t.TempDir())
	export := func() { wantOutput(t, "", "cairn", "metrics", "run", "--format", "tensorboard", "--out", "tb") }
	wantOutput(t, "", "tuner", "--dir", "run", "--steps", "6")
	export()
	wantOutput(t, "", "cairn", "rollback", "run", "--step", "2")
	wantOutput(t, "", "tuner", "--dir", "run", "--steps", "4")
	export()
	wantOutput(t, "{'loss': [(1, 1.25), (2, 0.25), (3, 0.75), (4, 1.75)]}", "python3", reader, "tb")
}

func TestIntegrationPromtoolAcceptsTheMetricsAndTheAlerts(t *testing.T) {
	wantOutput(t, "4 rules found", "promtool", "check", "rules", "../../deploy/prometheus/alerts.yml")
	wantOutput(t, "SUCCESS", "promtool", "test", "rules", "../../deploy/prometheus/alerts_test.yml")

	dir := t.TempDir()
	wantOutput(t, "", "tuner", "--dir", dir)
	server := exec.CommandContext(t.Context(), "cairn", "serve", dir, "--listen", "127.0.0.1:0")
	out, err := server.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	testutil.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.Fields(line)[3], nil)
	testutil.Must(t, err)
	answer, err := http.DefaultClient.Do(request)
	testutil.Must(t, err)
	defer answer.Body.Close()
	var scraped strings.Builder
	check := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	check.Stdin = io.TeeReader(answer.Body, &scraped)
	if complaints, err := check.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, complaints)
	}
	testutil.WantText(t, scraped.String(), "cairn_stalled_seconds{", "cairn_at_risk_seconds{", "cairn_checkpoint_age_seconds{", `state="dead"} 0`)
}
