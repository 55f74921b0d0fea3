package device_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

type bytes = device.Array[uint8]

// numbers returns 1 to n.
func numbers(n int) []uint8 {
	s := make([]uint8, n)
	for i := range s {
		s[i] = uint8(i + 1)
	}
	return s
}

func copyBatch(t *device.Transfer, samples []uint8) (*bytes, error) { return device.Copy(t, samples) }

func prefetch[D any](t *testing.T, d *device.Device, n int, opts loader.Options, how device.PrefetchOptions, collate func(*device.Transfer, []uint8) (D, error)) *loader.Loader[D] {
	t.Helper()
	host, err := loader.New(loader.FromSlice(numbers(n)), opts)
	testutil.Must(t, err)
	data, err := device.Prefetch(d, host, how, collate)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, data.Close()) })
	return data
}

// train queues a kernel for each batch, never waits between them, and returns
// what the kernels have seen.
func train(ctx context.Context, s *sim, d *device.Device, data *loader.Loader[*bytes]) (seen []uint8, err error) {
	for b, err := range data.All(ctx) {
		if err != nil {
			return seen, errors.Join(err, d.Sync(ctx))
		}
		s.launch(func(m ...[]byte) { seen = append(seen, m[0]...) }, b.Data)
	}
	err = d.Sync(ctx)
	return seen, err
}

func TestEachStepSeesItsOwnBatch(t *testing.T) {
	for _, opts := range []loader.Options{{Batch: 4}, {Batch: 4, Prefetch: 3}, {Batch: 3, Prefetch: 2, Workers: 4}} {
		for _, how := range []device.PrefetchOptions{{}, {KeepOnHost: true}} {
			t.Run(fmt.Sprint(opts.Prefetch, how), func(t *testing.T) {
				withEachTiming(t, func(t *testing.T, s *sim) {
					d := s.open(t, device.Options{})
					seen, err := train(t.Context(), s, d, prefetch(t, d, 200, opts, how, copyBatch))
					testutil.Must(t, err)
					testutil.Equal(t, seen, numbers(200))
					if most := max(opts.Prefetch, 1) + 1; s.count("Alloc") > most || s.count("AllocPinned") > most {
						t.Fatalf("%d and %d allocations, want at most %d", s.count("Alloc"), s.count("AllocPinned"), most)
					}
				})
			})
		}
	}
}

// unordered drops the waits of one kind.
type unordered struct {
	*sim
	trainer, side, host bool
}

func (u unordered) Await(s device.Stream, e device.Event) error {
	if s == 0 && u.trainer || s != 0 && u.side {
		return nil
	}
	return u.sim.Await(s, e)
}

func (u unordered) Happened(e device.Event) (bool, error) {
	if u.host && u.count("launch") < 50 {
		return true, nil
	}
	return u.sim.Happened(e)
}

func TestEveryWaitIsNeeded(t *testing.T) {
	for name, driver := range map[string]unordered{
		"of the trainer for a copy":    {sim: newSim(timings["slow copies"]), trainer: true},
		"of a copy for the trainer":    {sim: newSim(timings["slow trainer"]), side: true},
		"of the collator for the copy": {sim: newSim(timings["all slow"]), host: true},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := device.New(driver, device.Options{})
			testutil.Must(t, err)
			defer d.Close()
			defer driver.finish()
			seen, err := train(t.Context(), driver.sim, d, prefetch(t, d, 200, loader.Options{Batch: 4}, device.PrefetchOptions{}, copyBatch))
			testutil.Must(t, err)
			if slices.Equal(seen, numbers(200)) {
				t.Fatal("the steps saw the right batches all the same")
			}
		})
	}
}

func TestBatchesOnTheDeviceComeAgainAfterARestore(t *testing.T) {
	withEachTiming(t, func(t *testing.T, s *sim) {
		d := s.open(t, device.Options{})
		sent := make(chan struct{}, 100)
		data := prefetch(t, d, 40, loader.Options{Batch: 4, Prefetch: 3}, device.PrefetchOptions{}, func(tr *device.Transfer, samples []uint8) (*bytes, error) {
			a, err := copyBatch(tr, samples)
			return a, errors.Join(err, tr.Queue(func(device.Stream) (func(), error) { sent <- struct{}{}; return nil, nil }))
		})
		b, err := data.Next(t.Context())
		testutil.Must(t, err)
		b.Release()
		for range 4 {
			<-sent
		}
		testutil.Must(t, data.Restore(data.State()))
		seen, err := train(t.Context(), s, d, data)
		testutil.Must(t, err)
		testutil.Equal(t, seen, numbers(40)[4:])
		memory, pinned := d.Usage()
		testutil.Equal(t, memory.InUse+pinned.InUse, 0)
	})
}

func TestKeepOnHostHoldsOneBatchOnTheDevice(t *testing.T) {
	s := newSim(timings["all slow"])
	d := s.open(t, device.Options{MaxBytes: 256})
	seen, err := train(t.Context(), s, d, prefetch(t, d, 40, loader.Options{Batch: 4, Prefetch: 5}, device.PrefetchOptions{KeepOnHost: true}, copyBatch))
	testutil.Must(t, err)
	testutil.Equal(t, seen, numbers(40))
}

func TestALoaderThatRunsOutOfMemoryHasNotMoved(t *testing.T) {
	for _, how := range []device.PrefetchOptions{{}, {KeepOnHost: true}} {
		s := newSim(timings["all slow"])
		d := s.open(t, device.Options{MaxBytes: 3 * 256})
		data := prefetch(t, d, 40, loader.Options{Batch: 4}, how, copyBatch)
		var held []loader.Batch[*bytes]
		for range 3 {
			b, err := data.Next(t.Context())
			testutil.Must(t, err)
			held = append(held, b)
		}
		_, err := data.Next(t.Context())
		testutil.WantIs(t, err, device.ErrOutOfMemory)
		testutil.WantError(t, err, "batch 4", "256 bytes of device memory", "768 in use", "release batches")
		for _, b := range held {
			b.Release()
		}
		seen, err := train(t.Context(), s, d, data)
		testutil.Must(t, err)
		testutil.Equal(t, seen, numbers(40)[12:])
	}
}

func TestStagedMemoryStartsAsZeros(t *testing.T) {
	s := newSim(timings["all slow"])
	d := s.open(t, device.Options{})
	seen, err := train(t.Context(), s, d, prefetch(t, d, 6, loader.Options{}, device.PrefetchOptions{}, func(tr *device.Transfer, samples []uint8) (*bytes, error) {
		a, pinned, err := device.Stage[uint8](tr, 3)
		if err == nil {
			pinned[samples[0]%3] = samples[0]
		}
		return a, err
	}))
	testutil.Must(t, err)
	testutil.Equal(t, seen, []uint8{0, 1, 0, 0, 0, 2, 3, 0, 0, 0, 4, 0, 0, 0, 5, 6, 0, 0})
}

func TestAnOwnTransferIsAwaitedAndFreedAfterItsUse(t *testing.T) {
	withEachTiming(t, func(t *testing.T, s *sim) {
		d := s.open(t, device.Options{})
		var freed atomic.Int64
		data := prefetch(t, d, 40, loader.Options{Batch: 4, Prefetch: 2}, device.PrefetchOptions{}, func(tr *device.Transfer, samples []uint8) (*decoded, error) {
			b, own := new(decoded), slices.Clone(samples)
			return b, tr.Queue(func(side device.Stream) (free func(), err error) {
				p, err := s.Alloc(len(own))
				if err != nil {
					return nil, err
				}
				b.array, err = device.Wrap[uint8](d, p, len(own))
				return func() { _ = s.Free(p); freed.Add(1) }, errors.Join(err, s.Upload(side, p, own))
			})
		})
		var seen []uint8
		for b, err := range data.All(t.Context()) {
			testutil.Must(t, err)
			s.launch(func(m ...[]byte) { seen = append(seen, m[0]...) }, b.Data.array) // Freed memory would panic.
		}
		testutil.Must(t, d.Close())
		testutil.Equal(t, seen, numbers(40))
		testutil.Equal(t, freed.Load(), 10)
	})
}

// decoded is a batch that a transfer of the program's own has filled.
type decoded struct{ array *bytes }

// decodeFromPinned has the side stream read staged memory, and write to an array
// from Alloc.
func decodeFromPinned(s *sim, d *device.Device) func(*device.Transfer, []uint8) (*decoded, error) {
	return func(tr *device.Transfer, samples []uint8) (*decoded, error) {
		_, pinned, err := device.Stage[uint8](tr, len(samples))
		if err != nil {
			return nil, err
		}
		copy(pinned, samples)
		b := new(decoded)
		return b, tr.Queue(func(side device.Stream) (free func(), err error) {
			if b.array, err = device.Alloc[uint8](d, len(pinned)); err != nil {
				return nil, err
			}
			return b.array.Free, s.Upload(side, b.array.Ptr(), pinned)
		})
	}
}

func TestAnOwnTransferMayUseStagedAndAllocatedMemory(t *testing.T) {
	withEachTiming(t, func(t *testing.T, s *sim) {
		d := s.open(t, device.Options{})
		data := prefetch(t, d, 200, loader.Options{Batch: 4, Prefetch: 2}, device.PrefetchOptions{}, decodeFromPinned(s, d))
		var seen []uint8
		for b, err := range data.All(t.Context()) {
			testutil.Must(t, err)
			s.launch(func(m ...[]byte) { seen = append(seen, m[0]...) }, b.Data.array)
		}
		testutil.Must(t, d.Sync(t.Context()))
		testutil.Equal(t, seen, numbers(200))
	})
}

func TestStagedMemoryOutlastsTheOwnTransferThatReadsIt(t *testing.T) {
	s := newSim(timings["all slow"])
	d := s.open(t, device.Options{})
	all, err := device.Alloc[uint8](d, 40)
	testutil.Must(t, err)
	_, err = train(t.Context(), s, d, prefetch(t, d, 40, loader.Options{}, device.PrefetchOptions{}, func(tr *device.Transfer, samples []uint8) (*bytes, error) {
		a, pinned, err := device.Stage[uint8](tr, 1)
		copy(pinned, samples)
		to := all.Ptr() + device.Ptr(samples[0]-1)
		return a, errors.Join(err, tr.Queue(func(side device.Stream) (func(), error) { return nil, s.Upload(side, to, pinned) }))
	}))
	testutil.Must(t, err)
	testutil.Equal(t, read(t, all), numbers(40))
}

func TestCloseWaitsForOwnTransfersThatWereNeverHandedOut(t *testing.T) {
	s := newSim(timings["all slow"])
	d := s.open(t, device.Options{})
	table, queued, read := alloc(t, d, numbers(4)), make(chan struct{}, 2), 0
	data := prefetch(t, d, 2, loader.Options{}, device.PrefetchOptions{}, func(tr *device.Transfer, _ []uint8) (int, error) {
		return 0, tr.Queue(func(side device.Stream) (func(), error) {
			defer func() { queued <- struct{}{} }()
			p := table.Ptr()
			return nil, s.queue("decode", side, func() { read += len(s.at(p, 4)) }) // Freed memory would panic.
		})
	})
	_, err := data.Next(t.Context())
	testutil.Must(t, err)
	<-queued
	<-queued
	testutil.Must(t, errors.Join(data.Close(), d.Close()))
	testutil.Equal(t, read, 8)
}

func TestFaultsOfTheUsersFunctionsAreErrors(t *testing.T) {
	for want, collate := range map[string]func(*device.Transfer) error{
		"no luck":           func(*device.Transfer) error { return errors.New("no luck") },
		"panic: in collate": func(*device.Transfer) error { panic("in collate") },
		"panic: in queue": func(tr *device.Transfer) error {
			return tr.Queue(func(device.Stream) (func(), error) { panic("in queue") })
		},
		"[2 3] has 6 elements":   func(tr *device.Transfer) error { _, err := device.Copy(tr, numbers(5), 2, 3); return err },
		"can have the shape [-1": func(tr *device.Transfer) error { _, _, err := device.Stage[int64](tr, -1); return err },
	} {
		d := newSim(timings["all slow"]).open(t, device.Options{})
		data := prefetch(t, d, 4, loader.Options{}, device.PrefetchOptions{}, func(tr *device.Transfer, samples []uint8) (*bytes, error) {
			a, err := copyBatch(tr, samples)
			return a, errors.Join(err, collate(tr))
		})
		_, err := data.Next(t.Context())
		testutil.WantError(t, err, "batch 1", "samples [0]", want)
	}
}

func TestNothingOfABatchCanBeUsedAfterItsTime(t *testing.T) {
	d := newSim(timings["all slow"]).open(t, device.Options{})
	var transfer *device.Transfer
	data := prefetch(t, d, 1, loader.Options{}, device.PrefetchOptions{}, func(tr *device.Transfer, samples []uint8) (*bytes, error) {
		transfer = tr
		return copyBatch(tr, samples)
	})
	b, err := data.Next(t.Context())
	testutil.Must(t, err)
	_, err = copyBatch(transfer, nil)
	testutil.WantError(t, err, "after its collate function")
	b.Release()
	b.Release()
	testutil.Equal(t, b.Data.Ptr(), 0)
	testutil.WantError(t, b.Data.Read(t.Context(), make([]uint8, 1)), "has been released")
}

func TestARankWithoutSamplesGetsAnEmptyArray(t *testing.T) {
	d := newSim(timings["all slow"]).open(t, device.Options{})
	data := prefetch(t, d, 1, loader.Options{Rank: 1, World: 2, Tail: loader.KeepTail}, device.PrefetchOptions{}, copyBatch)
	b, err := data.Next(t.Context())
	testutil.Must(t, err)
	testutil.Equal(t, b.Data.Shape(), []int{0})
	testutil.Must(t, b.Data.Read(t.Context(), nil))
}

func TestTheDeviceMayBeClosedBeforeItsLoader(t *testing.T) {
	s := newSim(timings["all slow"])
	d := s.open(t, device.Options{})
	data := prefetch(t, d, 40, loader.Options{Prefetch: 3}, device.PrefetchOptions{}, copyBatch)
	_, err := data.Next(t.Context())
	testutil.Must(t, err)
	testutil.Must(t, d.Close())
	_, err = data.Next(t.Context())
	testutil.WantError(t, err, "device: sim: it is closed")
}

// Whichever call of the driver fails, the steps that are done have seen the right
// data, the failure is reported, and nothing leaks.
func TestNoFailureOfTheDriverIsSilent(t *testing.T) {
	for _, call := range []string{"Alloc", "AllocPinned", "Upload", "NewEvent", "Record", "Await", "Happened", "Wait"} {
		for n := 1; n <= 12; n++ {
			t.Run(fmt.Sprint(call, n), func(t *testing.T) {
				s := newSim(timings["all slow"])
				s.failAt[call] = n
				d := s.open(t, device.Options{})
				data := prefetch(t, d, 60, loader.Options{Batch: 2}, device.PrefetchOptions{}, copyBatch)
				var err error
				for step := 0; err == nil; step++ {
					var b loader.Batch[*bytes]
					if b, err = data.Next(t.Context()); err == nil {
						got := make([]uint8, 2)
						if err = b.Data.Read(t.Context(), got); err == nil {
							testutil.Equal(t, got, numbers(60)[2*step:][:2])
						}
						b.Release()
					}
				}
				if err = errors.Join(err, d.Close()); s.count(call) >= n {
					testutil.WantIs(t, err, errInjected)
				} else {
					testutil.WantIs(t, err, io.EOF)
				}
			})
		}
	}
}
