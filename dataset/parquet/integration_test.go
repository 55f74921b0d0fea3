//go:build integration

package parquet_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func runPyarrow(t testing.TB, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), "python3", append([]string{"testdata/write.py"}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("write.py needs pyarrow and numpy: %v\n%s", err, out)
	}
}

func TestIntegrationPyarrow(t *testing.T) {
	dir := t.TempDir()
	runPyarrow(t, "variants", dir, "2500")
	for _, variant := range []string{
		"defaults", "zstd", "gzip", "brotli", "lz4", "none", "groups", "tiny_pages", "indexed", "item", "v2", "v2_tiny_pages",
	} {
		t.Run(variant, func(t *testing.T) {
			path, want := filepath.Join(dir, variant+".parquet"), filepath.Join(dir, "rows.jsonl")
			wantRows(t, path, want)
			wantTypedRows(t, path, want)
		})
	}
}

// BenchmarkPyarrow opens and reads a file that is one row group, of 100 MB or 1 GB.
func BenchmarkPyarrow(b *testing.B) {
	type row struct {
		Text   string
		Tokens []int32
	}
	for _, rows := range []int{20_000, 200_000} {
		b.Run(strconv.Itoa(rows), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "corpus.parquet")
			runPyarrow(b, "corpus", path, strconv.Itoa(rows))
			var opts parquet.Options
			opts.MemoryBytes = 32 << 20
			b.Run("in order", func(b *testing.B) {
				benchmarkPass(b, path, opts, func(src loader.Source[row]) loader.Source[row] { return src })
			})
			b.Run("blocks", func(b *testing.B) {
				benchmarkPass(b, path, opts, func(src loader.Source[row]) loader.Source[row] { return src.ShuffleBlocks(0, loader.BlockOptions{}) })
			})
		})
	}
}

// benchmarkPass also reports the largest live heap that a collection has found.
func benchmarkPass[T any](b *testing.B, path string, opts parquet.Options, order func(loader.Source[T]) loader.Source[T]) {
	info, err := os.Stat(path)
	testutil.Must(b, err)
	b.SetBytes(info.Size())
	runtime.GC()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var peak uint64
	start := cpuTime(b)
	for b.Loop() {
		s, err := parquet.Open[T](b.Context(), path, opts)
		testutil.Must(b, err)
		samples := drain(b, order(loader.From(s)), func([]T) {
			metrics.Read(live)
			peak = max(peak, live[0].Value.Uint64())
		})
		testutil.Equal(b, int64(samples), s.Len())
		testutil.Must(b, s.Close())
	}
	b.ReportMetric((cpuTime(b)-start).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(peak)/(1<<20), "peak-live-MiB")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	testutil.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
