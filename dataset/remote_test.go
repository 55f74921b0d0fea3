package dataset_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// A bucket is a store that counts its reads, and can fail or hang in them.
type bucket struct {
	storage.Backend
	requests, bytes atomic.Int64
	fault           atomic.Pointer[func(context.Context) error]
}

type object struct {
	storage.File
	ctx    context.Context
	bucket *bucket
}

func newBucket(t *testing.T, f files) *bucket {
	fsys := afero.NewMemMapFs()
	f.writeTo(t, fsys, "/b")
	return &bucket{Backend: storage.FromAfero(fsys, "/b")}
}

func (b *bucket) Open(ctx context.Context, name string) (storage.File, error) {
	f, err := b.Backend.Open(ctx, name)
	return object{f, ctx, b}, err
}

func (o object) ReadAt(p []byte, offset int64) (int, error) {
	if fault := o.bucket.fault.Load(); fault != nil {
		return 0, (*fault)(o.ctx)
	}
	o.bucket.requests.Add(1)
	o.bucket.bytes.Add(int64(len(p)))
	return o.File.ReadAt(p, offset)
}

func TestEveryFormatIsReadThroughAnyCache(t *testing.T) {
	shards, all := inShards(40, 3, 25)
	for _, f := range everyFormat() {
		for _, opts := range []dataset.Options{{CacheDir: t.TempDir()}, {CacheDir: t.TempDir(), CacheBytes: 300}, {CacheDir: t.TempDir(), CacheBytes: 40 << 10}, {CacheDir: os.DevNull}} {
			opts.Storage, opts.Logger = newBucket(t, f.write(shards...)), testutil.Quiet
			got, err := f.read(t.Context(), "d", opts)
			testutil.Must(t, err)
			testutil.Equal(t, got, all)
		}
	}
}

func TestRemoteReadsFetchLittle(t *testing.T) {
	const size, seqLen = 8 << 20, 2048
	for _, c := range []struct {
		name            string
		cache           int64
		shuffled        bool
		requests, bytes int64 // at most, in two epochs
	}{
		{"data that fits is fetched once", 4 * size, true, 16, size},
		{"a pass over more takes blocks", size / 2, false, 2 * 2 * 128, 2 * size * 11 / 10},
		{"shuffled reads of far more take their ranges", size / 8, true, 2 * size / seqLen, 2 * size * 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			testutil.Slow(t)
			b, dir := newBucket(t, files{"a.txt": strings.Repeat("x", size)}), t.TempDir()
			s, err := dataset.Tokens("a.txt", dataset.TokenOptions{SeqLen: seqLen, NoTarget: true, Options: dataset.Options{Storage: b, CacheDir: dir, CacheBytes: c.cache}})
			testutil.Must(t, err)
			defer s.Close()
			src := loader.From(s)
			if c.shuffled {
				src = src.Shuffle(1)
			}
			b.requests.Store(0)
			b.bytes.Store(0)
			_, err = drain(t.Context(), src.Repeat(2))
			testutil.Must(t, err)
			if b.requests.Load() > c.requests || b.bytes.Load() > c.bytes {
				t.Errorf("%d requests for %d bytes", b.requests.Load(), b.bytes.Load())
			}
			// Files without versions leave no blocks behind.
			testutil.Must(t, s.Close())
			left, err := filepath.Glob(dir + "/*/blocks/*")
			testutil.Must(t, err)
			testutil.Equal(t, left, nil)
		})
	}
}

func TestSamplesSideBySideAreReadAtOnce(t *testing.T) {
	shards, all := inShards(1000)
	for _, name := range []string{"mds", "lines"} {
		f := formatNamed(name)
		b := newBucket(t, f.write(shards...))
		s, err := f.open(t.Context(), "d", dataset.Options{Storage: b, CacheDir: os.DevNull, Logger: testutil.Quiet})
		testutil.Must(t, err)
		defer s.Close()
		b.requests.Store(0)
		got, _ := launch(t, s.Source, loader.Options{Batch: 250, World: 1}, nil, 4)
		testutil.Equal(t, got, all)
		if b.requests.Load() > 40 {
			t.Errorf("%s: %d requests", name, b.requests.Load())
		}
	}
}

func TestAResumeRereadsNoFileThatALaneHasFinished(t *testing.T) {
	shards, _ := inShards(slices.Repeat([]int{10}, 20)...)
	f := formats[0].compressed("gzip", gzipped)
	b := newBucket(t, f.write(shards...))
	s, err := f.open(t.Context(), "d", dataset.Options{Storage: b, CacheDir: os.DevNull, Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer s.Close()
	opts := loader.Options{Batch: 2, World: 1, Lanes: 2}
	_, states := launch(t, s.Source, opts, nil, 75)
	b.requests.Store(0)
	got, _ := launch(t, s.Source, opts, states, 25)
	testutil.Equal(t, got[:2], []int{146, 156})
	testutil.Equal(t, b.requests.Load(), 6)
}

func TestAFaultThatHasPassedFailsNoBatchThatWasReadAheadDuringIt(t *testing.T) {
	shards, all := inShards(600)
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(t, formatNamed("bare tokens").write(shards...))
		s, err := openWindows(t.Context(), "d", dataset.Options{Storage: b, CacheDir: os.DevNull, Logger: testutil.Quiet})
		testutil.Must(t, err)
		defer s.Close()
		l, err := loader.New(s.Source, loader.Options{})
		testutil.Must(t, err)
		defer l.Close()
		down := func(context.Context) error { return io.ErrClosedPipe }
		for _, n := range all {
			batch, err := l.Next(t.Context())
			testutil.Must(t, err)
			testutil.Equal(t, batch.Data, []int{n})
			synctest.Wait()
			b.fault.Store(map[bool]*func(context.Context) error{true: &down}[n < 10])
		}
	})
}

func TestAFailedReadIsNoEndAndAHungOneCanBeLeft(t *testing.T) {
	shards, all := inShards(5)
	for _, f := range everyFormat() {
		b := newBucket(t, f.write(shards...))
		s, err := f.open(t.Context(), "d", dataset.Options{Storage: b, CacheDir: os.DevNull, Logger: testutil.Quiet})
		testutil.Must(t, err)
		l, err := loader.New(s.Source, loader.Options{Batch: 5, MaxBad: 5})
		testutil.Must(t, err)

		b.fault.Store(new(func(context.Context) error { return fmt.Errorf("connection lost: %w", io.EOF) }))
		_, err = l.Next(t.Context())
		testutil.WantError(t, err, "/b/d/", "connection lost")
		testutil.Equal(t, errors.Is(err, io.EOF), false)

		ctx, cancel := context.WithCancel(t.Context())
		b.fault.Store(new(func(life context.Context) error { cancel(); <-life.Done(); return life.Err() }))
		_, err = l.Next(ctx)
		testutil.WantIs(t, err, context.Canceled)

		b.fault.Store(nil)
		batch, err := l.Next(t.Context())
		testutil.Must(t, err)
		testutil.Equal(t, batch.Data, all)
		testutil.Must(t, errors.Join(l.Close(), s.Close()))
	}
}
