package device

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/guard"
)

// A Transfer takes one batch to the device. It may be used only by the call that
// it was passed to, and by one goroutine at a time.
type Transfer struct {
	dev    *Device
	ctx    context.Context
	sealed bool
	arrays []staged
	custom []func(side Stream) (func(), error) // from Queue
	frees  []func()

	// arrived happens when the copies are done. It exists once sent is set.
	arrived         Event
	sent, delivered bool
}

// A staged is an array of a transfer. Its memory is nil until the transfer is sent.
type staged struct {
	region         *region
	pinned, memory *block
}

// Stage adds an array to the batch, and returns it with zeroed pinned memory to
// fill. The array can be used once the batch has been handed out. The slice must
// not be written after the collate function returns. The host may read it until
// the batch is released, and so may the work of [Transfer.Queue].
func Stage[T checkpoint.Element](t *Transfer, shape ...int) (*Array[T], []T, error) {
	a, pinned, err := stage[T](t, shape)
	clear(pinned)
	return a, pinned, err
}

// Copy adds an array with the elements of data to the batch. Without a shape it
// is a vector.
func Copy[T checkpoint.Element](t *Transfer, data []T, shape ...int) (*Array[T], error) {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	a, pinned, err := stage[T](t, shape)
	if err != nil {
		return nil, err
	}
	if len(pinned) != len(data) {
		return nil, fmt.Errorf("device: the shape %v has %d elements, but the data has %d", shape, len(pinned), len(data))
	}
	copy(pinned, data)
	return a, nil
}

func stage[T checkpoint.Element](t *Transfer, shape []int) (*Array[T], []T, error) {
	d := t.dev
	if t.sealed {
		return nil, nil, errSealed
	}
	a, err := newArray[T](d, shape)
	if err != nil {
		return nil, nil, d.wrap(err)
	}
	b, err := d.pinned.forHost(t.ctx, a.region.size)
	if err != nil {
		return nil, nil, d.wrap(err)
	}
	t.arrays = append(t.arrays, staged{region: a.region, pinned: b})
	return a, elementsOf[T](b.host[:a.region.size]), nil
}

var errSealed = errors.New("device: a Transfer is used after its collate function has returned")

// Queue adds a transfer of the program's own to the batch, such as another
// library's copy or a decoding kernel. queue is called as by [Device.Do] when the
// batch is sent, after its staged arrays have their addresses and their copies
// are queued. It puts its work on side, and the trainer's stream waits for that too.
//
// The function that it returns, if any, is called in the same way once the
// batch is released and all work on it has ended, even if queue has failed.
// queue is not called for a batch that is dropped before it is sent, so let it do
// the allocating. Its work must not read the host's batch, which may be reused early.
func (t *Transfer) Queue(queue func(side Stream) (free func(), err error)) error {
	if t.sealed {
		return errSealed
	}
	t.custom = append(t.custom, queue)
	return nil
}

// send queues the copies.
func (t *Transfer) send() (err error) {
	d := t.dev
	defer func() { // The program's own transfers may read the pinned memory too.
		for _, s := range t.arrays {
			s.pinned.busyUntil(d.uploads)
		}
	}()
	for i := range t.arrays {
		if err := t.arrays[i].send(d); err != nil {
			return err
		}
	}
	for _, queue := range t.custom {
		err := d.call(func() error {
			free, err := queue(d.uploads)
			if free != nil {
				t.frees = append(t.frees, free)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	t.arrived, err = d.mark(d.uploads)
	t.sent = err == nil
	return err
}

func (s *staged) send(d *Device) (err error) {
	size := s.region.size
	if s.memory, err = d.memory.forStream(d.uploads, size); err != nil {
		return err
	}
	s.region.place(s.memory.ptr)
	if size == 0 {
		return nil
	}
	return d.driver.Upload(d.uploads, s.memory.ptr, s.pinned.host[:size])
}

// call runs a function of the user's, whose panic must not cross the driver.
func (d *Device) call(f func() error) error {
	return d.driver.Do(func() error { return guard.Call(f) })
}

// deliver orders the trainer's stream after the copies.
func (t *Transfer) deliver() error {
	d := t.dev
	if !t.sent {
		if err := t.send(); err != nil {
			return err
		}
	}
	err := d.driver.Await(d.trainer, t.arrived)
	t.delivered = err == nil
	return err
}

// release returns the transfer's memory to the pools, and drops its reference to the device.
func (t *Transfer) release() {
	d := t.dev
	last := d.uploads // the stream with the last work on the batch
	if t.delivered {
		last = d.trainer
	}
	for _, s := range t.arrays {
		s.region.free()
		if s.memory != nil {
			s.memory.busyUntil(last)
			s.memory.putBack()
		}
		s.pinned.putBack()
	}
	if t.sent {
		d.destroy(t.arrived)
	}
	if len(t.frees) > 0 {
		t.freeAfter(last)
	}
	d.unref()
	d.awaitBackground()
}

// freeAfter calls the user's functions when the work queued on s has ended.
func (t *Transfer) freeAfter(s Stream) {
	d := t.dev
	ended, err := d.mark(s)
	if err != nil {
		d.fail(err)
		return
	}
	d.background(func() {
		defer d.destroy(ended)
		if err := d.driver.Wait(ended); err != nil {
			d.fail(err)
			return
		}
		for _, free := range t.frees {
			d.fail(d.call(func() error { free(); return nil }))
		}
	})
}
