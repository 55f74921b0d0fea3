package datasets_test

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/cli/datasets"
	"github.com/cairn/cairn/internal/testutil"
)

func TestPublicSamplesAreToldApartAndShown(t *testing.T) {
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	for name, want := range map[string]struct {
		format  string
		samples int64
		first   string
	}{
		"text":                  {"lines", 32_777, `"First Citizen:"`},
		"nanogpt":               {"tokens", 111_540, `[12]`},
		"megatron":              {"documents", 100, `[10560,19248,7733,`},
		"mds/color":             {"mds", 100, `{"_id":0,"color":"`},
		"mds/multishard":        {"mds", 9_999, `{"dummy_text":"Dummy text 1","id":1}`},
		"webdataset/sample.tgz": {"webdataset", 90, `"png":{"base64":"iVBORw0KGgo`},
		"tfrecord":              {"tfrecord", 4, `{"x_byte":["test str"],"x_float":[0,1,`},
		"json/identity.json":    {"jsonl", 91, `"instruction"`},
		"jsonl/test.jsonl.zst":  {"jsonl", 1, `"this is a test"`},
	} {
		c, err := datasets.Open(t.Context(), []string{testutil.Sample(t, name)}, datasets.Options{})
		testutil.Must(t, err)
		info, err := c.Info(t.Context(), func(int64, int64) {})
		testutil.Must(t, err)
		testutil.Equal(t, info.Format, want.format)
		testutil.Equal(t, info.Samples, want.samples)
		var first strings.Builder
		testutil.Must(t, c.IDs(t.Context(), []int64{0}, func(_ int64, sample json.RawMessage) error {
			_, err := first.Write(sample)
			return err
		}))
		testutil.WantText(t, first.String(), want.first)
		testutil.Must(t, c.Close())
	}
}

func TestArraysAreShownByRows(t *testing.T) {
	for _, c := range []struct{ name, format, second string }{
		{"tokens", "", "[8,9,10,11,12,13,14,15]"},
		{"tokens_fortran", "tokens", "[8,9,10,11,12,13,14,15]"},
		{"tokens_cube", "", "[8,9,10,11,12,13,14,15]"},
		{"floats", "", `[-2.5,"+Inf"]`},
		{"mask", "", "[0]"},
	} {
		set, err := datasets.Open(t.Context(), []string{"../../../dataset/testdata/" + c.name + ".npy"}, datasets.Options{Format: c.format})
		testutil.Must(t, err)
		row, err := set.Get(t.Context(), 1)
		testutil.Must(t, err)
		testutil.Equal(t, strings.TrimSpace(string(row)), c.second)
		testutil.Must(t, set.Close())
	}
}

func TestARangePastTheLastFileOfAStreamIsRefused(t *testing.T) {
	path := t.TempDir() + "/a.txt"
	testutil.Must(t, os.WriteFile(path, []byte("text"), 0o666))
	c, err := datasets.Open(t.Context(), []string{path}, datasets.Options{Options: dataset.Options{Stream: true}})
	testutil.Must(t, err)
	defer c.Close()
	err = c.Range(t.Context(), dataset.ShardStride, math.MaxInt64, func(int64, json.RawMessage) error { return nil })
	testutil.WantError(t, err, "no sample 10000000000 in a stream of 1 files")
}
