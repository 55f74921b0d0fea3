//go:build integration

package cuda_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/cuda"
	"github.com/cairn/cairn/internal/cuda/fakedriver"
	"github.com/cairn/cairn/internal/cuda/selfcheck"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

const data selfcheck.Data = 4096

// A trainer is one launch, without a run.
type trainer struct {
	t       *testing.T
	gpu     *selfcheck.GPU
	weights selfcheck.Array
	batches *loader.Loader[selfcheck.Array]
}

// train calls f with a trainer on dev, and then closes dev.
func train(t *testing.T, dev *device.Device, depth loader.Options, opts device.PrefetchOptions, f func(trainer) error) error {
	return errors.Join(selfcheck.On(dev, func(g *selfcheck.GPU) error {
		weights, err := device.Alloc[uint32](dev, int(data))
		if err != nil {
			return err
		}
		batches, err := data.Prefetch(g, depth, opts)
		if err != nil {
			return err
		}
		defer batches.Close()
		return f(trainer{t, g, weights, batches})
	}), dev.Close())
}

// steps queues that many, and waits for none of them.
func (tr trainer) steps(n int) error {
	for range n {
		b, err := tr.batches.Next(tr.t.Context())
		if err != nil {
			return err
		}
		err = tr.gpu.Step(tr.weights, b.Data)
		if b.Release(); err != nil {
			return err
		}
	}
	return nil
}

// finish does n steps, after which there must have been total.
func (tr trainer) finish(n int, total int64) error {
	if err := tr.steps(n); err != nil {
		return err
	}
	return data.Verify(tr.t.Context(), tr.weights, total)
}

func TestPrefetchedBytes(t *testing.T) {
	fakedriver.Install(t)
	for _, opts := range []device.PrefetchOptions{{}, {KeepOnHost: true}} {
		testutil.Must(t, selfcheck.With(cuda.Options{}, func(g *selfcheck.GPU) error { return data.CheckCopies(t.Context(), g, opts, 20) }))
		for _, depth := range []loader.Options{{}, {Workers: 1, Prefetch: 2}, {Workers: 4, Prefetch: 8}} {
			testutil.Must(t, train(t, open(t, cuda.Options{}), depth, opts, func(tr trainer) error { return tr.finish(30, 30) }))
		}
	}
}

func TestTrainerOnAStreamOfItsOwn(t *testing.T) {
	fakedriver.Install(t)
	library := openDriver(t)
	stream, err := library.NewStream()
	testutil.Must(t, err)

	opts := cuda.Options{Options: device.Options{Stream: stream}}
	testutil.Must(t, selfcheck.With(opts, func(g *selfcheck.GPU) error {
		testutil.Equal(t, g.Stream(), stream)
		return selfcheck.CheckCheckpoints(t.Context(), g, t.TempDir(), cairn.Overlapped)
	}))
	testutil.Must(t, library.DestroyStream(stream))
	testutil.Must(t, library.Close())
}

func TestNextDoesNotWaitForTheGPU(t *testing.T) {
	sim := fakedriver.Install(t)
	testutil.Must(t, train(t, open(t, cuda.Options{}), loader.Options{Prefetch: 2}, device.PrefetchOptions{}, func(tr trainer) error {
		testutil.Must(t, tr.gpu.Sync(t.Context()))
		sim.Hold(true)
		err := tr.steps(1)
		sim.Hold(false)
		return errors.Join(err, tr.finish(0, 1))
	}))
}

func TestUnconsumedBatchesComeAgain(t *testing.T) {
	fakedriver.Install(t)
	const done, ahead = 5, 4
	weights := make([]uint32, data)
	var state iterstate.State
	testutil.Must(t, train(t, open(t, cuda.Options{}), loader.Options{Workers: 2, Prefetch: ahead}, device.PrefetchOptions{}, func(tr trainer) error {
		testutil.Must(t, tr.steps(done))
		// No batch has less than three quarters of the weights' size, nor a block more.
		for inUse := int64(0); inUse <= ahead*int64(data)*4; runtime.Gosched() {
			memory, _ := tr.gpu.Usage()
			inUse = memory.InUse
		}
		state = tr.batches.State()
		return tr.weights.Read(t.Context(), weights)
	}))
	testutil.Must(t, train(t, open(t, cuda.Options{}), loader.Options{}, device.PrefetchOptions{}, func(tr trainer) error {
		testutil.Must(t, tr.batches.Restore(state))
		testutil.Must(t, tr.weights.Write(t.Context(), weights))
		testutil.Must(t, tr.finish(7, done+7))

		// A loader that is sent back drops what it has on the GPU.
		testutil.Must(t, tr.batches.Restore(state))
		testutil.Must(t, tr.weights.Write(t.Context(), weights))
		return tr.finish(3, done+3)
	}))
}

func TestCheckpoints(t *testing.T) {
	fakedriver.Install(t)
	for name, mode := range selfcheck.SaveModes {
		t.Run(name, func(t *testing.T) {
			testutil.Must(t, selfcheck.With(cuda.Options{}, func(g *selfcheck.GPU) error {
				return selfcheck.CheckCheckpoints(t.Context(), g, t.TempDir(), mode)
			}))
		})
	}
}

func TestBatchesThatDoNotFit(t *testing.T) {
	sim := fakedriver.Install(t)
	sim.SetMemory(int(data) * 6)
	testutil.Must(t, train(t, open(t, cuda.Options{}), loader.Options{}, device.PrefetchOptions{}, func(tr trainer) error {
		err := tr.steps(1)
		testutil.WantIs(t, err, device.ErrOutOfMemory)
		testutil.WantError(t, err, "CUDA_ERROR_OUT_OF_MEMORY")
		sim.SetMemory(1 << 20) // The loader has not moved.
		return tr.finish(5, 5)
	}))
}

// A heedless is a driver that ignores Await on one of its streams.
type heedless struct {
	device.Driver
	streams []device.Stream // the default one, and then each that it has made
	ignored int
}

func (h *heedless) NewStream() (device.Stream, error) {
	s, err := h.Driver.NewStream()
	h.streams = append(h.streams, s)
	return s, err
}

func (h *heedless) Await(s device.Stream, e device.Event) error {
	if s == h.streams[h.ignored] {
		return nil
	}
	return h.Driver.Await(s, e)
}

func TestEachWaitIsNeeded(t *testing.T) {
	fakedriver.Install(t)
	for stream, want := range []string{
		"the kernel fold: it races with cuMemcpyHtoDAsync_v2", // a step, for its batch
		"cuMemcpyHtoDAsync_v2: it races with the kernel fold", // a batch, for the step that had its buffer
		"cuMemcpyDtoHAsync_v2: it races with the kernel fold", // a save, for its step
	} {
		dev, err := device.New(&heedless{openDriver(t), []device.Stream{0}, stream}, device.Options{})
		testutil.Must(t, err)
		err = selfcheck.On(dev, func(g *selfcheck.GPU) error {
			return selfcheck.CheckCheckpoints(t.Context(), g, t.TempDir(), cairn.Async)
		})
		testutil.WantError(t, errors.Join(err, dev.Close()), want)
	}
}

// Each call to the driver in a short job fails in turn, and every fifth also for
// good. The job may end with that error, but never with other weights, and its
// next launch must be right.
func TestDriverErrors(t *testing.T) {
	for lasting, stride := range map[bool]int64{false: 1, true: 5} {
		t.Run(fmt.Sprint("lasting=", lasting), func(t *testing.T) {
			sim := fakedriver.Install(t)
			launch := func(dir string) error {
				return selfcheck.With(cuda.Options{}, func(g *selfcheck.GPU) error {
					_, err := selfcheck.Job{Dir: dir, Mode: cairn.Overlapped, Steps: 5}.Train(t.Context(), g, func(int64) error { return nil })
					return err
				})
			}
			for n := int64(1); ; n += stride {
				dir := t.TempDir()
				sim.Fail(n, lasting)
				err := launch(dir)
				if sim.FailurePending() {
					testutil.Must(t, err)
					testutil.Equal(t, n > 100, true)
					return
				}
				if err != nil && (!strings.Contains(err.Error(), "CUDA_ERROR_ECC_UNCORRECTABLE") || strings.Contains(err.Error(), "is wrong")) {
					t.Fatalf("after a failure of call %d: %v", n, err)
				}
				if err := launch(dir); err != nil {
					t.Fatalf("in the launch after a failure of call %d: %v", n, err)
				}
			}
		})
	}
}

// BenchmarkOverlap compares a step on a prefetched batch with the larger of its
// copy and its compute, and with a step that does one after the other.
func BenchmarkOverlap(b *testing.B) {
	fakedriver.Install(b)
	for _, percent := range []int{50, 100, 200} {
		b.Run(fmt.Sprintf("compute=%d%%", percent), func(b *testing.B) {
			testutil.Must(b, selfcheck.With(cuda.Options{}, func(g *selfcheck.GPU) error {
				watch := selfcheck.Stopwatch{GPU: g, Size: 2 << 20, Steps: 100}
				var larger, serial, overlapped time.Duration
				for b.Loop() {
					copies, err := watch.Copies(b.Context())
					testutil.Must(b, err)
					steps, err := watch.Overlap(b.Context(), copies.Bare*time.Duration(percent)/100)
					testutil.Must(b, err)
					larger += max(copies.Bare, steps.Compute)
					serial += steps.Serial
					overlapped += steps.Overlapped
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(overlapped)/float64(larger), "overlapped/larger")
				b.ReportMetric(float64(serial)/float64(larger), "serial/larger")
				return nil
			}))
		})
	}
}
