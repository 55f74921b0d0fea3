package bench

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/datafile/simd"
	"github.com/cairn/cairn/internal/testutil"
)

// perSecond calls f for a second, and returns how often.
func perSecond(b *testing.B, f func() error) float64 {
	start, calls := time.Now(), 0
	for ; calls%64 != 0 || time.Since(start) < time.Second; calls++ {
		if err := f(); err != nil {
			b.Error(err)
			break
		}
	}
	return float64(calls) / time.Since(start).Seconds()
}

// preadRate is that of one goroutine that only reads at random places.
func preadRate(b *testing.B, path string, size int64) float64 {
	f, err := os.Open(path)
	testutil.Must(b, err)
	defer f.Close()
	info, err := f.Stat()
	testutil.Must(b, err)
	buf := make([]byte, size)
	return perSecond(b, func() error {
		_, err := f.ReadAt(buf, rand.Int64N(info.Size()/size)*size)
		return err
	})
}

// fsyncRate is that of appending a record of a batch's size, and syncing it.
func fsyncRate(b *testing.B) float64 {
	f, err := os.Create(filepath.Join(b.TempDir(), "log"))
	testutil.Must(b, err)
	defer f.Close()
	record := make([]byte, 300)
	return perSecond(b, func() error {
		_, err := f.Write(record)
		return errors.Join(err, f.Sync())
	})
}

// bareRate is the samples a second of all cores, if each does nothing but turn random
// samples of a mapped file into int32, and hands them to nobody.
func bareRate(b *testing.B, path string, reuse bool) (total float64) {
	f, err := os.Open(path)
	testutil.Must(b, err)
	defer f.Close()
	info, err := f.Stat()
	testutil.Must(b, err)
	data, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	testutil.Must(b, err)
	defer func() { testutil.Must(b, unix.Munmap(data)) }()

	rates := make([]float64, runtime.GOMAXPROCS(0))
	var cores sync.WaitGroup
	for core := range rates {
		cores.Go(func() {
			var raw [batchSize][]byte
			var batch []int32
			rates[core] = batchSize * perSecond(b, func() error {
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
	cores.Wait()
	for _, rate := range rates {
		total += rate
	}
	return total
}
