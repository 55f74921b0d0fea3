package arrow_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

type identified struct{ ID int }

func TestAFolderFromSaveToDisk(t *testing.T) {
	store, err := storage.Dir(".")
	testutil.Must(t, err)
	for _, opts := range []dataset.Options{{}, {Storage: store, CacheDir: t.TempDir()}} {
		log := new(testutil.Buffer)
		opts.Logger = log.Warnings()
		want := string(fixture(t, "saved.jsonl"))
		testutil.Equal(t, lines(mustRead[json.RawMessage](t, "testdata/saved/train", arrow.Options{Options: opts})), want)
		testutil.Equal(t, mustRead[identified](t, "testdata/saved/train/data-00001*", arrow.Options{Options: opts}), []identified{{3}, {1}})

		_, err := read[identified](t, "testdata/saved", arrow.Options{Options: opts})
		testutil.WantError(t, err, `the splits ["holdout" "train"]`)
		opts.Split = "train"
		testutil.Equal(t, lines(mustRead[json.RawMessage](t, "testdata/saved", arrow.Options{Options: opts})), want)
		opts.Split = "holdout"
		testutil.Equal(t, mustRead[identified](t, "testdata/saved", arrow.Options{Options: opts}), []identified{{9}})
		testutil.Equal(t, log.String(), "")
	}
}

func TestTheStateSaysWhichFilesCount(t *testing.T) {
	dir, log := t.TempDir(), new(testutil.Buffer)
	testutil.Must(t, os.CopyFS(dir, os.DirFS("testdata/saved/train")))
	with := func(state string) ([]identified, error) {
		testutil.Must(t, os.WriteFile(dir+"/state.json", []byte(state), 0o666))
		return read[identified](t, dir, arrow.Options{Options: dataset.Options{Logger: log.Warnings()}})
	}
	const first, second = `{"filename": "data-00000-of-00002.arrow"}`, `{"filename": "data-00001-of-00002.arrow"}`
	got, err := with(`{"_data_files": [` + second + "," + first + `]}`)
	testutil.Must(t, err)
	testutil.Equal(t, got, []identified{{3}, {1}, {5}, {0}})
	got, err = with(`{"_data_files": [` + second + `]}`)
	testutil.Must(t, err)
	testutil.Equal(t, got, []identified{{3}, {1}})
	testutil.WantText(t, log.String(), "does not list", "data-00000-of-00002.arrow")

	_, err = with(`{"_data_files": [{"filename": "lost.arrow"}]}`)
	testutil.WantIs(t, err, fs.ErrNotExist)
	for state, want := range map[string]string{
		`{"_data_files": [{"filename": "../a.arrow"}]}`:  "leaves the folder",
		`{"_data_files": [` + first + "," + first + `]}`: "named twice",
		`{"_indices_data_files": [{}]}`:                  "a file of indices",
		`{"_data_files": [`:                              "state.json: unexpected end",
	} {
		_, err = with(state)
		testutil.WantError(t, err, want)
	}
}

func openNumbers(t *testing.T, pattern string, opts arrow.Options) *arrow.Set[int] {
	t.Helper()
	opts.Columns = []string{"x"}
	s, err := arrow.Open[int](t.Context(), pattern, opts)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, s.Close()) })
	return s
}

func TestBatchesAreBlocksThatResume(t *testing.T) {
	opts := inFolder(t, stream(t, int64s, []string{"[0,1,2]", "[]", "[3]"}), stream(t, int64s, nil), stream(t, int64s, []string{"[4,5]", "[6,7,8]"}))
	opts.MemoryBytes = 1
	s := openNumbers(t, "d", opts)
	testutil.Equal(t, s.BlockEnds(), []int64{3, 4, 6, 9})
	testutil.Equal(t, len(s.Files()), 3)
	for _, src := range []loader.Source[int]{loader.From(s).Shuffle(1), loader.From(s).ShuffleBlocks(1, loader.BlockOptions{})} {
		// Each sample comes from a new loader, which has only the state of the last.
		var resumed []int
		var last *loader.Loader[[]int]
		for range 9 {
			l, err := loader.New(src, loader.Options{Batch: 1})
			testutil.Must(t, err)
			if last != nil {
				testutil.Must(t, l.Restore(last.State()))
			}
			b, err := l.Next(t.Context())
			testutil.Must(t, err)
			testutil.Must(t, l.Close())
			resumed, last = append(resumed, b.Data...), l
		}
		testutil.Equal(t, slices.Sorted(slices.Values(resumed)), []int{0, 1, 2, 3, 4, 5, 6, 7, 8})
	}

	out := make([]int, 5)
	testutil.Must(t, s.GetBatch(t.Context(), []int64{8, 6, 2, 3, 4}, out))
	testutil.Equal(t, out, []int{8, 6, 2, 3, 4})
	_, err := s.Get(t.Context(), 9)
	testutil.WantError(t, err, "no sample 9 among 9")
	testutil.Must(t, s.Close())
	_, err = s.Get(t.Context(), 4)
	testutil.WantError(t, err, "the data set is closed")
}

func TestALongBatchIsSeveralBlocks(t *testing.T) {
	s := openNumbers(t, "d", inFolder(t, stream(t, int64s, []string{"[1]", repeated("0", 1<<18+2)})))
	testutil.Equal(t, s.BlockEnds(), []int64{1, 1<<18 + 1, 1<<18 + 3})
}

func TestTheFingerprintIsThatOfTheContent(t *testing.T) {
	file, path := stream(t, int64s, []string{"[77]"}), t.TempDir()+"/moved"
	testutil.Must(t, os.WriteFile(path, file, 0o666))
	here, moved := openNumbers(t, "d", inFolder(t, file)), openNumbers(t, path, arrow.Options{})
	testutil.Equal(t, moved.Fingerprint(), here.Fingerprint())
	if changed := openNumbers(t, "d", inFolder(t, bytes.Replace(file, []byte{77, 0}, []byte{78, 0}, 1))); changed.Fingerprint() == here.Fingerprint() {
		t.Error("another value has the same fingerprint")
	}

	throughFS, own := here.DatasetInfo(), moved.DatasetInfo()
	testutil.Equal(t, []bool{throughFS.Prefetch, own.Prefetch, own.Files.Files()[0].Sum != 0}, []bool{false, true, true})
}
