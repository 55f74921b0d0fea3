package dataset_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

// A countingFs counts the bytes that are read from it.
type countingFs struct {
	afero.Fs
	read atomic.Int64
}

type countingFile struct {
	afero.File
	read *atomic.Int64
}

func (c *countingFs) Open(name string) (afero.File, error) {
	f, err := c.Fs.Open(name)
	return countingFile{f, &c.read}, err
}

func (f countingFile) ReadAt(p []byte, offset int64) (int, error) {
	f.read.Add(int64(len(p)))
	return f.File.ReadAt(p, offset)
}

func TestAnIndexIsBuiltOnceAndNeverTrustedWhenStale(t *testing.T) {
	dir, cache := t.TempDir(), t.TempDir()
	path, text := filepath.Join(dir, "a.txt"), strings.Repeat(strings.Repeat("x", 9_999)+"\n", 1_000)
	testutil.Must(t, os.WriteFile(path, []byte(text), 0o666))
	want := func(lines int64, indexed int) {
		t.Helper()
		var done int64
		s, err := dataset.Lines(t.Context(), dir, dataset.LineOptions{Options: dataset.Options{CacheDir: cache, Progress: func(n, total int64) {
			if n <= done || total != int64(len(text)) {
				t.Errorf("progress went from %d to %d of %d", done, n, total)
			}
			done = n
		}}})
		testutil.Must(t, err)
		defer s.Close()
		testutil.Equal(t, []int64{s.Len(), done}, []int64{lines, int64(indexed)})
	}
	dataset.SetPartSize(t, 1<<20)
	want(1_000, len(text))
	want(1_000, 0)
	testutil.Equal(t, len(testutil.Tree(t, dir)), 1)

	entries, err := filepath.Glob(cache + "/*/indexes/*")
	testutil.Must(t, err)
	testutil.Equal(t, len(entries), 1)
	testutil.Edit(t, afero.NewOsFs(), entries[0], testutil.FlipBit)
	want(1_000, len(text))

	// The size, the time and the samples of the fingerprint all stay the same.
	before, err := os.Stat(path)
	testutil.Must(t, err)
	testutil.Must(t, os.WriteFile(path, []byte(text[:70_005]+"\n"+text[70_006:]), 0o666))
	testutil.Must(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	want(1_001, len(text))
}

func TestAFileThatChangesUnderItsIndexIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.txt")
	testutil.Must(t, os.WriteFile(path, []byte("123\n456\n789\n"), 0o666))
	s, err := dataset.Lines(t.Context(), path, dataset.LineOptions{})
	testutil.Must(t, err)
	defer s.Close()
	testutil.Must(t, os.WriteFile(path, []byte("1\n2345\n6\n78\n"), 0o666))
	for id := range s.Len() {
		_, err := s.Get(t.Context(), id)
		testutil.WantError(t, err, "a.txt", "does not match its index")
	}
}

func TestRanksThatStartTogetherShareTheIndexing(t *testing.T) {
	if testing.Short() {
		t.Skip("indexes 32 MiB on four ranks")
	}
	const ranks, shards, size = 4, 32, 1 << 20
	fsys := &countingFs{Fs: afero.NewMemMapFs()}
	fileForEach(".txt", func([]int) string { return strings.Repeat("1234567\n", size/8) })(make([][]int, shards)...).writeTo(t, fsys, "")
	opts := dataset.LineOptions{Options: dataset.Options{FS: fsys, CacheDir: t.TempDir()}}
	var wg sync.WaitGroup
	for range ranks {
		wg.Go(func() {
			s, err := dataset.Lines(t.Context(), "d", opts)
			if err != nil || s.Len() != shards*size/8 || s.Close() != nil {
				t.Errorf("a rank has failed: %v", err)
			}
		})
	}
	wg.Wait()
	if passes := float64(fsys.read.Load()) / (shards * size); passes > 1.5 {
		t.Errorf("the ranks have read the data %.2f times", passes)
	}
}

func TestIndexingNeedsNoCacheAndCanBeCancelled(t *testing.T) {
	log := new(testutil.Buffer)
	opts := files{"a.txt": strings.Repeat("1\n", 1<<20)}.inMemory(t)
	opts.CacheDir, opts.Logger = os.DevNull, log.Warnings()
	s, err := dataset.Lines(t.Context(), "a.txt", dataset.LineOptions{Options: opts})
	testutil.Must(t, err)
	testutil.Equal(t, s.Len(), 1<<20)
	testutil.Must(t, s.Close())
	testutil.WantText(t, log.String(), "cannot cache indexes", "set CacheDir")
	_, err = s.Get(t.Context(), 0)
	testutil.WantError(t, err, "closed")

	ctx, cancel := context.WithCancel(t.Context())
	opts.Progress = func(int64, int64) { cancel() }
	_, err = dataset.Lines(ctx, "a.txt", dataset.LineOptions{Options: opts})
	testutil.WantIs(t, err, context.Canceled)
}
