package device

import (
	"context"

	"github.com/cairn/cairn/checkpoint"
)

// Extent implements [checkpoint.DeviceMemory].
func (r *region) Extent() (address uintptr, size int) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return uintptr(r.ptr), r.size
}

// NewMirror implements [checkpoint.DeviceMemory].
func (r *region) NewMirror() (checkpoint.Mirror, error) {
	d := r.dev
	m := &mirror{region: r, copying: &d.downloads}
	err := r.use(func(Ptr) (err error) {
		m.pinned, err = d.pinned.forStream(d.downloads, r.size)
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// A mirror is the pinned memory through which a region is saved and restored.
type mirror struct {
	*region
	pinned *block
	// copying is the stream with the last work on the pinned memory, which may be work of the
	// block's previous user. It is nil once that work has been waited for.
	copying *Stream
}

// Pull copies beside the trainer's stream, so that the next step can begin.
func (m *mirror) Pull() error {
	d := m.dev
	return m.queue(&d.downloads, func(p Ptr, host []byte) error {
		ready, err := d.mark(d.trainer)
		if err != nil {
			return err
		}
		defer d.destroy(ready)
		if err := d.driver.Await(d.downloads, ready); err != nil {
			return err
		}
		return d.driver.Download(d.downloads, host, p)
	})
}

func (m *mirror) Push() error {
	d := m.dev
	return m.queue(&d.trainer, func(p Ptr, host []byte) error { return d.driver.Upload(d.trainer, p, host) })
}

func (m *mirror) queue(s *Stream, move func(Ptr, []byte) error) error {
	return m.use(func(p Ptr) error {
		if m.size == 0 {
			return nil
		}
		m.copying = s
		defer m.pinned.busyUntil(*s)
		return move(p, m.pinned.host[:m.size])
	})
}

// Bytes takes no reference to the device. The pinned block has its own, so a save can go on
// after the device's Close.
func (m *mirror) Bytes(ctx context.Context) ([]byte, error) {
	if m.copying != nil {
		if err := m.dev.drain(ctx, *m.copying); err != nil {
			return nil, m.dev.wrap(err)
		}
		m.copying = nil
	}
	return m.pinned.host[:m.size], nil
}

func (m *mirror) Release() {
	m.pinned.putBack()
	m.dev.awaitBackground()
}
