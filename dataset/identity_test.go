package dataset_test

import (
	"context"
	"crypto/sha1" //nolint:gosec // as Streaming's indexes have it
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func loaderOf[T any](t *testing.T, set *dataset.Set[T], err error) *loader.Loader[[]T] {
	t.Helper()
	testutil.Must(t, err)
	l, err := loader.New(loader.From(set), loader.Options{Batch: 2})
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, errors.Join(l.Close(), set.Close())) })
	return l
}

func tokensIn(t *testing.T, dir string, opts dataset.Options) *loader.Loader[[][]int32] {
	t.Helper()
	opts.Logger = testutil.Quiet
	set, err := dataset.Tokens(dir, dataset.TokenOptions{SeqLen: 8, Type: dataset.Uint16, Options: opts})
	return loaderOf(t, set, err)
}

// tokenFiles are so many that a fingerprint reads only the start, the middle and the end of each.
func tokenFiles() files {
	all := make(files)
	for i := range 64 {
		all[fmt.Sprintf("d/%02d.bin", i)] = noise(byte(i), 128<<10)
	}
	return all
}

func flipByte(t *testing.T, path string, offset int) {
	t.Helper()
	info, err := os.Stat(path)
	testutil.Must(t, err)
	testutil.Edit(t, afero.NewOsFs(), path, func(data []byte) []byte { data[offset]++; return data })
	testutil.Must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
}

func TestOneChangedByteRefusesAResumeButACopyDoesNot(t *testing.T) {
	here, there, opts := t.TempDir(), t.TempDir(), dataset.Options{CacheDir: t.TempDir()}
	tokenFiles().writeTo(t, afero.NewOsFs(), here)
	b, err := tokensIn(t, here, opts).Next(t.Context())
	testutil.Must(t, err)

	tokenFiles().writeTo(t, afero.NewOsFs(), there)
	testutil.Must(t, tokensIn(t, there, opts).Restore(b.State))
	for dir, offset := range map[string]int{here: 20_000, there: 0} { // beyond the fingerprint's samples, and within
		path := filepath.Join(dir, "d/41.bin")
		flipByte(t, path, offset)
		l := tokensIn(t, dir, opts)
		testutil.WantError(t, l.Restore(b.State), path+" has another content")
		testutil.Must(t, l.Accept(b.State))
	}
}

func TestEveryFormatKnowsAllOfItsFiles(t *testing.T) {
	for _, f := range slices.Concat(formats, laterFormats) {
		content := f.write([]int{1, 2}, []int{3})
		s, err := f.open(t.Context(), "d", content.inMemory(t))
		testutil.Must(t, err)
		l, err := loader.New(s.Source, loader.Options{})
		testutil.Must(t, err)
		delete(content, "d/index.json")
		known := l.State().Files
		testutil.Equal(t, len(known), len(content))
		testutil.Equal(t, slices.ContainsFunc(known, func(f iterstate.File) bool { return f.Sum == 0 }), false)
		testutil.Must(t, errors.Join(l.Close(), s.Close()))
	}
}

// A meteredFS counts the bytes that are read through it. Reads of more than a fingerprint
// takes wait for release, if that is set.
type meteredFS struct {
	afero.Fs
	read    atomic.Int64
	release chan struct{}
}

type meteredFile struct {
	afero.File
	fs *meteredFS
}

func (m *meteredFS) Open(name string) (afero.File, error) {
	f, err := m.Fs.Open(name)
	return meteredFile{f, m}, err
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.fs.read.Add(int64(len(p))); f.fs.release != nil && len(p) > 64<<10 && strings.HasSuffix(f.Name(), "large.bin") {
		<-f.fs.release
	}
	return f.File.ReadAt(p, offset)
}

func TestDataThatWasNotTouchedIsNotReadAgain(t *testing.T) {
	fsys := &meteredFS{Fs: tokenFiles().inMemory(t).FS}
	cached := dataset.Options{FS: fsys, CacheDir: t.TempDir()}
	state := tokensIn(t, "d", cached).State()
	first := fsys.read.Swap(0)

	testutil.Equal(t, tokensIn(t, "d", cached).State().Files, state.Files)
	l := tokensIn(t, "d", dataset.Options{FS: fsys, CacheDir: t.TempDir()}) // The state is enough.
	testutil.Must(t, l.Restore(state))
	testutil.Equal(t, l.State().Files, state.Files)
	testutil.Equal(t, fsys.read.Load(), 2*(first-64*128<<10))
}

func TestTheFirstBatchDoesNotWaitForALargeHash(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a file of 66 MiB")
	}
	content := files{"d/a.bin": noise(1, 1000), "d/large.bin": strings.Repeat("ab", 33<<20)}
	fsys := &meteredFS{Fs: content.inMemory(t).FS, release: make(chan struct{})}
	l := tokensIn(t, "d", dataset.Options{FS: fsys})
	_, err := l.Next(t.Context())
	testutil.Must(t, err)
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	early := l.Control().Files(impatient)
	close(fsys.release)
	state := l.State()
	testutil.Equal(t, []bool{early[1].Sum == 0, state.Files[1].Sum == 0}, []bool{true, false})

	// Without its hash a file is known only by its stamp.
	state.Files = early
	testutil.Must(t, tokensIn(t, "d", dataset.Options{FS: fsys}).Restore(state))
	testutil.WantError(t, tokensIn(t, "d", content.inMemory(t)).Restore(state), ".bin has been written or copied")
}

func TestAFileThatIsWrittenWhileItIsOpenIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		do      func(path string) error
		changed bool
	}{
		"rewritten":        {func(path string) error { return os.WriteFile(path, []byte(noise(2, 1000)), 0o666) }, true},
		"with its time":    {func(path string) error { flipByte(t, path, 500); return nil }, true},
		"given a new mode": {func(path string) error { return os.Chmod(path, 0o400) }, false},
		"moved":            {func(path string) error { return os.Rename(path, path+".old") }, false},
	} {
		dir := t.TempDir()
		files{"a.bin": noise(1, 1000)}.writeTo(t, afero.NewOsFs(), dir)
		l := tokensIn(t, dir, dataset.Options{})
		_, err := l.Next(t.Context())
		testutil.Must(t, errors.Join(err, c.do(filepath.Join(dir, "a.bin"))))
		if err := l.Control().Unchanged(t.Context()); (err != nil) != c.changed {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func numberedLines(from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintln(&text, n, n*n%9973)
	}
	return text.String()
}

func TestAnEpochOverCompressedFilesHoldsEachLineOnce(t *testing.T) {
	content := make(files)
	for i := range 12 {
		content[fmt.Sprintf("d/%02d.txt.gz", i)] = gzipped(numberedLines(400*i, 400*i+400))
	}
	for _, stream := range []bool{false, true} {
		opts := content.inMemory(t)
		opts.Stream = stream
		set, err := dataset.Lines(t.Context(), "d", dataset.LineOptions{Options: opts})
		testutil.Must(t, err)
		l, err := loader.New(loader.From(set).ShuffleShards(1).Repeat(loader.Forever), loader.Options{Batch: 4800})
		testutil.Must(t, err)
		b, err := l.Next(t.Context())
		testutil.Must(t, errors.Join(err, l.Close(), set.Close()))
		if n := len(slices.Compact(slices.Sorted(slices.Values(b.Data)))); n < 4800*99/100 || !stream && (n != 4800 || !b.EpochEnds) {
			t.Errorf("with Stream %t, the first 4,800 samples are %d lines", stream, n)
		}
	}
}

func TestNoSampleComesFromADamagedArchive(t *testing.T) {
	lines := numberedLines(0, 40_000)
	for _, whole := range []string{gzipped(lines), zstded(lines)} {
		for _, stream := range []bool{false, true} {
			for _, at := range []int{len(whole) / 2, len(whole) * 9 / 10, len(whole) - 6} {
				damaged := []byte(whole)
				damaged[at] ^= 4
				opts := files{"a.txt": string(damaged)}.inMemory(t)
				opts.Stream = stream
				set, err := dataset.Lines(t.Context(), "a.txt", dataset.LineOptions{Options: opts})
				if err == nil {
					_, err = loaderOf(t, set, nil).Next(t.Context())
				}
				testutil.WantError(t, err, "a.txt is ")
			}
		}
	}
}

func TestAnMDSShardIsCheckedAgainstItsHash(t *testing.T) {
	for _, compress := range []func(string) string{nil, gzipped} {
		read := func(hashed []int) error {
			content := mdsOf(compress, []int{1, 2, 3})
			hashes := fmt.Sprintf(`"raw_data": {"hashes": {"blake2b": "0", "sha1": "%x"}, `, sha1.Sum([]byte(mdsOf(nil, hashed)["d/shard.0.mds"]))) //nolint:gosec // likewise
			content["d/index.json"] = strings.Replace(content["d/index.json"], `"raw_data": {`, hashes, 1)
			set, err := dataset.MDS(t.Context(), "d", dataset.MDSOptions{Options: content.inMemory(t)})
			testutil.Must(t, err)
			l, err := loader.New(loader.From(set), loader.Options{MaxBad: 9})
			testutil.Must(t, err)
			_, err = l.Next(t.Context())
			return errors.Join(err, l.Close(), set.Close())
		}
		testutil.Must(t, read([]int{1, 2, 3}))
		testutil.WantError(t, read([]int{1, 2, 7}), "shard.0.mds", "is damaged: its sha1")
	}
}

func TestAChangeThatOnlyAHashShowsIsNotAcceptedUnderASplit(t *testing.T) {
	dir := t.TempDir()
	tokenFiles().writeTo(t, afero.NewOsFs(), dir)
	training := func() *loader.Loader[[][]int32] {
		set, err := dataset.Tokens(dir, dataset.TokenOptions{SeqLen: 8, Type: dataset.Uint16, Options: dataset.Options{CacheDir: t.TempDir()}})
		testutil.Must(t, err)
		train, _ := loader.From(set).Split(0.1, 1)
		l, err := loader.New(train, loader.Options{})
		testutil.Must(t, err)
		t.Cleanup(func() { testutil.Must(t, errors.Join(l.Close(), set.Close())) })
		return l
	}
	state := training().State()
	flipByte(t, filepath.Join(dir, "d/41.bin"), 20_000)
	testutil.WantError(t, training().Accept(state), "would not stay unseen")
}
