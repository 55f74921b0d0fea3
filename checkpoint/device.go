package checkpoint

import (
	"context"
	"fmt"
	"maps"
)

// DeviceMemory is memory that the host cannot address, such as a GPU's, for
// [TensorIn]. Only a framework that does not use package device needs to implement
// it. Values that are equal by == must stand for the same memory.
type DeviceMemory interface {
	// Extent returns where the memory is, and its size in bytes.
	Extent() (address uintptr, size int)
	// NewMirror sets aside as much of the host's memory.
	NewMirror() (Mirror, error)
}

// A Mirror is host memory through which [DeviceMemory] is saved and restored.
// A store keeps its mirrors from one save to the next, and calls one method of each
// at a time.
type Mirror interface {
	// Pull begins to copy from the device's memory, as the work that the program
	// has begun so far will leave it. Push begins to copy the other way.
	Pull() error
	Push() error
	// Bytes waits for those copies, and returns the mirror's memory.
	Bytes(ctx context.Context) ([]byte, error)
	// Release gives the memory back, even while it is being copied.
	Release()
}

// mirrors holds the mirrors of a store.
type mirrors struct{ of map[DeviceMemory]Mirror }

func (ms *mirrors) get(r DeviceMemory) (Mirror, error) {
	if m, ok := ms.of[r]; ok {
		return m, nil
	}
	m, err := r.NewMirror()
	if err != nil {
		return nil, err
	}
	if ms.of == nil {
		ms.of = make(map[DeviceMemory]Mirror)
	}
	ms.of[r] = m
	return m, nil
}

// keepOnly releases the mirrors of all other memory.
func (ms *mirrors) keepOnly(wanted map[DeviceMemory]bool) {
	maps.DeleteFunc(ms.of, func(r DeviceMemory, m Mirror) bool {
		if !wanted[r] {
			m.Release()
		}
		return !wanted[r]
	})
}

func (ms *mirrors) close() { ms.keepOnly(nil) }

// A deviceTensor is a tensor of a snapshot that is on a device.
type deviceTensor struct {
	Mirror
	part   *part
	tensor *namedTensor
}

func (m deviceTensor) wrap(err error) error {
	return fmt.Errorf("item %q: tensor %q: %w", m.part.entry.Name, m.tensor.name, err)
}

// mirror gives each remote tensor a mirror, and releases those left over.
func (s *snapshot) mirror(ms *mirrors) (err error) {
	wanted := make(map[DeviceMemory]bool)
	for _, p := range s.parts {
		for _, t := range p.tensors {
			// Rank 0's tensors are neither written nor compared by the others.
			if t.remote() != nil && (p.scope != rankZero || t.isShard() || s.writes(p)) {
				s.onDevice, wanted[t.remote()] = append(s.onDevice, deviceTensor{part: p, tensor: t}), true
			}
		}
	}
	ms.keepOnly(wanted)
	for i, m := range s.onDevice {
		if s.onDevice[i].Mirror, err = ms.get(m.tensor.remote()); err != nil {
			return m.wrap(err)
		}
	}
	return nil
}

// pull begins all copies. It has to run before the program goes on.
func (s *snapshot) pull() error {
	for _, m := range s.onDevice {
		if err := m.Pull(); err != nil {
			return m.wrap(err)
		}
	}
	return nil
}

// awaitMirrors waits for the copies, and makes them the data of their tensors.
func (s *snapshot) awaitMirrors(ctx context.Context) (err error) {
	for _, m := range s.onDevice {
		if m.tensor.data, err = bytesOf(ctx, m, m.tensor.Tensor); err != nil {
			return m.wrap(err)
		}
	}
	return nil
}

func bytesOf(ctx context.Context, m Mirror, t Tensor) ([]byte, error) {
	data, err := m.Bytes(ctx)
	if _, size := t.extent(); err == nil && len(data) != size {
		err = fmt.Errorf("its mirror has %d bytes for %d", len(data), size)
	}
	return data, err
}

// destination returns the memory that a tensor is read into.
func (r *restore) destination(ctx context.Context, t Tensor) ([]byte, error) {
	if t.remote() == nil {
		return t.current().data, nil
	}
	m, err := r.mirrors.get(t.remote())
	if err != nil {
		return nil, err
	}
	r.filled = append(r.filled, m)
	return bytesOf(ctx, m, t)
}

// push copies what has been read to the remote tensors.
func (r *restore) push(ctx context.Context) error {
	for _, m := range r.filled {
		if err := m.Push(); err != nil {
			return err
		}
	}
	for _, m := range r.filled {
		if _, err := m.Bytes(ctx); err != nil {
			return err
		}
	}
	return nil
}
