package serve

import (
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func train(t *testing.T, dir string, steps int64) {
	run, err := cairn.Open(t.Context(), dir, cairn.Options{Resume: cairn.FromCursor, MaxSteps: steps, Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer run.Close()
	data, err := loader.New(loader.FromSlice(make([]int, 100)), loader.Options{})
	testutil.Must(t, err)
	defer data.Close()
	for batch, err := range cairn.Batches(t.Context(), run, data) {
		testutil.Must(t, err)
		run.Log("loss", 1/float64(batch.Step))
		run.Log("a\"} 1\n", math.NaN())
	}
}

func ask(t *testing.T, h http.Handler, method, url string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	h.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), method, url, nil))
	return answer
}

func TestTheAnswersFollowTheRuns(t *testing.T) {
	t.Chdir(t.TempDir())
	train(t, "runs/a", 2)
	h := Handler([]string{"runs", "gone"})
	body := func(url string) string { return ask(t, h, http.MethodGet, url).Body.String() }
	testutil.WantText(t, body("/metrics"), `cairn_step{run="runs/a"} 2`, `cairn_state{run="runs/a",state="finished"} 1`, `cairn_readable{run="gone"} 0`,
		`cairn_metric{name="loss",run="runs/a"} 0.5`, `cairn_metric{name="a\"} 1\n",run="runs/a"} NaN`, `cairn_steps_per_second{run="runs/a"} 0`)
	testutil.WantText(t, body("/"), "0.5 at step 2", "gone: no such file")

	train(t, "runs/a", 4)
	train(t, "runs/b", 1)
	time.Sleep(freshFor)
	testutil.WantText(t, body("/metrics"), `cairn_step{run="runs/a"} 4`, `cairn_restarts{run="runs/a"} 1`, `cairn_step{run="runs/b"} 1`)
	testutil.WantText(t, body("/"), "2 runs", `"1 1 1;2 2 0.5;3 3 0.333333;4 4 0.25"`)
}

func TestNothingElseIsServed(t *testing.T) {
	dir := t.TempDir()
	train(t, dir, 1)
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o666))
	h := LocalOnly(Handler([]string{dir}))
	for request, want := range map[[2]string]int{
		{"GET", "http://localhost:7477/"}:        http.StatusOK,
		{"HEAD", "http://[::1]:7477/metrics"}:    http.StatusOK,
		{"GET", "http://127.0.0.1/notes.txt"}:    http.StatusNotFound,
		{"GET", "http://127.0.0.1/debug/pprof/"}: http.StatusNotFound,
		{"POST", "http://127.0.0.1/"}:            http.StatusMethodNotAllowed,
		{"GET", "http://localhost.example.com/"}: http.StatusForbidden,
	} {
		if got := ask(t, h, request[0], request[1]).Code; got != want {
			t.Errorf("%v: got %d, want %d", request, got, want)
		}
	}
}
