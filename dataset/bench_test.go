package dataset_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// A pass is the cost of opening a set without a cached index and reading all of it.
type pass struct {
	samples, seconds float64
	// held is the live heap that the open set takes, and peak the most that the
	// heap grew by, garbage included.
	held, peak float64
}

func heapBytes() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

func settledHeap() float64 {
	runtime.GC()
	runtime.GC() // for the pools
	return heapBytes()
}

func timePass[T any](open func(context.Context, string, dataset.Options) (*dataset.Set[T], error)) func(*testing.B, string) pass {
	return func(b *testing.B, path string) (p pass) {
		base, began := settledHeap(), time.Now()
		watch := func(int64, int64) { p.peak = max(p.peak, heapBytes()-base) }
		s, err := open(b.Context(), path, dataset.Options{CacheDir: b.TempDir(), Progress: watch})
		testutil.Must(b, err)
		defer s.Close()
		watch(0, 0)
		p.held = settledHeap() - base
		src := loader.From(s)
		if s.Len() >= 0 {
			src = src.Shuffle(1)
		}
		l, err := loader.New(src, loader.Options{Batch: 256, Workers: 2, Prefetch: 4})
		testutil.Must(b, err)
		defer l.Close()
		for batch, err := range l.All(b.Context()) {
			testutil.Must(b, err)
			p.samples += float64(len(batch.Data))
			watch(0, 0)
		}
		p.seconds = time.Since(began).Seconds()
		return p
	}
}

// BenchmarkScale reads one file of 1 GB and one of 100 MB, in samples of about 500
// bytes, shuffled unless they are a stream.
func BenchmarkScale(b *testing.B) {
	text := strings.Repeat("Stone upon stone. ", 27)
	type row struct{ Text string }
	jsonl := timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[row], error) {
		return dataset.JSONLines[row](ctx, path, dataset.JSONOptions{Options: o})
	})
	line := func(i int) string { return fmt.Sprintf("{\"id\": %d, \"text\": %q}\n", i, text) }
	for _, c := range []struct {
		name, before, after string
		record              func(i int) string
		compress            func(string) string
		read                func(*testing.B, string) pass
	}{
		{name: "jsonl", record: line, read: jsonl},
		{name: "jsonl.gz", record: line, compress: gzipped, read: jsonl},
		{name: "jsonl.zst", record: line, compress: zstded, read: jsonl},
		{name: "json", before: "[\n", after: line(0) + "]", record: func(i int) string { return line(i) + "," }, read: jsonl},
		{
			name: "csv", before: "id,text\n", record: func(i int) string { return fmt.Sprintf("%d,%q\n", i, text) },
			read: timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[map[string]string], error) {
				return dataset.CSV(ctx, path, dataset.CSVOptions{Options: o})
			}),
		},
		{
			name: "tar", after: tarOf(), record: func(i int) string { return tarOf(fmt.Sprint(i, ".txt"), text)[:1024] },
			read: timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[dataset.WebSample], error) {
				return dataset.WebDataset(ctx, path, dataset.WebDatasetOptions{Options: o})
			}),
		},
		{
			name: "tfrecord", record: func(int) string { return tfRecordOf(text) },
			read: timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[[]byte], error) {
				return dataset.TFRecord(ctx, path, dataset.TFRecordOptions{Options: o})
			}),
		},
		{
			name: "bin", record: func(int) string { return text + "\x00\x00" },
			read: timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[[]int32], error) {
				return dataset.Documents(ctx, path, dataset.DocumentOptions{EndToken: new(0), Options: o})
			}),
		},
	} {
		b.Run(c.name, func(b *testing.B) {
			write := func(size int) string {
				f, err := os.Create(filepath.Join(b.TempDir(), "data."+c.name))
				testutil.Must(b, err)
				w := bufio.NewWriter(f)
				_, _ = w.WriteString(c.before)
				for i := 0; size > 0; {
					var chunk strings.Builder
					for ; chunk.Len() < 1e6; i++ {
						chunk.WriteString(c.record(i))
					}
					content := chunk.String()
					if size -= len(content); c.compress != nil {
						content = c.compress(content)
					}
					_, _ = w.WriteString(content)
				}
				_, _ = w.WriteString(c.after)
				testutil.Must(b, errors.Join(w.Flush(), f.Close()))
				return f.Name()
			}
			compareSizes(b, write, c.read)
		})
	}
	b.Run("npy", func(b *testing.B) {
		compareSizes(b, func(size int) string {
			path := filepath.Join(b.TempDir(), "data.npy")
			testutil.Must(b, os.WriteFile(path, []byte(npyOf("<f4", fmt.Sprint(size/500, ", 125"), strings.Repeat("abcd", size/4))), 0o600))
			return path
		}, timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[[]float32], error) {
			return dataset.NumPy[float32](ctx, path, dataset.NumPyOptions{Options: o})
		}))
	})
	b.Run("files", func(b *testing.B) { // of 10 kB each
		compareSizes(b, func(size int) string {
			dir := b.TempDir()
			for i := range size / 1e4 {
				testutil.Must(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".jpg")), make([]byte, 1e4), 0o600))
			}
			return dir
		}, timePass(func(ctx context.Context, path string, o dataset.Options) (*dataset.Set[dataset.File], error) {
			files, err := dataset.Files(ctx, path, dataset.FileOptions{Options: o})
			if err != nil {
				return nil, err
			}
			return files.Set, nil
		}))
	})
}

func compareSizes(b *testing.B, write func(size int) (path string), read func(*testing.B, string) pass) {
	smallPath, largePath := write(1e8), write(1e9)
	for b.Loop() {
		small, large := read(b, smallPath), read(b, largePath)
		b.ReportMetric(large.seconds/small.seconds, "time-1GB/100MB")
		b.ReportMetric(large.samples/large.seconds, "samples/s")
		b.ReportMetric(large.held/large.samples, "held-B/sample")
		b.ReportMetric(small.peak/(1<<20), "peak-MiB-100MB")
		b.ReportMetric(large.peak/(1<<20), "peak-MiB-1GB")
	}
}
