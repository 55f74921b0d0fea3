package bench

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"github.com/goccy/go-json"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/simd"
	"github.com/cairn/cairn/internal/testutil"
)

// perSecond calls f for the length of a trial, and returns how often in a second. It looks at the clock
// once in so many calls.
func (c *contest) perSecond(every int, f func() error) float64 {
	start, calls := time.Now(), 0
	for ; calls%every != 0 || time.Since(start) < c.length; calls++ {
		if err := f(); err != nil {
			c.b.Error(err)
			break
		}
	}
	return float64(calls) / time.Since(start).Seconds()
}

// onGoroutines returns the sum of some rates that are measured at once.
func onGoroutines(n int, rate func() float64) (total float64) {
	rates := make(chan float64)
	for range n {
		go func() { rates <- rate() }()
	}
	for range n {
		total += <-rates
	}
	return total
}

// bareJSONRate is that of all cores, if each does nothing but decode random lines that are in memory.
func bareJSONRate(c *contest, path string) float64 {
	text, err := os.ReadFile(path)
	testutil.Must(c.b, err)
	lines := slices.Collect(bytes.Lines(text))
	return onGoroutines(runtime.GOMAXPROCS(0), func() float64 {
		return c.perSecond(64, func() error { return json.Unmarshal(lines[rand.IntN(len(lines))], new(line)) })
	})
}

// bareUnpackRate is the lines a second of all cores, if each does nothing but decompress files and decode their lines.
// Each core takes 1,024 lines from one of so many files, and then turns to the next.
func bareUnpackRate(c *contest, dir string, files int) float64 {
	paths, err := filepath.Glob(dir + "/*")
	testutil.Must(c.b, err)
	packed, err := os.ReadFile(paths[0])
	testutil.Must(c.b, err)
	unpack := func() (io.Reader, error) {
		return zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderConcurrency(1))
	}
	if filepath.Ext(paths[0]) == ".gz" {
		unpack = func() (io.Reader, error) { return gzip.NewReader(bytes.NewReader(packed)) }
	}
	return onGoroutines(runtime.GOMAXPROCS(0), func() float64 {
		open, n := make([]*bufio.Scanner, files), 0
		return c.perSecond(64, func() error {
			n++
			lines := &open[n/1024%files]
			for *lines == nil || !(*lines).Scan() {
				text, err := unpack()
				if err != nil {
					return err
				}
				*lines = bufio.NewScanner(text)
			}
			return json.Unmarshal((*lines).Bytes(), new(line))
		})
	})
}

// gunzipStart decompresses the first bytes of a file.
func gunzipStart(path string, size int64) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	z, err := gzip.NewReader(io.LimitReader(f, size))
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, z); !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return nil
}

// fsyncRate is that of appending a record of a batch's size, and syncing it.
func fsyncRate(c *contest) float64 {
	b := c.b
	f, err := os.Create(filepath.Join(b.TempDir(), "log"))
	testutil.Must(b, err)
	defer f.Close()
	record := make([]byte, 300)
	return c.perSecond(64, func() error {
		_, err := f.Write(record)
		return errors.Join(err, f.Sync())
	})
}

// bareRate is the samples a second of all cores, if each does nothing but turn random
// samples of a mapped file into int32, and hands them to nobody.
func bareRate(c *contest, path string, reuse bool) float64 {
	b := c.b
	f, err := os.Open(path)
	testutil.Must(b, err)
	defer f.Close()
	info, err := f.Stat()
	testutil.Must(b, err)
	data, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	testutil.Must(b, err)
	defer func() { testutil.Must(b, unix.Munmap(data)) }()

	return onGoroutines(runtime.GOMAXPROCS(0), func() float64 {
		var raw [batchSize][]byte
		var batch []int32
		return batchSize * c.perSecond(64, func() error {
			for i := range raw {
				raw[i] = data[rand.IntN(len(data)/2/seqLen-1)*2*seqLen:][:2*(seqLen+1)]
				simd.Prefetch(uintptr(unsafe.Pointer(&raw[i][0])), 640)
			}
			if batch == nil || !reuse {
				batch = make([]int32, batchSize*(seqLen+1))
			}
			for i := range raw {
				if i+1 < len(raw) {
					simd.Prefetch(uintptr(unsafe.Pointer(&raw[i+1][0])), len(raw[i+1]))
				}
				simd.Widen(batch[i*(seqLen+1):][:seqLen+1], raw[i])
			}
			return nil
		})
	})
}
