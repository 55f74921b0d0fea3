package dataset_test

import (
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

func TestWebDatasetGroupsAdjacentMembers(t *testing.T) {
	long := strings.Repeat("folder/", 30)
	content := tarOf(
		"a.b/", "", "a.b/1.JPG", "x", "a.b/._1.JPG", "resource fork", "README", "no extension", "a.b/1.seg.png", "",
		long+"é.txt", "y", "a.b/1.txt", "z", "LICENSE", "last",
	) + strings.Repeat("\x00", 4096) + tarOf("a.b/1.txt", "of a second archive")
	want := []dataset.WebSample{
		{Key: "a.b/1", Fields: map[string][]byte{"jpg": []byte("x"), "seg.png": {}}},
		{Key: long + "é", Fields: map[string][]byte{"txt": []byte("y")}},
		{Key: "a.b/1", Fields: map[string][]byte{"txt": []byte("z")}},
		{Key: "a.b/1", Fields: map[string][]byte{"txt": []byte("of a second archive")}},
	}
	for _, content := range []string{content, gzipped(content)} {
		got, err := readAll(dataset.WebDataset(t.Context(), "a", dataset.WebDatasetOptions{Options: files{"a": content}.inMemory(t)}))
		testutil.Must(t, err)
		testutil.Equal(t, got, want)
	}
}

func TestWebDatasetMetadataIsNoSampleUnlessAskedFor(t *testing.T) {
	content := tarOf("__index__", "no extension", "1.txt", "a", "__meta__/stats.json", "{}", "1.cls", "b", "__a.b__", "", "d/__e__/2.txt", "c")
	for _, content := range []string{content, gzipped(content)} {
		keys := func(meta dataset.Metadata) (keys []string, fingerprint string, err error) {
			s, err := dataset.WebDataset(t.Context(), "a", dataset.WebDatasetOptions{Metadata: meta, Options: files{"a": content}.inMemory(t)})
			samples, err := readAll(s, err)
			if err != nil {
				return nil, "", err
			}
			for _, sample := range samples {
				keys = append(keys, sample.Key)
			}
			return keys, s.Fingerprint(), nil
		}
		_, _, err := keys("")
		testutil.WantError(t, err, `"__meta__/stats.json"`, "set Metadata")
		got, fingerprint, err := keys(dataset.SkipMetadata)
		testutil.Must(t, err)
		testutil.Equal(t, got, []string{"1", "d/__e__/2"})
		testutil.WantText(t, fingerprint, "webdataset, metadata=skip, files=1")
		got, fingerprint, err = keys(dataset.KeepMetadata)
		testutil.Must(t, err)
		testutil.Equal(t, got, []string{"1", "__meta__/stats", "1", "__a", "d/__e__/2"})
		testutil.WantText(t, fingerprint, "webdataset, files=1")
	}
}
