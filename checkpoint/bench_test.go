package checkpoint_test

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// BenchmarkSaveModes times how long a save of 256 MiB holds up the trainer in each
// mode, as a ratio to a synchronous one.
func BenchmarkSaveModes(b *testing.B) {
	data := make([]byte, 256<<20)
	state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(data)}}
	dir, err := storage.Dir(b.TempDir())
	testutil.Must(b, err)
	store, err := checkpoint.Open(b.Context(), dir, checkpoint.Options{Keep: 1})
	testutil.Must(b, err)
	testutil.Must(b, store.Prepare(b.Context(), state))

	var blocked [3]time.Duration
	var step int64
	for b.Loop() {
		for mode, opts := range [][]checkpoint.SaveOption{nil, nil, {checkpoint.Overlapped()}} {
			step++
			data[0]++
			start := time.Now()
			if mode == 0 {
				testutil.Must(b, store.Save(b.Context(), step, state))
				blocked[mode] += time.Since(start)
				continue
			}
			pending, err := store.SaveAsync(b.Context(), step, state, opts...)
			blocked[mode] += time.Since(start)
			testutil.Must(b, errors.Join(err, pending.Wait(b.Context())))
		}
	}
	b.ReportMetric(blocked[1].Seconds()/blocked[0].Seconds(), "async/sync")
	b.ReportMetric(blocked[2].Seconds()/blocked[0].Seconds(), "overlapped/sync")
}

// BenchmarkMemory reports how far the process grows beyond 4 GiB of tensors while
// it saves and loads them, with and without compression.
func BenchmarkMemory(b *testing.B) {
	tensors := checkpoint.Tensors{}
	var all [][]float32
	pattern := noise(1<<20, 1)
	for i := range 64 {
		all = append(all, slices.Repeat(pattern, 16))
		tensors[fmt.Sprint("w", i)] = checkpoint.TensorOf(all[i])
	}
	state := checkpoint.State{"model": tensors}
	// No collection runs at so large a heap, so this is the peak, garbage included.
	mapped := func() float64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return float64(m.Sys-m.HeapReleased) / (1 << 20)
	}
	for _, compress := range []bool{false, true} {
		b.Run(fmt.Sprint("compress=", compress), func(b *testing.B) {
			for b.Loop() {
				dir, err := storage.Dir(b.TempDir())
				testutil.Must(b, err)
				store, err := checkpoint.Open(b.Context(), dir, checkpoint.Options{Compress: compress})
				testutil.Must(b, err)
				debug.FreeOSMemory()
				before := mapped()
				testutil.Must(b, store.Save(b.Context(), 1, state))
				b.ReportMetric(mapped()-before, "MiB/save")
				debug.FreeOSMemory()
				before = mapped()
				_, err = store.Load(b.Context(), state)
				testutil.Must(b, err)
				b.ReportMetric(mapped()-before, "MiB/load")
			}
		})
	}
}
