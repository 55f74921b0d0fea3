package device

import (
	"context"
	"errors"

	"github.com/cairn/cairn/loader"
)

// PrefetchOptions configure [Prefetch]. The zero value is ready to use.
type PrefetchOptions struct {
	// KeepOnHost leaves prefetched batches in pinned memory, and copies each when
	// it is handed out. That saves the device's memory, and hides less of the copy.
	KeepOnHost bool
}

// Prefetch returns a loader with the batches of host on the device. It takes
// host's place, as [loader.Lend] does, and has the same states: a batch that was
// on the device but not consumed comes again after a resume.
//
// The loader's workers call collate for each batch, concurrently if there are
// several. It fills the arrays that it gets from [Stage] or [Copy], and returns
// them as a D. They are copied on a side stream while earlier steps compute, as
// many batches ahead as the loader prefetches. Next does not wait for that copy,
// but has the trainer's stream wait for it.
//
// The arrays are lent: see [loader.Batch.Lent]. When the batch is released, work
// on them may still be queued on the trainer's stream, but no more may follow.
func Prefetch[A, D any](d *Device, host *loader.Loader[A], opts PrefetchOptions, collate func(*Transfer, A) (D, error)) (*loader.Loader[D], error) {
	if d == nil || collate == nil {
		return nil, errors.New("device: Prefetch needs a device and a function")
	}
	return loader.Lend(host, func(ctx context.Context, b loader.Batch[A]) (loan loader.Loan[D], err error) {
		if err := d.ref(); err != nil {
			return loan, d.wrap(err)
		}
		t := &Transfer{dev: d, ctx: ctx}
		defer func() {
			if loan.Release == nil { // also on a panic
				t.release()
			}
		}()
		data, err := collate(t, b.Data)
		t.sealed = true
		if err == nil && !opts.KeepOnHost {
			err = d.use(t.send)
		}
		if err != nil {
			return loan, err
		}
		return loader.Loan[D]{Data: data, Deliver: func() error { return d.use(t.deliver) }, Release: t.release}, nil
	})
}
