package parquet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	writer "github.com/parquet-go/parquet-go"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/loader/loadertest"
	"github.com/cairn/cairn/storage"
)

var _ interface {
	loader.Dataset[document]
	loader.BatchGetter[document]
	loader.Blocked
	loader.Fingerprinter
	io.Closer
} = (*parquet.Set[document])(nil)

// threeFiles holds documents 0 to 29. The second file is empty.
func threeFiles(t *testing.T) parquet.Options {
	return holding(t,
		encode(t, documents(0, 13), writer.MaxRowsPerRowGroup(5), writer.Compression(&writer.Zstd)),
		encode(t, documents(0, 0)),
		editFooter(t, encode(t, documents(13, 30), writer.MaxRowsPerRowGroup(10), writer.PageBufferSize(32)), dropIndexes))
}

func TestSet(t *testing.T) {
	s := open[document](t, "data", threeFiles(t))
	testutil.Equal(t, s.Len(), 30)
	testutil.Equal(t, s.Files(), []string{"data/a.parquet", "data/b.parquet", "data/c.parquet"})
	testutil.Equal(t, s.BlockEnds(), []int64{5, 10, 13, 23, 30})

	docs, ids := documents(0, 30), []int64{29, 0, 1, 12, 13, 13, 4, 5}
	out := slices.Repeat([]document{{Text: "stale", Tokens: []int32{1}}}, len(ids))
	testutil.Must(t, s.GetBatch(t.Context(), ids, out))
	for i, id := range ids {
		testutil.Equal(t, out[i], docs[id])
	}
	clear(out[4].Tokens)
	testutil.Equal(t, out[5], docs[13])

	for _, id := range []int64{-1, 30} {
		testutil.WantError(t, s.GetBatch(t.Context(), []int64{29, id}, out), fmt.Sprintf("no sample %d among 30", id))
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testutil.WantIs(t, s.GetBatch(ctx, ids, out), context.Canceled)
	testutil.Must(t, s.Close())
	testutil.WantError(t, s.GetBatch(t.Context(), ids, out), "closed")
}

func TestCompressions(t *testing.T) {
	for _, codec := range []writer.WriterOption{
		writer.Compression(&writer.Snappy), writer.Compression(&writer.Gzip), writer.Compression(&writer.Brotli),
		writer.Compression(&writer.Zstd), writer.Compression(&writer.Lz4Raw),
	} {
		testutil.Equal(t, all[document](t, "data", holding(t, encode(t, documents(0, 100), codec))), documents(0, 100))
	}
}

func TestResume(t *testing.T) {
	opts := threeFiles(t)
	opts.MemoryBytes = 4 << 10
	src := loader.From(open[document](t, "data", opts))
	for name, src := range map[string]loader.Source[document]{
		"in order": src,
		"shuffled": src.Shuffle(1).Repeat(2),
		"blocks":   src.ShuffleBlocks(1, loader.BlockOptions{}),
	} {
		t.Run(name, func(t *testing.T) { testutil.Must(t, loadertest.TestSource(t.Context(), src)) })
	}
}

func TestRemote(t *testing.T) {
	store, err := storage.Dir("testdata")
	testutil.Must(t, err)
	var opts parquet.Options
	opts.Storage, opts.CacheDir = store, t.TempDir()
	testutil.Equal(t, all[json.RawMessage](t, "v2.*", opts), all[json.RawMessage](t, "testdata/v2.parquet", parquet.Options{}))
}

func TestFingerprint(t *testing.T) {
	of := func(name string, file []byte, columns ...string) string {
		opts := holding(t)
		testutil.Must(t, afero.WriteFile(opts.FS, "data/"+name, file, 0o666))
		opts.Columns = columns
		return open[json.RawMessage](t, "data", opts).Fingerprint()
	}
	file := encode(t, documents(0, 9))
	whole := of("a.parquet", file)
	testutil.Equal(t, of("moved.PQ", file, "text", "tokens", "id"), whole)
	testutil.Equal(t, open[document](t, "data", holding(t, file)).Fingerprint(), whole)
	testutil.Equal(t, of("a.parq", file, "text") == whole, false)
	testutil.Equal(t, of("a.parq", encode(t, documents(1, 10))) == whole, false)

	// It is in the states of loaders, so it must not change.
	testutil.Equal(t, open[json.RawMessage](t, "testdata/v2.parquet", parquet.Options{}).Fingerprint(),
		"parquet, columns=2f0c4f050c97f6d5, files=1, content=29b2243a5007f19f, all=292582e9379d6d9f")
}

func TestOnlyChosenColumnsAreRead(t *testing.T) {
	docs := documents(0, 100)
	for i := range docs {
		docs[i].Text = strings.Repeat("x", 10_000)
	}
	opts := holding(t, encode(t, docs))
	read := meter(&opts)
	s := open[struct{ Tokens []int32 }](t, "data", opts)
	s.Fingerprint() // The pass that hashes the file is not what is measured.
	read.Store(0)
	testutil.Equal(t, drain(t, loader.From(s), nil), 100)
	if read.Load() > 50_000 {
		t.Errorf("%d bytes were read, beside a megabyte of text", read.Load())
	}
}

// drain returns the number of samples, and passes each batch to visit unless that is nil.
func drain[T any](t testing.TB, src loader.Source[T], visit func([]T)) (samples int) {
	t.Helper()
	l, err := loader.New(src, loader.Options{Batch: 32})
	testutil.Must(t, err)
	defer l.Close()
	for {
		b, err := l.Next(t.Context())
		if err != nil {
			testutil.WantIs(t, err, io.EOF)
			return samples
		}
		if samples += len(b.Data); visit != nil {
			visit(b.Data)
		}
	}
}

func TestALargeRowGroupIsReadInBlocks(t *testing.T) {
	if testing.Short() {
		t.Skip("writes a row group of 20 MB")
	}
	const rows, length = 5000, 1000
	docs := make([]document, rows)
	for i := range docs {
		docs[i] = document{ID: int64(i), Tokens: slices.Repeat([]int32{int32(i)}, length)}
	}
	file := editFooter(t, encode(t, docs, writer.DataPageVersion(1)), dropIndexes)
	opts := holding(t, file)
	opts.MemoryBytes, opts.MaxRecord = 1<<20, 4<<20
	read := meter(&opts)
	s := open[document](t, "data", opts)
	testutil.Equal(t, s.BlockEnds(), []int64{1666, 3333, 5000})
	s.Fingerprint()

	// The first pass has to count the rows of each page.
	for _, c := range []struct {
		src  loader.Source[document]
		most float64
	}{{loader.From(s), 2.1}, {loader.From(s).ShuffleBlocks(0, loader.BlockOptions{}), 1.1}} {
		read.Store(0)
		seen := make(map[int64]bool)
		drain(t, c.src, func(batch []document) {
			for _, d := range batch {
				seen[d.ID] = slices.Equal(d.Tokens, docs[d.ID].Tokens)
				testutil.Equal(t, seen[d.ID], true)
			}
		})
		testutil.Equal(t, len(seen), rows)
		if times := float64(read.Load()) / float64(len(file)); times > c.most {
			t.Errorf("the file was read %.2f times", times)
		}
	}
}

func TestLargePagesAreDecodedOnce(t *testing.T) {
	if testing.Short() {
		t.Skip("writes a page of 20 MB")
	}
	docs := documents(0, 200)
	for i := range docs {
		docs[i].Text = strings.Repeat("x", 100_000)
	}
	file := editFooter(t, encode(t, docs, writer.PageBufferSize(1<<30)), dropStatistics)
	opts := holding(t, file)
	opts.MemoryBytes = 1 << 20
	read := meter(&opts)
	s := open[document](t, "data", opts)
	testutil.Equal(t, s.BlockEnds(), []int64{200})
	s.Fingerprint()
	read.Store(0)
	testutil.Equal(t, drain(t, loader.From(s), nil), 200)
	if times := float64(read.Load()) / float64(len(file)); times > 1.1 {
		t.Errorf("the file was read %.2f times", times)
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestManyFilesKeepLittleOfTheirFooters(t *testing.T) {
	if testing.Short() {
		t.Skip("opens a thousand files")
	}
	const files, groups = 1000, 20
	dir := t.TempDir()
	original := filepath.Join(dir, "0.parquet")
	testutil.Must(t, os.WriteFile(original, encode(t, documents(0, groups), writer.MaxRowsPerRowGroup(1)), 0o666))
	for i := 1; i < files; i++ {
		testutil.Must(t, os.Link(original, filepath.Join(dir, fmt.Sprint(i, ".parquet"))))
	}
	var opts parquet.Options
	opts.MemoryBytes = 64 << 10
	liveHeap() // The writer's pools outlive one collection.
	before := liveHeap()
	s := open[document](t, dir, opts)
	for _, id := range rand.Perm(files * groups)[:2000] {
		d, err := s.Get(t.Context(), int64(id))
		testutil.Must(t, err)
		testutil.Equal(t, d.ID, int64(id%groups))
	}
	if each := (liveHeap() - before) / files; each > 1024+groups*80 {
		t.Errorf("each file takes %d bytes", each)
	}
}
