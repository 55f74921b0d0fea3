package bench

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
)

const remoteTokens = 8 << 30

// A loop is the same bytes again and again.
type loop []byte

func (l loop) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], l[(offset+int64(n))%int64(len(l)):])
	}
	return n, nil
}

// serveTokens has a distant S3 service hold 8 GiB of tokens. A real server would take most of the cores, which it shares with the reader.
func serveTokens(b *testing.B) (url string, file storage.File) {
	var block bytes.Buffer
	_, err := io.CopyN(&block, rand.NewChaCha8([32]byte{}), 1<<20)
	testutil.Must(b, err)
	s3test.Setenv(b, proxy.Serve(b, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/data/tokens.bin":
			w.Header().Set("ETag", `"1"`)
			w.Header().Set("Content-Type", "binary/octet-stream")
			http.ServeContent(w, r, "", time.Time{}, io.NewSectionReader(loop(block.Bytes()), 0, remoteTokens))
		case "/data", "/data/":
			_, _ = io.WriteString(w, "<ListBucketResult></ListBucketResult>")
		default:
			http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		}
	}), proxy.Link{Delay: 30 * time.Millisecond, ConnectionRate: 100e6}))
	bucket, err := storage.Open(b.Context(), "s3://data")
	testutil.Must(b, err)
	file, err = bucket.Open(b.Context(), "tokens.bin")
	testutil.Must(b, err)
	return "s3://data/tokens.bin", file
}

// requestRate is the samples a second of some goroutines that only read parts of a file, at the places that next gives.
// They write those to keep, unless it is nil.
func requestRate(c *contest, file storage.File, goroutines, size int, next func() int64, keep io.WriterAt) float64 {
	return float64(size) / (2 * seqLen) * onGoroutines(goroutines, func() float64 {
		buf := make([]byte, size)
		return c.perSecond(1, func() error {
			offset := next() % (remoteTokens / int64(size)) * int64(size)
			_, err := file.ReadAt(buf, offset)
			if err == nil && keep != nil {
				_, err = keep.WriteAt(buf, offset)
			}
			return err
		})
	})
}

// BenchmarkRemoteShuffled reads shuffled tokens from a store, beside a bare loop with 192 requests in flight.
func BenchmarkRemoteShuffled(b *testing.B) {
	url, file := serveTokens(b)
	c := contest{b: b}
	limit := c.enter("bare", func() float64 { return requestRate(&c, file, 192, 2*seqLen, rand.Int64, nil) })
	own := c.enterOnBothHeaps("cairn", reading{Format: "tokens", Pattern: url, Shuffle: true})
	c.hold("samples/s")
	c.compareAll(own, limit)
}

// BenchmarkRemoteInOrder reads them in order, beside bare loops that fetch 4 MiB at a time. One also writes
// it to the disk, as the cache does.
func BenchmarkRemoteInOrder(b *testing.B) {
	url, file := serveTokens(b)
	c := contest{b: b}
	bare := func(connections int, keep io.WriterAt) float64 {
		var block atomic.Int64
		return requestRate(&c, file, connections, 4<<20, func() int64 { return block.Add(1) }, keep)
	}
	one := c.enter("one-connection", func() float64 { return bare(1, nil) })
	many := c.enter("16-connections", func() float64 { return bare(16, nil) })
	kept := c.enter("16-and-the-disk", func() float64 {
		f, err := os.CreateTemp(b.TempDir(), "")
		testutil.Must(b, errors.Join(err, os.Remove(f.Name())))
		defer f.Close()
		return bare(16, f)
	})
	own := c.enterOnBothHeaps("cairn", reading{Format: "tokens", Pattern: url})
	c.hold("samples/s")
	c.compareAll(own, one, many, kept)
}
