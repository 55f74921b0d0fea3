package arrow_test

import (
	"encoding/json"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/hubtest"
	_ "github.com/cairn/cairn/storage/hf"
	_ "github.com/cairn/cairn/storage/httpfs"
)

func TestRowsAreTheSameAtAURL(t *testing.T) {
	web := httptest.NewServer(http.FileServer(http.Dir("testdata")))
	defer web.Close()
	files := make(map[string]string)
	testutil.Must(t, fs.WalkDir(os.DirFS("testdata"), "saved", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			files[name] = string(fixture(t, name))
		}
		return err
	}))
	hubtest.Start(t, "datasets/owner/name").Push("main", files)
	opts := arrow.Options{Options: dataset.Options{Split: "train", CacheDir: t.TempDir(), Logger: testutil.Quiet}}
	for _, url := range []string{web.URL + "/saved/train/data-{00000..00001}-of-00002.arrow?sig=secret", "hf://datasets/owner/name/saved"} {
		testutil.Equal(t, lines(mustRead[json.RawMessage](t, url, opts)), string(fixture(t, "saved.jsonl")))
	}
}
