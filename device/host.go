package device

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/pbnjay/memory"
)

// Host returns a device whose memory is the host's, so that a program written
// for a GPU runs without one. It does all work at once, and [Array.Slice] gives
// Go code its arrays to compute on.
func Host(opts Options) (*Device, error) { return New(new(hostDriver), opts) }

type hostDriver struct {
	mu     sync.Mutex
	blocks [][]byte // by address
}

func addressOf(b []byte) Ptr { return Ptr(unsafe.Pointer(unsafe.SliceData(b))) }

func (h *hostDriver) search(p Ptr) (int, bool) {
	return slices.BinarySearchFunc(h.blocks, p, func(b []byte, p Ptr) int { return cmp.Compare(addressOf(b), p) })
}

// resolve returns the memory at an address.
func (h *hostDriver) resolve(p Ptr, size int) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := h.search(p)
	if !found {
		i--
	}
	if i < 0 || p+Ptr(size) > addressOf(h.blocks[i])+Ptr(len(h.blocks[i])) {
		return nil, fmt.Errorf("the %d bytes at %#x are not memory of this device", size, p)
	}
	return h.blocks[i][p-addressOf(h.blocks[i]):][:size:size], nil
}

func (h *hostDriver) Alloc(size int) (Ptr, error) {
	b, err := h.AllocPinned(size)
	if err != nil {
		return 0, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	i, _ := h.search(addressOf(b))
	h.blocks = slices.Insert(h.blocks, i, b)
	return addressOf(b), nil
}

func (*hostDriver) AllocPinned(size int) ([]byte, error) {
	// The runtime would end the process rather than fail.
	if total := memory.TotalMemory(); total > 0 && uint64(size) > total {
		return nil, fmt.Errorf("%w: the machine has %d bytes", ErrOutOfMemory, total)
	}
	return bytesOf(make([]uint64, (size+7)/8))[:size], nil
}

func (h *hostDriver) Free(p Ptr) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := h.search(p)
	if !found {
		return fmt.Errorf("%#x was not allocated", p)
	}
	h.blocks = slices.Delete(h.blocks, i, i+1)
	return nil
}

func (h *hostDriver) Upload(_ Stream, to Ptr, from []byte) error {
	b, err := h.resolve(to, len(from))
	copy(b, from)
	return err
}

func (h *hostDriver) Download(_ Stream, to []byte, from Ptr) error {
	b, err := h.resolve(from, len(to))
	copy(to, b)
	return err
}

// With nothing ever queued, streams and events have nothing to do.

func (*hostDriver) FreePinned([]byte) error      { return nil }
func (*hostDriver) NewStream() (Stream, error)   { return 0, nil }
func (*hostDriver) DestroyStream(Stream) error   { return nil }
func (*hostDriver) NewEvent() (Event, error)     { return 0, nil }
func (*hostDriver) DestroyEvent(Event) error     { return nil }
func (*hostDriver) Record(Stream, Event) error   { return nil }
func (*hostDriver) Await(Stream, Event) error    { return nil }
func (*hostDriver) Happened(Event) (bool, error) { return true, nil }
func (*hostDriver) Wait(Event) error             { return nil }
func (*hostDriver) Do(f func() error) error      { return f() }
func (*hostDriver) String() string               { return "host" }
func (*hostDriver) Close() error                 { return nil }
