package dataset_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func openFiles(t *testing.T, pattern string, opts dataset.FileOptions) *dataset.FileSet {
	t.Helper()
	s, err := dataset.Files(t.Context(), pattern, opts)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, s.Close()) })
	return s
}

// labelsOf returns the path, class and label of each sample.
func labelsOf(t *testing.T, s *dataset.FileSet) string {
	t.Helper()
	samples, err := drain(t.Context(), loader.From(s))
	testutil.Must(t, err)
	var all []string
	for _, f := range samples {
		all = append(all, fmt.Sprintf("%s:%s:%d", f.Path, f.Class, f.Label))
	}
	return strings.Join(all, " ")
}

func TestEachFileIsASample(t *testing.T) {
	t.Chdir(t.TempDir())
	tree := files{"d/test.txt": "two\nlines\n", "d/train.txt": "", "d/_3.TXT": "\xff", "d/README.md": "about", "d/.DS_Store": "x"}
	tree.writeTo(t, afero.NewOsFs(), "")
	store, err := storage.Dir(".")
	testutil.Must(t, err)
	for _, opts := range []dataset.Options{{}, tree.inMemory(t), {Storage: store}} {
		log := new(testutil.Buffer)
		opts.Logger, opts.CacheDir = log.Warnings(), t.TempDir()
		s := openFiles(t, "d", dataset.FileOptions{Options: opts})
		got, err := drain(t.Context(), loader.From(s))
		testutil.Must(t, err)
		testutil.Equal(t, got, []dataset.File{
			{Path: "_3.TXT", Data: []byte("\xff"), Label: -1},
			{Path: "test.txt", Data: []byte("two\nlines\n"), Label: -1},
			{Path: "train.txt", Data: []byte{}, Label: -1},
		})
		testutil.WantText(t, log.String(), "d/README.md")
		info := s.DatasetInfo()
		testutil.Equal(t, info.Prefetch, opts.FS == nil)
		testutil.Equal(t, len(info.Files.Files()), int(s.Len()))
	}
}

func TestFoldersAreClasses(t *testing.T) {
	opts := dataset.FileOptions{Options: namesIn("a-b/1.jpg", "a/2.JPG", "a/2.xml", "Z/sub/3.jpg", "test_tube/4.jpg").inMemory(t), Extensions: []string{"jpg"}}
	_, err := dataset.Files(t.Context(), "d", opts)
	testutil.WantError(t, err, `["test"] and other data`, `"all"`)
	opts.Split = "all"
	s := openFiles(t, "d", opts)
	testutil.Equal(t, s.Classes(), []string{"Z", "a", "a-b", "test_tube"})
	testutil.Equal(t, labelsOf(t, s), "Z/sub/3.jpg:Z:0 a-b/1.jpg:a-b:2 a/2.JPG:a:1 test_tube/4.jpg:test_tube:3")
	testutil.Equal(t, labelsOf(t, openFiles(t, "d/a*/*.jpg", opts)), "a-b/1.jpg:a-b:0")
}

func TestSplitsShareTheirLabels(t *testing.T) {
	opts := dataset.FileOptions{Options: namesIn("train/cat/1", "train/test_tube/2", "val/test_tube/3", "test/4").inMemory(t)}
	for split, want := range map[string]string{
		"train": "train/cat/1:cat:0 train/test_tube/2:test_tube:1",
		"val":   "val/test_tube/3:test_tube:1",
		"test":  "test/4::-1",
		"all":   "test/4::-1 train/cat/1:cat:0 train/test_tube/2:test_tube:1 val/test_tube/3:test_tube:1",
	} {
		opts.Split = split
		testutil.Equal(t, labelsOf(t, openFiles(t, "d", opts)), want)
	}

	opts.Split, opts.Classes = "train", []string{"test_tube", "dog", "cat"}
	testutil.Equal(t, labelsOf(t, openFiles(t, "d", opts)), "train/cat/1:cat:2 train/test_tube/2:test_tube:0")
	opts.Classes = []string{"cat"}
	_, err := dataset.Files(t.Context(), "d", opts)
	testutil.WantError(t, err, `d/train/test_tube/2 is of the class "test_tube", which is not in Classes`)
	opts.Classes = []string{"cat", "cat"}
	_, err = dataset.Files(t.Context(), "d", opts)
	testutil.WantError(t, err, "comes twice")
}

func TestTheFingerprintOfFilesCoversPathsAndSizes(t *testing.T) {
	of := func(pattern string, tree files) string {
		return openFiles(t, pattern, dataset.FileOptions{Options: tree.inMemory(t)}).Fingerprint()
	}
	first := of("d", files{"d/\u00e9/1": "x"})
	testutil.Equal(t, of("moved", files{"moved/e\u0301/1": "x"}), first)
	for _, tree := range []files{{"d/\u00e9/2": "x"}, {"d/b/1": "x"}, {"d/\u00e9/1": "xy"}} {
		if of("d", tree) == first {
			t.Errorf("%q has the fingerprint of other files", tree)
		}
	}
}

// foldersOnly is a file system whose files cannot be opened.
type foldersOnly struct{ afero.Fs }

func (f foldersOnly) Open(name string) (afero.File, error) {
	if isDir, _ := afero.IsDir(f.Fs, name); !isDir {
		return nil, os.ErrPermission
	}
	return f.Fs.Open(name)
}

func TestOpeningFilesReadsNone(t *testing.T) {
	opts := dataset.FileOptions{Options: files{"d/a": "1", "d/b": "12345"}.inMemory(t)}
	opts.FS = foldersOnly{opts.FS}
	_, err := openFiles(t, "d", opts).Get(t.Context(), 0)
	testutil.WantIs(t, err, os.ErrPermission)
	opts.MaxRecord = 4
	_, err = dataset.Files(t.Context(), "d", opts)
	testutil.WantError(t, err, "d/b has 5 bytes, more than MaxRecord (4)")
}

func TestAFileThatIsNotWhatWasListedIsAnError(t *testing.T) {
	dir := t.TempDir()
	files{"a": "1", "b": "version https://git-lfs.github.com/spec/v1\n"}.writeTo(t, afero.NewOsFs(), dir)
	s := openFiles(t, dir, dataset.FileOptions{})
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "a"), []byte("12"), 0o666))
	_, err := s.Get(t.Context(), 0)
	testutil.WantError(t, err, "a has been changed")
	_, err = s.Get(t.Context(), 1)
	testutil.WantError(t, err, "b is a Git LFS pointer")
}

func TestFilesResumeAtEveryPosition(t *testing.T) {
	s := openFiles(t, "d", dataset.FileOptions{Options: namesIn("1", "2", "3", "4", "5", "6", "7").inMemory(t)})
	numbers := loader.Map(loader.From(s), func(_ loader.Sample, f dataset.File) (int, error) { return strconv.Atoi(string(f.Data)) })
	resumeAtEveryPosition(t, numbers, false, []int{1, 2, 3, 4, 5, 6, 7})
}
