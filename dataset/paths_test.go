package dataset_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func TestPatternsGiveOneOrderEverywhere(t *testing.T) {
	tree := make(files)
	for _, name := range []string{
		"d/a-09.txt", "d/a-10.txt", "d/a-11.txt", "d/B.TXT", "d/a/x.txt.gz", "d/e\u0301.txt", "d/f.txt", "d/[1] {a,b}.txt",
		"d/README.txt", "d/_SUCCESS", "d/.hidden.txt", "d/_temporary/y.txt", "d/other.csv",
	} {
		tree[name] = strings.TrimPrefix(name, "d/")
	}
	t.Chdir(t.TempDir())
	tree.writeTo(t, afero.NewOsFs(), "")
	store, err := storage.Dir(".")
	testutil.Must(t, err)

	for _, opts := range []dataset.Options{{}, tree.inMemory(t), {Storage: store}} {
		log := new(testutil.Buffer)
		opts.Logger, opts.CacheDir = log.Warnings(), t.TempDir()
		read := func(pattern string, more ...string) (string, error) {
			opts.More = more
			names, err := readAll(dataset.Lines(t.Context(), pattern, dataset.LineOptions{Options: opts}))
			return strings.Join(names, "|"), err
		}
		for pattern, want := range map[string]string{
			"d/":                "B.TXT|[1] {a,b}.txt|a-09.txt|a-10.txt|a-11.txt|a/x.txt.gz|f.txt|e\u0301.txt",
			"./d/a-*.txt":       "a-09.txt|a-10.txt|a-11.txt",
			"d/a-{09..10}.txt":  "a-09.txt|a-10.txt",
			"d/{f,a-1?}.txt":    "f.txt|a-10.txt|a-11.txt",
			"**/*.gz":           "a/x.txt.gz",
			"d/[1] {a,b}.txt":   "[1] {a,b}.txt",
			"d/\u00e9.txt":      "e\u0301.txt",
			"{d/f.txt,d/B.TXT}": "f.txt|B.TXT",
		} {
			got, err := read(pattern)
			testutil.Must(t, err)
			testutil.Equal(t, got, want)
		}
		testutil.WantText(t, log.String(), "files of other kinds", "files=1", "other.csv")

		_, err := read("d/a-{09..12}.txt")
		testutil.WantIs(t, err, fs.ErrNotExist)
		testutil.WantError(t, err, "d/a-12.txt")
		_, err = read("d/f.txt", "d")
		testutil.WantError(t, err, "f.txt is named twice")
		_, err = read("d/{0..99999999}")
		testutil.WantError(t, err, "must rise, by less than")
		_, err = read("d/[")
		testutil.WantError(t, err, "syntax error")
	}
}

func TestAFolderGivesEachSampleOnceAndNothingElse(t *testing.T) {
	const one, two = `{"n": 1}`, `{"n": 2}`
	jsonl := formatNamed("jsonl")
	got, err := jsonl.read(t.Context(), "d", files{"d/a.jsonl": one, "d/license.jsonl": two, "d/LICENSE": "", "d/dataset_info.json": two}.inMemory(t))
	testutil.Must(t, err)
	testutil.Equal(t, got, []int{1, 2})

	_, err = jsonl.read(t.Context(), "d", files{"d/a.jsonl": one, "d/stats.json": two}.inMemory(t))
	testutil.WantError(t, err, "d/stats.json may only describe files such as d/a.jsonl")
	_, err = formatNamed("webdataset").read(t.Context(), "d", files{"d/a.tar": tarOf(), "d/a.tgz": gzipped(tarOf())}.inMemory(t))
	testutil.WantError(t, err, "d/a.tgz looks like a copy of d/a.tar")
	_, err = jsonl.read(t.Context(), "d", files{"d/table/a.jsonl": one, "d/table/_delta_log/0.json": two}.inMemory(t))
	testutil.WantError(t, err, "d/table is a Delta Lake table")

	log, opts := new(testutil.Buffer), files{"d/a.jsonl": one, "d/a.jsonl.zst": zstded(one)}.inMemory(t)
	_, err = jsonl.read(t.Context(), "d", opts)
	testutil.WantError(t, err, "d/a.jsonl.zst looks like a copy of d/a.jsonl")
	opts.Logger = log.Warnings()
	got, err = jsonl.read(t.Context(), "d/*", opts)
	testutil.Must(t, err)
	testutil.Equal(t, got, []int{1, 1})
	testutil.WantText(t, log.String(), "samples may come twice", "a.jsonl.zst")
}

func TestLinksAreFollowedButPipesRefused(t *testing.T) {
	dir := t.TempDir()
	files{"blobs/1": "1"}.writeTo(t, afero.NewOsFs(), dir)
	testutil.Must(t, os.Mkdir(dir+"/d", 0o777))
	testutil.Must(t, os.Symlink("../blobs/1", dir+"/d/a.txt"))
	got, err := formats[0].read(t.Context(), dir+"/d", dataset.Options{})
	testutil.Must(t, err)
	testutil.Equal(t, got, []int{1})

	testutil.Must(t, syscall.Mkfifo(dir+"/d/b.txt", 0o666))
	_, err = formats[0].read(t.Context(), dir+"/d", dataset.Options{})
	testutil.WantError(t, err, "b.txt is not a regular file")
	testutil.Must(t, os.Symlink(".", dir+"/d/loop"))
	_, err = formats[0].read(t.Context(), dir+"/d", dataset.Options{})
	testutil.WantError(t, err, "in a circle")
}

const manyShards = 10_000

func TestTenThousandShardsUnderALimitOf256OpenFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("writes ten thousand files")
	}
	t.Parallel()
	dir := t.TempDir()
	shards, _ := inShards(slices.Repeat([]int{2}, manyShards)...)
	formats[0].write(shards...).writeTo(t, afero.NewOsFs(), dir)
	if out, err := testutil.Child(t, "shards", filepath.Join(dir, "d")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// readManyShards mixes an indexed set with a stream, and then changes a closed file.
func readManyShards(args []string) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}); err != nil {
		return err
	}
	ctx := context.Background()
	indexed, err := formats[0].open(ctx, args[0], dataset.Options{})
	if err != nil {
		return err
	}
	streamed, err := formats[0].open(ctx, args[0]+"/{00000..09999}.txt", dataset.Options{Stream: true})
	if err != nil {
		return err
	}
	l, err := loader.New(loader.Concat(indexed.Shuffle(1), streamed.ShuffleShards(1)), loader.Options{Batch: 64, Workers: 8, Prefetch: 4})
	if err != nil {
		return err
	}
	sum := 0
	for b, err := range l.All(ctx) {
		if err != nil {
			return err
		}
		for _, n := range b.Data {
			sum += n
		}
	}
	if want := 2 * manyShards * (2*manyShards + 1); sum != want {
		return fmt.Errorf("the samples sum to %d, want %d", sum, want)
	}
	if err := os.WriteFile(args[0]+"/00000.txt", []byte("3\n4\n"), 0o666); err != nil {
		return err
	}
	if _, err := drain(ctx, indexed.Source); err == nil || !strings.Contains(err.Error(), "00000.txt has been changed") {
		return fmt.Errorf("after a change, got the error %w", err)
	}
	return nil
}

// namesIn returns files under d that each hold their own name.
func namesIn(names ...string) files {
	tree := make(files)
	for _, name := range names {
		tree["d/"+name] = name
	}
	return tree
}

// linesOf returns the lines of a set joined by spaces, or else the error.
func linesOf(t *testing.T, pattern string, opts dataset.Options) string {
	lines, err := readAll(dataset.Lines(t.Context(), pattern, dataset.LineOptions{Options: opts}))
	if err != nil {
		return err.Error()
	}
	return strings.Join(lines, " ")
}

func TestGlobsKeepTheirDialect(t *testing.T) {
	opts := namesIn("run[1]/a.txt", "run1/a.txt", "!.txt", "b.txt", "c.txt", ".h.txt", "{x}1.txt", "x1.txt", ".git/a.txt").inMemory(t)
	for pattern, want := range map[string]string{
		"d/run[1]/*.txt":  "run[1]/a.txt",
		"d/run[0-9]/*":    "run1/a.txt",
		"d/[!b].txt":      "!.txt b.txt",
		"d/[^!bcx{]*.txt": `dataset: nothing matches "d/[^!bcx{]*.txt": file does not exist`,
		"d/.*.txt":        ".h.txt",
		"d/{x}?.txt":      "{x}1.txt",
		"d/**/a.txt":      "run1/a.txt run[1]/a.txt",
		"d/**/.git/*":     ".git/a.txt",
		"d/run?/**":       "run1/a.txt",
	} {
		testutil.Equal(t, linesOf(t, pattern, opts), want)
	}
}

func TestNamesTellSplits(t *testing.T) {
	for _, c := range []struct {
		names string
		// want has the files of each split; under "", the splits in the refusal, if any.
		want map[string]string
	}{
		{"train.txt valid.txt test.txt", map[string]string{
			"": `the splits ["test" "train" "validation"]`, "train": "train.txt", "val": "valid.txt", "Dev": "valid.txt", "eval": "test.txt",
			"all": "test.txt train.txt valid.txt", "tset": `no split "tset" in d, which holds the splits ["test" "train" "validation"]`,
		}},
		{"wiki.Train.txt wiki_TEST2.txt contest.txt", map[string]string{"": "and other data", "train": "wiki.Train.txt", "test": "wiki_TEST2.txt"}},
		{"TrainData.txt testset.txt heldout.txt", map[string]string{"": `the splits ["holdout" "test" "train"]`, "train": "TrainData.txt"}},
		{"a.txt b.txt val.txt", map[string]string{"": `the splits ["validation"] and other data`, "train": "no split"}},
		{"data/train_sft-00000-of-00002.txt data/train_sft-00001-of-00002.txt data/extra-00000-of-00001.txt", map[string]string{
			"": `["extra" "train_sft"]`, "train_sft": "data/train_sft-00000-of-00002.txt data/train_sft-00001-of-00002.txt", "train": "no split",
		}},
		{"train_gen-00000-of-00001.txt train_sft-00000-of-00001.txt", map[string]string{"": `["train_gen" "train_sft"]`}},
		{"en/train/dev_tools.txt en/testing/a.txt train.txt val.txt", map[string]string{
			"train": "en/train/dev_tools.txt", "test": "en/testing/a.txt", "validation": "val.txt",
		}},
		{"training_data/train.txt training_data/test.txt", map[string]string{"": `["test" "train"]`, "train": "training_data/train.txt"}},
		{"train.txt train_eval.txt", map[string]string{"": `["test+train" "train"]`, "train": "train.txt"}},
		{"dataset_dict.json a/x.txt b/x.txt", map[string]string{"": `["a" "b"]`, "b": "b/x.txt"}},
		{"code-00000-of-00001.txt web-00000-of-00001.txt", map[string]string{"": "code-00000-of-00001.txt web-00000-of-00001.txt", "test": "no splits"}},
		{"a.txt latest.txt", map[string]string{"": "a.txt latest.txt", "train": "a.txt latest.txt"}},
		{"more.txt train.txt", map[string]string{"": "more.txt train.txt"}},
		{"test-1.txt test-2.txt", map[string]string{"": "test-1.txt test-2.txt"}},
	} {
		opts := namesIn(strings.Fields(c.names)...).inMemory(t)
		for split, want := range c.want {
			if opts.Split = split; strings.HasSuffix(want, ".txt") {
				testutil.Equal(t, linesOf(t, "d", opts), want)
			} else {
				testutil.WantText(t, linesOf(t, "d", opts), want, "split")
			}
		}
	}
}

func TestOnlyNamesWithinAFolderTellSplits(t *testing.T) {
	log, opts := new(testutil.Buffer), namesIn("test/train.txt", "test/val.txt", "test/x.txt").inMemory(t)
	opts.Logger = log.Warnings()
	testutil.Equal(t, linesOf(t, "d/test/{train,val}.txt", opts), "test/train.txt test/val.txt")
	testutil.Equal(t, linesOf(t, "d/test/t*", opts), "test/train.txt")
	testutil.Equal(t, log.String(), "")
	testutil.Equal(t, linesOf(t, "d/test/*", opts), "test/train.txt test/val.txt test/x.txt")
	testutil.WantText(t, log.String(), "a glob mixes a held-out split", "[train validation]")

	opts.Split = "train"
	testutil.Equal(t, linesOf(t, "d/test", opts), "test/train.txt")
	testutil.Equal(t, linesOf(t, "d/test/*", opts), "test/train.txt")
	testutil.WantText(t, log.String(), "in no split", "d/test/x.txt")
	testutil.WantText(t, linesOf(t, "d/test/val.txt", opts), `no split "train"`)
}

func TestEveryFormatKeepsSplitsApart(t *testing.T) {
	for _, f := range slices.Concat(formats, laterFormats) {
		tree := make(files)
		for folder, numbers := range map[string][]int{"d/train": {1, 2}, "d/val": {3}} {
			for name, content := range f.write(numbers) {
				tree[folder+name[1:]] = content
			}
		}
		opts := tree.inMemory(t)
		_, err := f.read(t.Context(), "d", opts)
		testutil.WantError(t, err, `the splits ["train" "validation"]`, "Options.Split", `"all"`)
		opts.Split = "validation"
		got, err := f.read(t.Context(), "d", opts)
		testutil.Must(t, err)
		testutil.Equal(t, got, []int{3})
	}
}

func TestAllSplitsAreTheFilesNamedOneByOne(t *testing.T) {
	opts := files{"d/train.bin": pairs([]int{1}), "d/val.bin": pairs([]int{2})}.inMemory(t)
	_, err := openWindows(t.Context(), "d", opts)
	testutil.WantError(t, err, "Options.Split")
	named, err := openWindows(t.Context(), "d/{train,val}.bin", opts)
	testutil.Must(t, err)
	defer named.Close()
	opts.Split = "all"
	all, err := openWindows(t.Context(), "d", opts)
	testutil.Must(t, err)
	defer all.Close()
	testutil.Equal(t, all.fingerprint, named.fingerprint)
}

func TestAFolderNamesTheDataThatItLeavesOut(t *testing.T) {
	log, opts := new(testutil.Buffer), namesIn("train.txt", "license.txt", "_part2.txt", "_old/a.txt", ".b.txt", "._train.txt", "README.md").inMemory(t)
	opts.Logger = log.Warnings()
	testutil.Equal(t, linesOf(t, "d", opts), "train.txt")
	testutil.WantText(t, log.String(), "d/license.txt", "d/_part2.txt", "d/_old/a.txt", "d/.b.txt")
	testutil.Equal(t, strings.Count(log.String(), "\n"), 4)
}
