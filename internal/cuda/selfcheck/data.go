package selfcheck

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/cuda/kernels"
	"github.com/cairn/cairn/loader"
)

// Data is an endless sequence of made-up batches. Its value is the length of the longest
// batch. The lengths vary, so that buffers are reused for other sizes.
type Data int

// seeds returns a loader whose batches are one seed each.
func seeds(opts loader.Options) (*loader.Loader[[]uint64], error) {
	all := make([]uint64, 1000)
	for i := range all {
		all[i] = uint64(i)
	}
	return loader.New(loader.FromSlice(all).Shuffle(1).Repeat(loader.Forever), opts)
}

func (d Data) batch(seed uint64) []uint32 {
	r := rand.New(rand.NewPCG(seed, 0))
	batch := make([]uint32, int(d)-r.IntN(int(d)/4+1))
	for i := range batch {
		batch[i] = r.Uint32()
	}
	return batch
}

// Prefetch returns a loader of the batches on a GPU.
func (d Data) Prefetch(g *GPU, depth loader.Options, opts device.PrefetchOptions) (*loader.Loader[Array], error) {
	host, err := seeds(depth)
	if err != nil {
		return nil, err
	}
	return device.Prefetch(g.Device, host, opts, func(t *device.Transfer, seed []uint64) (Array, error) {
		return device.Copy(t, d.batch(seed[0]))
	})
}

// Verify compares weights with what that many calls of [GPU.Step] make of zeros,
// which it works out on the host.
func (d Data) Verify(ctx context.Context, weights Array, steps int64) error {
	host, err := seeds(loader.Options{})
	if err != nil {
		return err
	}
	defer host.Close()
	want := make([]uint32, d)
	for range steps {
		b, err := host.Next(ctx)
		if err != nil {
			return err
		}
		batch := d.batch(b.Data[0])
		kernels.FoldOnHost(want, batch)
		kernels.FoldOnHost(want, batch)
	}
	if err := compare(ctx, weights, want); err != nil {
		return fmt.Errorf("the weights after step %d: %w", steps, err)
	}
	return nil
}

func compare(ctx context.Context, a Array, want []uint32) error {
	got := make([]uint32, len(want))
	if err := a.Read(ctx, got); err != nil {
		return err
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("element %d of %d is wrong: the GPU has %#08x, and the host %#08x", i, len(want), got[i], want[i])
		}
	}
	return nil
}

// CheckCopies reads that many prefetched batches back, and compares their bytes.
func (d Data) CheckCopies(ctx context.Context, g *GPU, opts device.PrefetchOptions, batches int) error {
	data, err := d.Prefetch(g, loader.Options{Workers: 2, Prefetch: 2}, opts)
	if err != nil {
		return err
	}
	defer data.Close()
	for range batches {
		b, err := data.Next(ctx)
		if err != nil {
			return err
		}
		if err := compare(ctx, b.Data, d.batch(uint64(b.IDs[0]))); err != nil {
			return fmt.Errorf("batch %d: %w", b.Step, err)
		}
		b.Release()
	}
	return nil
}
