package parquet_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cairn/cairn/internal/testutil/hubtest"
	_ "github.com/cairn/cairn/storage/hf"
	_ "github.com/cairn/cairn/storage/httpfs"
)

func TestRowsAreTheSameAtAURL(t *testing.T) {
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	web := httptest.NewServer(http.FileServer(http.Dir("testdata")))
	defer web.Close()
	hubtest.Start(t, "datasets/owner/name").Push("main", map[string]string{"data/train-0.parquet": string(readFile(t, "testdata/tiny_pages.parquet"))})
	for _, url := range []string{web.URL + "/v2.parquet?sig=secret", "hf://datasets/owner/name", "hf://datasets/owner/name/data/train-*.parquet"} {
		wantRows(t, url, "testdata/rows.jsonl")
	}
}
