package device

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/cairn/cairn/checkpoint"
)

// maxSize is beyond any device, and far enough from overflowing an int.
const maxSize = math.MaxInt / 4

// An Array is a row-major array in a device's memory. Its methods are safe for
// concurrent use.
type Array[T checkpoint.Element] struct {
	region *region
	shape  []int
}

func newArray[T checkpoint.Element](d *Device, shape []int) (*Array[T], error) {
	size := sizeOf[T]()
	for _, n := range shape {
		if n < 0 || n > 0 && size > maxSize/n {
			return nil, fmt.Errorf("no array can have the shape %v", shape)
		}
		size *= n
	}
	return &Array[T]{&region{dev: d, size: size}, slices.Clone(shape)}, nil
}

// Alloc returns an array of zeros, which lives until its Free or the device's
// Close. Without a shape it has one element. The zeros are queued, before later
// work on the trainer's stream and that of [Transfer.Queue].
func Alloc[T checkpoint.Element](d *Device, shape ...int) (a *Array[T], err error) {
	err = d.use(func() (err error) {
		if a, err = newArray[T](d, shape); err != nil {
			return err
		}
		return a.region.allocate()
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Wrap returns a view of device memory that another library has allocated. That
// memory must outlive the view's use, and any save of it.
func Wrap[T checkpoint.Element](d *Device, p Ptr, shape ...int) (*Array[T], error) {
	a, err := newArray[T](d, shape)
	if err == nil && p == 0 && a.region.size > 0 {
		err = errors.New("cannot wrap a null pointer")
	}
	if err != nil {
		return nil, d.wrap(err)
	}
	a.region.place(p)
	return a, nil
}

// Ptr returns the address of the first element, or zero once the array has been
// freed or its batch released.
func (a *Array[T]) Ptr() Ptr {
	p, _ := a.region.address()
	return p
}

// Shape returns a copy of the array's shape.
func (a *Array[T]) Shape() []int { return slices.Clone(a.shape) }

// Len returns the number of elements.
func (a *Array[T]) Len() int { return a.region.size / sizeOf[T]() }

// Slice returns the array's own memory, if it is on a [Host] device and in use.
func (a *Array[T]) Slice() (_ []T, ok bool) {
	host, ok := a.region.dev.driver.(*hostDriver)
	p, err := a.region.address()
	if !ok || err != nil {
		return nil, false
	}
	data, err := host.resolve(p, a.region.size)
	return elementsOf[T](data), err == nil
}

// Read waits for the work queued on the trainer's stream, and copies the array
// to dst, which must be as long.
func (a *Array[T]) Read(ctx context.Context, dst []T) error {
	return a.copy(dst, func(p Ptr) error { return a.region.dev.read(ctx, bytesOf(dst), p) })
}

// Write queues a copy of src, which must be as long as the array, on the
// trainer's stream. src may be changed as soon as it returns.
func (a *Array[T]) Write(ctx context.Context, src []T) error {
	return a.copy(src, func(p Ptr) error {
		from := bytesOf(src)
		return a.region.dev.write(ctx, p, len(from), func(chunk []byte, at int) { copy(chunk, from[at:]) })
	})
}

func (a *Array[T]) copy(host []T, move func(Ptr) error) error {
	return a.region.use(func(p Ptr) error {
		if len(host) != a.Len() {
			return fmt.Errorf("the array %v has %d elements, but the slice has %d", a.shape, a.Len(), len(host))
		}
		return move(p)
	})
}

// Tensor returns the array as a tensor for checkpoints. They store it like any
// other, so it can be restored to the host or to another device.
func (a *Array[T]) Tensor() checkpoint.Tensor {
	return a.TensorAs(checkpoint.DTypeOf[T](), a.shape...)
}

// TensorAs is like Tensor, with the arguments of [checkpoint.TensorAs].
func (a *Array[T]) TensorAs(dtype checkpoint.DType, shape ...int) checkpoint.Tensor {
	return checkpoint.TensorIn(dtype, a.region, shape...)
}

// Free ends the use of the array. Memory from [Alloc] is reused once the work
// queued on the trainer's stream has ended. It may be called again.
func (a *Array[T]) Free() { a.region.free() }

func sizeOf[T checkpoint.Element]() int { return int(unsafe.Sizeof(*new(T))) }

func bytesOf[T checkpoint.Element](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

func elementsOf[T checkpoint.Element](b []byte) []T {
	if len(b) == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/sizeOf[T]())
}
