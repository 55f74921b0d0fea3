package device_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil"
)

func alloc(t *testing.T, d *device.Device, data []uint8) *bytes {
	t.Helper()
	a, err := device.Alloc[uint8](d, len(data))
	testutil.Must(t, err)
	testutil.Must(t, a.Write(t.Context(), data))
	return a
}

func read(t *testing.T, a *bytes) []uint8 {
	t.Helper()
	data := make([]uint8, a.Len())
	testutil.Must(t, a.Read(t.Context(), data))
	return data
}

func increment(m ...[]byte) {
	for i := range m[0] {
		m[0][i]++
	}
}

func TestCopiesInChunksKeepTheirPlaceAmongKernels(t *testing.T) {
	withEachTiming(t, func(t *testing.T, s *sim) {
		d := s.open(t, device.Options{MaxPinnedBytes: 1024})
		a := alloc(t, d, numbers(5000))
		s.launch(increment, a)
		testutil.Equal(t, read(t, a), numbers(5001)[1:])
		a.Free()
		a, err := device.Alloc[uint8](d, 50, 100)
		testutil.Must(t, err)
		testutil.Equal(t, read(t, a), make([]uint8, 5000))
		testutil.Equal(t, s.count("Alloc"), 1)
	})
}

func TestTheHostDeviceShowsItsMemory(t *testing.T) {
	d, err := device.Host(device.Options{})
	testutil.Must(t, err)
	defer d.Close()
	a, err := device.Alloc[float64](d, 2, 2)
	testutil.Must(t, err)
	row, err := device.Wrap[float64](d, a.Ptr()+16, 2)
	testutil.Must(t, err)
	testutil.Must(t, row.Write(t.Context(), []float64{3, 4}))
	all, ok := a.Slice()
	testutil.Equal(t, ok, true)
	testutil.Equal(t, all, []float64{0, 0, 3, 4})

	stray, err := device.Wrap[float64](d, a.Ptr(), 1000)
	testutil.Must(t, err)
	testutil.WantError(t, stray.Write(t.Context(), make([]float64, 1000)), "not memory of this device")
	_, err = device.Alloc[uint8](d, 1<<50)
	testutil.WantIs(t, err, device.ErrOutOfMemory)
	a.Free()
	_, ok = a.Slice()
	testutil.Equal(t, ok, false)
}

func TestMistakesWithArraysAreErrors(t *testing.T) {
	d := newSim(timings["all slow"]).open(t, device.Options{})
	_, err := device.Alloc[float32](d, math.MaxInt/2, 4)
	testutil.WantError(t, err, "no array can have the shape")
	_, err = device.Wrap[float32](d, 0, 4)
	testutil.WantError(t, err, "null pointer")
	a := alloc(t, d, numbers(4))
	testutil.WantError(t, a.Read(t.Context(), numbers(5)), "[4] has 4 elements, but the slice has 5")
	testutil.Must(t, d.Close())
	testutil.WantError(t, a.Write(t.Context(), numbers(4)), "closed")
	testutil.WantError(t, d.Do(func() error { return nil }), "closed")
	a.Free()
	d.ReleaseCache()

	s := newSim(timings["all slow"])
	_, err = device.New(s, device.Options{MaxBytes: -1})
	testutil.WantError(t, err, "MaxBytes (-1)")
	testutil.Equal(t, s.leaks(), "")
}

func TestTheCacheStaysBoundedAndCanBeReleased(t *testing.T) {
	s := newSim(timings["all slow"])
	d := s.open(t, device.Options{})
	rng := rand.New(rand.NewPCG(1, 2))
	var live []*bytes
	var peak int64
	for i := range 400 {
		a, err := device.Alloc[uint8](d, 1+rng.IntN(100*(i+1))) // ever larger, so that old blocks are of no use
		testutil.Must(t, err)
		memory, _ := d.Usage()
		if peak = max(peak, memory.InUse); memory.InUse+memory.Cached > 2*peak {
			t.Fatalf("the pool holds %+v, though at most %d were in use", memory, peak)
		}
		if live = append(live, a); len(live) > 3 {
			j := rng.IntN(len(live))
			live[j].Free()
			live = slices.Delete(live, j, j+1)
		}
	}
	d.ReleaseCache()
	memory, pinned := d.Usage()
	testutil.Equal(t, []int64{memory.Cached, pinned.Cached, int64(len(s.memory)), int64(len(s.pinned))}, []int64{0, 0, 3, 0})
}

func TestAFullDeviceFirstGivesUpItsCache(t *testing.T) {
	s := newSim(timings["all slow"])
	s.capacity = 4096
	d := s.open(t, device.Options{})
	alloc(t, d, numbers(1024)).Free()
	alloc(t, d, numbers(4096))
	_, err := device.Alloc[uint8](d, 1)
	testutil.WantIs(t, err, device.ErrOutOfMemory)
	testutil.WantError(t, err, "FULL", "4096 in use")
}

func TestAWaitForAStuckDeviceEndsWithItsContext(t *testing.T) {
	s := newSim(timings["all slow"])
	s.stall = make(chan struct{})
	defer close(s.stall)
	d := s.open(t, device.Options{})
	a, err := device.Alloc[uint8](d, 4)
	testutil.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testutil.WantIs(t, d.Sync(ctx), context.Canceled)
	testutil.WantIs(t, a.Read(ctx, numbers(4)), context.Canceled)
	testutil.WantIs(t, a.Write(ctx, numbers(4)), context.Canceled)
}
