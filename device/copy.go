package device

import (
	"context"
	"slices"
)

// chunkSize returns how much pinned memory a copy from or to a Go slice takes.
func (d *Device) chunkSize() int {
	const usual = 8 << 20
	if limit := d.pinned.limit; limit > 0 {
		return int(max(min(limit/4/blockUnit*blockUnit, usual), blockUnit))
	}
	return usual
}

// write queues on the trainer's stream a copy of size bytes, which fill provides
// a chunk at a time.
func (d *Device) write(ctx context.Context, to Ptr, size int, fill func(chunk []byte, at int)) error {
	for at, step := 0, d.chunkSize(); at < size; at += step {
		n := min(step, size-at)
		b, err := d.pinned.forHost(ctx, n)
		if err != nil {
			return err
		}
		fill(b.host[:n], at)
		err = d.driver.Upload(d.trainer, to+Ptr(at), b.host[:n])
		b.busyUntil(d.trainer)
		b.putBack()
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) read(ctx context.Context, to []byte, from Ptr) error {
	for chunk := range slices.Chunk(to, d.chunkSize()) {
		b, err := d.pinned.forStream(d.trainer, len(chunk))
		if err != nil {
			return err
		}
		err = d.driver.Download(d.trainer, b.host[:len(chunk)], from)
		b.busyUntil(d.trainer)
		if err == nil {
			err = d.drain(ctx, d.trainer)
		}
		if err == nil {
			from += Ptr(copy(chunk, b.host))
		}
		b.putBack()
		if err != nil {
			return err
		}
	}
	return nil
}
