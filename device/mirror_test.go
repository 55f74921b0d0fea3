package device_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func openStore(t *testing.T) (*checkpoint.Store, storage.Backend) {
	t.Helper()
	dir, err := storage.Dir(t.TempDir())
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, store.Close()) })
	return store, dir
}

func model(w checkpoint.Tensor) checkpoint.State {
	return checkpoint.State{"model": checkpoint.Tensors{"w": w}}
}

func TestASaveHoldsTheWorkQueuedBeforeItAndNoneAfter(t *testing.T) {
	for _, mode := range []string{"sync", "async", "overlapped"} {
		t.Run(mode, func(t *testing.T) {
			withEachTiming(t, func(t *testing.T, s *sim) {
				ctx, d := t.Context(), s.open(t, device.Options{})
				store, _ := openStore(t)
				w := alloc(t, d, numbers(100))
				testutil.Must(t, store.Prepare(ctx, model(w.Tensor())))
				allocated := s.count("AllocPinned")
				for step := int64(1); step <= 3; step++ {
					s.launch(increment, w)
					switch mode {
					case "sync":
						testutil.Must(t, store.Save(ctx, step, model(w.Tensor())))
					case "async":
						_, err := store.SaveAsync(ctx, step, model(w.Tensor()))
						testutil.Must(t, err)
					default:
						p, err := store.SaveAsync(ctx, step, model(w.Tensor()), checkpoint.Overlapped())
						testutil.Must(t, err)
						testutil.Must(t, p.Fence(ctx))
					}
					d.ReleaseCache()
				}
				testutil.Equal(t, s.count("AllocPinned"), allocated)
				s.launch(increment, w)

				for step := 1; step <= 3; step++ {
					onHost := make([]uint8, 100)
					_, err := store.Load(ctx, model(checkpoint.TensorOf(onHost)), checkpoint.AtStep(int64(step)))
					testutil.Must(t, err)
					testutil.Equal(t, onHost, numbers(100 + step)[step:])
				}
				address := w.Ptr()
				_, err := store.Load(ctx, model(w.Tensor()))
				testutil.Must(t, err)
				testutil.Equal(t, w.Ptr(), address)
				testutil.Equal(t, read(t, w), numbers(103)[3:])
			})
		})
	}
}

func TestDamageNeverReachesTheDevice(t *testing.T) {
	ctx, d := t.Context(), newSim(timings["all slow"]).open(t, device.Options{})
	store, dir := openStore(t)
	testutil.Must(t, store.Save(ctx, 1, model(checkpoint.TensorOf(numbers(8)))))
	files, err := filepath.Glob(filepath.Join(dir.String(), "*", "*", "model.*"))
	testutil.Must(t, err)
	data, err := os.ReadFile(files[0])
	testutil.Must(t, err)
	data[len(data)-1]++
	testutil.Must(t, os.WriteFile(files[0], data, 0o600))

	w := alloc(t, d, make([]uint8, 8))
	_, err = store.Load(ctx, model(w.Tensor()))
	testutil.WantIs(t, err, checkpoint.ErrDamaged)
	testutil.Equal(t, read(t, w), make([]uint8, 8))

	name, err := filepath.Rel(dir.String(), files[0])
	testutil.Must(t, err)
	testutil.Must(t, checkpoint.Import(ctx, dir, name, checkpoint.Tensors{"w": w.Tensor()}))
	testutil.Equal(t, read(t, w), append(numbers(7), 9))
}

func TestAShardOnTheDeviceIsCutFromTheWhole(t *testing.T) {
	ctx, d := t.Context(), newSim(timings["all slow"]).open(t, device.Options{})
	store, _ := openStore(t)
	testutil.Must(t, store.Save(ctx, 1, model(checkpoint.TensorAs(checkpoint.BF16, numbers(8), 2, 2))))
	column := alloc(t, d, make([]uint8, 4))
	_, err := store.Load(ctx, model(column.TensorAs(checkpoint.BF16, 2, 1).ShardOf([]int{2, 2}, []int{0, 1})))
	testutil.Must(t, err)
	testutil.Equal(t, read(t, column), []uint8{3, 4, 7, 8})
}

func TestASaveThatCannotCopyCommitsNothing(t *testing.T) {
	ctx, s := t.Context(), newSim(timings["all slow"])
	d := s.open(t, device.Options{})
	store, _ := openStore(t)
	w := alloc(t, d, numbers(8))
	half, err := device.Wrap[uint8](d, w.Ptr()+4, 4)
	testutil.Must(t, err)
	testutil.WantError(t, store.Save(ctx, 1, checkpoint.State{"m": checkpoint.Tensors{"a": w.Tensor(), "b": half.Tensor()}}), "m/a and m/b share memory")

	s.failAt["Download"] = 1
	testutil.WantError(t, store.Save(ctx, 1, model(w.Tensor())), `tensor "w"`, "INJECTED")
	w.Free()
	testutil.WantError(t, store.Save(ctx, 1, model(w.Tensor())), "has been freed")
	_, err = store.Load(ctx, model(checkpoint.TensorOf(numbers(8))))
	testutil.WantIs(t, err, checkpoint.ErrNotFound)
}

func TestMemoryThatIsBeingSavedIsNotReused(t *testing.T) {
	withEachTiming(t, func(t *testing.T, s *sim) {
		ctx, d := t.Context(), s.open(t, device.Options{})
		store, _ := openStore(t)
		w := alloc(t, d, numbers(8))
		p, err := store.SaveAsync(ctx, 1, model(w.Tensor()), checkpoint.Overlapped())
		testutil.Must(t, err)
		w.Free()
		alloc(t, d, make([]uint8, 8))
		testutil.Must(t, d.Close())
		testutil.Must(t, p.Wait(ctx))
		saved := make([]uint8, 8)
		_, err = store.Load(ctx, model(checkpoint.TensorOf(saved)))
		testutil.Must(t, err)
		testutil.Equal(t, saved, numbers(8))
	})
}

func TestAStoreKeepsOnlyTheMirrorsOfItsLastSave(t *testing.T) {
	d := newSim(timings["all slow"]).open(t, device.Options{})
	store, _ := openStore(t)
	for step := range int64(3) {
		testutil.Must(t, store.Save(t.Context(), step, model(alloc(t, d, numbers(256)).Tensor())))
	}
	_, pinned := d.Usage()
	testutil.Equal(t, pinned.InUse, 256)
}

func TestARunStopsWaitingForAStuckDeviceWithItsContext(t *testing.T) {
	for _, mode := range []cairn.SaveMode{cairn.Sync, cairn.Async} {
		s := newSim(timings["all slow"])
		d := s.open(t, device.Options{})
		w := alloc(t, d, numbers(8))
		ctx, cancel := context.WithCancel(t.Context())
		run, err := cairn.Open(ctx, t.TempDir(), cairn.Options{SaveEvery: 1, SaveMode: mode, Logger: testutil.Quiet})
		testutil.Must(t, err)
		run.Track("model", checkpoint.Tensors{"w": w.Tensor()})
		data, err := loader.New(loader.FromSlice(numbers(8)), loader.Options{})
		testutil.Must(t, err)

		for _, err = range cairn.Batches(ctx, run, data) {
			if err == nil {
				s.stall = make(chan struct{})
				cancel()
			}
		}
		testutil.WantIs(t, err, context.Canceled)
		close(s.stall)
		_, _ = run.Close(), data.Close()
		cancel()
	}
}
