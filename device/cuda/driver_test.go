//go:build integration

package cuda_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/cuda"
	"github.com/cairn/cairn/device/devicetest"
	"github.com/cairn/cairn/internal/cuda/fakedriver"
	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/internal/testutil"
)

func openDriver(t *testing.T) device.Driver {
	t.Helper()
	d, err := cuda.OpenDriver()
	testutil.Must(t, err)
	return d
}

// open returns a device whose Close must succeed, so the test has broken no rule.
func open(t *testing.T, opts cuda.Options) *device.Device {
	t.Helper()
	dev, err := cuda.Open(opts)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, dev.Close()) })
	return dev
}

func TestDriverConforms(t *testing.T) {
	fakedriver.Install(t)
	testutil.Must(t, devicetest.TestDriver(t.Context(), cuda.OpenDriver))
}

func TestNoCallDisturbsTheCaptureOfAGraph(t *testing.T) {
	fakedriver.Install(t).Capture(true)
	testutil.Must(t, devicetest.TestDriver(t.Context(), cuda.OpenDriver))
}

func TestNoGPU(t *testing.T) {
	fakedriver.Install(t).SetGPUs(0)
	_, err := cuda.Open(cuda.Options{})
	testutil.WantIs(t, err, cuda.ErrUnavailable)
	testutil.WantError(t, err, "cuInit: CUDA_ERROR_NO_DEVICE")
}

func TestBrokenDriverIsNoReasonToFallBack(t *testing.T) {
	sim := fakedriver.Install(t)
	for n, call := range []string{"cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName", "cuDevicePrimaryCtxRetain"} {
		sim.Fail(int64(n+1), false)
		_, err := cuda.Open(cuda.Options{})
		testutil.WantError(t, err, call+": CUDA_ERROR_ECC_UNCORRECTABLE")
		testutil.Equal(t, errors.Is(err, cuda.ErrUnavailable), false)
	}
}

func TestLocalRankPicksTheGPU(t *testing.T) {
	fakedriver.Install(t).SetGPUs(4)
	t.Setenv("LOCAL_RANK", "2")
	local, named := open(t, cuda.Options{}), open(t, cuda.Options{GPU: new(3)})
	testutil.Equal(t, local.String(), "cuda:2 (simulated GPU 2)")
	testutil.Equal(t, named.String(), "cuda:3 (simulated GPU 3)")

	// A thread gets its context back after a call on another GPU.
	api, err := libcuda.Load(libcuda.Name)
	testutil.Must(t, err)
	testutil.Must(t, local.Do(func() error {
		var e libcuda.Event
		testutil.Must(t, api.EventCreate(&e, 0))
		testutil.Must(t, named.Sync(t.Context()))
		return api.EventDestroy(e)
	}))

	// A wrong choice is no reason to fall back to the host.
	_, err = cuda.Open(cuda.Options{GPU: new(4)})
	testutil.WantError(t, err, "Options.GPU is 4")
	testutil.Equal(t, errors.Is(err, cuda.ErrUnavailable), false)
}

func TestContextOutlivesAnotherUsersClose(t *testing.T) {
	fakedriver.Install(t)
	a, err := device.Alloc[int32](open(t, cuda.Options{}), 3)
	testutil.Must(t, err)
	testutil.Must(t, a.Write(t.Context(), []int32{1, 2, 3}))
	testutil.Must(t, open(t, cuda.Options{}).Close())
	got := make([]int32, 3)
	testutil.Must(t, a.Read(t.Context(), got))
	testutil.Equal(t, got, []int32{1, 2, 3})
}

func TestDoKeepsItsThreadAndSurvivesAPanic(t *testing.T) {
	fakedriver.Install(t)
	dev := open(t, cuda.Options{})
	api, err := libcuda.Load(libcuda.Name)
	testutil.Must(t, err)
	var wg sync.WaitGroup
	errs := make([]error, 16)
	for i := range errs {
		wg.Go(func() {
			errs[i] = dev.Do(func() (err error) {
				for n := 0; n < 100 && err == nil; n++ {
					runtime.Gosched()
					err = api.StreamSynchronize(0)
				}
				return err
			})
		})
	}
	wg.Wait()
	testutil.Must(t, errors.Join(errs...))

	defer func() { testutil.Equal(t, recover(), "in f") }()
	testutil.Must(t, dev.Do(func() error { panic("in f") }))
}

func TestOutOfMemory(t *testing.T) {
	fakedriver.Install(t).SetMemory(4 << 20)
	dev := open(t, cuda.Options{})
	first, err := device.Alloc[uint8](dev, 1<<20)
	testutil.Must(t, err)
	_, err = device.Alloc[uint8](dev, 7<<19)
	testutil.WantIs(t, err, device.ErrOutOfMemory)
	testutil.WantError(t, err, "cuMemAlloc_v2: CUDA_ERROR_OUT_OF_MEMORY", "simulated GPU 0")

	// The cache gives way, and the device is none the worse.
	first.Free()
	_, err = device.Alloc[uint8](dev, 7<<19)
	testutil.Must(t, err)
}

func TestSyncEndsWithItsContext(t *testing.T) {
	sim := fakedriver.Install(t)
	dev := open(t, cuda.Options{})
	sim.Hold(true)
	defer sim.Hold(false)
	_, err := device.Alloc[uint8](dev, 100)
	testutil.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	testutil.WantIs(t, dev.Sync(ctx), context.DeadlineExceeded)
}
