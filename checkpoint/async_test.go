package checkpoint_test

import (
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

// slow makes each write of a data file take an hour.
func slow(op simdisk.Op) error {
	if op.Name == "write" && strings.Contains(op.Path, ".r0") {
		time.Sleep(time.Hour)
	}
	return nil
}

func TestAnAsyncSaveHoldsTheStateOfItsCall(t *testing.T) {
	for _, opts := range [][]checkpoint.SaveOption{nil, {checkpoint.Overlapped()}} {
		synctest.Test(t, func(t *testing.T) {
			f := open(t, simdisk.New(), 0)
			f.disk.Intercept(slow)
			start, m := time.Now(), modelAt(1)
			pending, err := f.SaveAsync(t.Context(), 1, m.state(), opts...)
			testutil.Must(t, err)
			m.Buffer, m.Counts["late"] = "changed", 2
			m.pcg.Uint64()
			if opts != nil {
				testutil.Must(t, pending.Fence(t.Context()))
			}
			copy(m.W, []int64{2, 2})
			testutil.Equal(t, time.Since(start), 0)
			_, err = open(t, f.disk, 0).load()
			testutil.WantIs(t, err, checkpoint.ErrNotFound)

			// There is room for one copy, so the next save waits for this one.
			second, err := f.SaveAsync(t.Context(), 2, modelAt(2).state())
			testutil.Must(t, err)
			open(t, f.disk, 0).wantLoad(1)
			testutil.Must(t, pending.Wait(t.Context()))
			testutil.Must(t, f.Close())
			<-second.Done()
			open(t, f.disk, 0).wantLoad(2)
		})
	}
}

func TestAHeldWriterDoesNotSeeTheNextUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, w := open(t, simdisk.New(), 0), []float32{1, 1}
		state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}}
		f.disk.Intercept(slow)
		pending, err := f.SaveAsync(t.Context(), 1, state)
		testutil.Must(t, err)
		copy(w, []float32{2, 2})
		testutil.Must(t, pending.Wait(t.Context()))
		_, err = f.Load(t.Context(), state)
		testutil.Must(t, err)
		testutil.Equal(t, w, []float32{1, 1})
	})
}

func TestAnOverlappedSaveIsNotCommittedWithoutItsFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, saved(t, 10), 0)
		_, err := f.SaveAsync(t.Context(), 20, modelAt(20).state(), checkpoint.Overlapped())
		testutil.Must(t, err)
		time.Sleep(time.Hour)
		testutil.WantError(t, f.Close(), "step 20", "Fence was not called")
		f.wantFolders("10.a1")
	})
}

func TestALateFailureIsNeverLost(t *testing.T) {
	for _, asked := range []bool{true, false} {
		f := open(t, simdisk.New(), 1)
		f.mustSave(10)
		f.disk.SetFree(0)
		pending, err := f.SaveAsync(t.Context(), 20, modelAt(20).state())
		testutil.Must(t, err)
		if asked {
			testutil.WantIs(t, pending.Wait(t.Context()), storage.ErrFull)
			testutil.Must(t, f.Close())
		} else {
			testutil.WantIs(t, f.Close(), syscall.ENOSPC)
		}
		open(t, f.disk, 1).wantLoad(10)
	}
}

func TestAsyncSavesReuseTheirMemory(t *testing.T) {
	dir, err := storage.Dir(t.TempDir())
	testutil.Must(t, err)
	s, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
	testutil.Must(t, err)
	w := make([]byte, 20<<20)
	state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}}
	testutil.Must(t, s.Prepare(t.Context(), state))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for step := range int64(3) {
		w[len(w)-1]++
		_, err := s.SaveAsync(t.Context(), step, state)
		testutil.Must(t, err)
	}
	testutil.Must(t, s.Close())
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2<<20 {
		t.Errorf("three saves of 20 MiB allocated %d bytes", allocated)
	}
}
