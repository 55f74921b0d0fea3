package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
)

// A DType is an element type of the safetensors format.
type DType string

// The element types. Those that Go lacks are for [TensorAs].
const (
	Bool       DType = "BOOL"
	U8         DType = "U8"
	U16        DType = "U16"
	U32        DType = "U32"
	U64        DType = "U64"
	I8         DType = "I8"
	I16        DType = "I16"
	I32        DType = "I32"
	I64        DType = "I64"
	F16        DType = "F16"
	BF16       DType = "BF16"
	F32        DType = "F32"
	F64        DType = "F64"
	C64        DType = "C64"
	F8E4M3     DType = "F8_E4M3"
	F8E4M3FNUZ DType = "F8_E4M3FNUZ"
	F8E5M2     DType = "F8_E5M2"
	F8E5M2FNUZ DType = "F8_E5M2FNUZ"
	F8E8M0     DType = "F8_E8M0"
	F6E2M3     DType = "F6_E2M3"
	F6E3M2     DType = "F6_E3M2"
	F4         DType = "F4"
)

// Element is a Go type that is also a [DType].
type Element interface {
	~bool | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int8 | ~int16 | ~int32 | ~int64 | ~float32 | ~float64 | ~complex64
}

var dtypeOfKind = map[reflect.Kind]DType{
	reflect.Bool:  Bool,
	reflect.Uint8: U8, reflect.Uint16: U16, reflect.Uint32: U32, reflect.Uint64: U64,
	reflect.Int8: I8, reflect.Int16: I16, reflect.Int32: I32, reflect.Int64: I64,
	reflect.Float32: F32, reflect.Float64: F64, reflect.Complex64: C64,
}

// A Tensor is a typed, shaped view of a slice. It holds no copy: a save reads
// the slice's memory and a load writes it.
type Tensor struct {
	shape []int64
	// data is the memory, or while a remote one is saved or loaded, its mirror's.
	data   []byte
	shared *traits // nil in the zero Tensor
}

// The traits of a tensor never change, so most tensors of a type can share theirs. That halves
// the memory of a state of many small tensors.
type traits struct {
	dtype  DType
	remote DeviceMemory
	shard  *shard // nil in a whole tensor
	// variable, if set, returns the memory that the program's variable has now.
	variable func() []byte

	optional, resizable, allowNaN, frozen, rankZero bool
}

// plainTraits holds, by DType, the traits of a tensor that has no others.
var plainTraits sync.Map

func plain(dtype DType) *traits {
	shared, ok := plainTraits.Load(dtype)
	if !ok {
		shared, _ = plainTraits.LoadOrStore(dtype, &traits{dtype: dtype})
	}
	return shared.(*traits)
}

func (t Tensor) traits() traits {
	if t.shared == nil {
		return traits{}
	}
	return *t.shared
}

// with returns the tensor with traits of its own, which change has set.
func (t Tensor) with(change func(*traits)) Tensor {
	t.shared = new(t.traits())
	change(t.shared)
	return t
}

func (t Tensor) dtype() DType { return t.traits().dtype }

func (t Tensor) remote() DeviceMemory { return t.traits().remote }

func (t Tensor) isShard() bool { return t.traits().shard != nil }

// A shard is the place of a tensor within a larger one.
type shard struct{ global, offset []int64 }

// TensorVar returns a tensor that follows a variable: each save and load uses the
// slice that *p is at the time, so the program may assign new ones of the same
// length. The shape is as for [TensorOf].
func TensorVar[T Element](p *[]T, shape ...int) Tensor {
	return TensorVarAs(DTypeOf[T](), p, shape...)
}

// TensorVarAs is to [TensorVar] what [TensorAs] is to [TensorOf].
func TensorVarAs[T Element](dtype DType, p *[]T, shape ...int) Tensor {
	variable := func() []byte {
		if p == nil {
			return nil
		}
		return asBytes(*p)
	}
	return Tensor{shared: &traits{dtype: dtype, variable: variable}}.shaped(shape)
}

// current returns the tensor with the memory that it has now, and keeps.
func (t Tensor) current() Tensor {
	variable := t.traits().variable
	if variable == nil {
		return t
	}
	t.data = variable()
	return t.with(func(own *traits) { own.variable = nil })
}

// TensorOf returns a view of data, in row-major order. Without a shape, one
// element is a scalar and any other number a vector.
//
// The slice must be updated in place. If the program assigns new ones, use [TensorVar].
func TensorOf[T Element](data []T, shape ...int) Tensor {
	return TensorAs(DTypeOf[T](), data, shape...)
}

// TensorAs is like [TensorOf], but takes the bytes of data as elements of
// dtype: a []uint16 as [BF16], say, or a []byte as twice as many [F4].
func TensorAs[T Element](dtype DType, data []T, shape ...int) Tensor {
	return Tensor{data: asBytes(data), shared: plain(dtype)}.shaped(shape)
}

func asBytes[T Element](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(reflect.TypeFor[T]().Size()))
}

// TensorIn is like [TensorAs] for memory that the host cannot address.
func TensorIn(dtype DType, memory DeviceMemory, shape ...int) Tensor {
	return Tensor{shared: &traits{dtype: dtype, remote: memory}}.shaped(shape)
}

// DTypeOf returns the element type that T is.
func DTypeOf[T Element]() DType { return dtypeOfKind[reflect.TypeFor[T]().Kind()] }

func (t Tensor) shaped(shape []int) Tensor {
	t.shape = widen(shape)
	_, size := t.extent()
	if bits := safetensors.Bits(string(t.dtype())); len(shape) == 0 && bits > 0 && int64(size)*8 != bits {
		t.shape = []int64{int64(size) * 8 / bits}
	}
	return t
}

func widen(numbers []int) []int64 {
	wide := make([]int64, len(numbers))
	for i, n := range numbers {
		wide[i] = int64(n)
	}
	return wide
}

// ShardOf declares the tensor to be this rank's part of one with a global shape,
// starting at an offset in each dimension. Together the ranks' shards must cover
// it; some may be empty, and some equal replicas. A load may cut it any other way.
func (t Tensor) ShardOf(global, offset []int) Tensor {
	if len(t.shape) == 0 && len(global) == 1 {
		t.shape = []int64{1} // one element of a vector, given without a shape
	}
	return t.with(func(own *traits) { own.shard = &shard{widen(global), widen(offset)} })
}

// Optional marks a tensor that a load leaves as it is if the checkpoint lacks
// it, such as a new layer's.
func (t Tensor) Optional() Tensor {
	return t.with(func(own *traits) { own.optional = true })
}

// Resizable marks a tensor whose sizes may differ from the checkpoint's, such as an embedding
// after the vocabulary has grown. A load fills the elements whose indexes both have, and leaves
// the others as they are.
func (t Tensor) Resizable() Tensor {
	return t.with(func(own *traits) { own.resizable = true })
}

// AllowNaN marks a tensor that may come to hold NaN. Without the mark, a save is
// refused with [ErrNaN] if a tensor holds NaN that had none in the checkpoint before,
// or at the start of a run. Infinities are always allowed.
func (t Tensor) AllowNaN() Tensor {
	return t.with(func(own *traits) { own.allowNaN = true })
}

// Frozen marks a tensor that is not expected to change. A run in which no unmarked
// tensor changes is taken for a mistake; see [Store.CheckChanged].
func (t Tensor) Frozen() Tensor {
	return t.with(func(own *traits) { own.frozen = true })
}

// FromRankZero is the function of that name for a single tensor, such as the running statistics
// within a model. A load from a local tier may give the copy of another rank on the same machine.
func (t Tensor) FromRankZero() Tensor {
	return t.with(func(own *traits) { own.rankZero = true })
}

func (t Tensor) globalShape() []int64 {
	if !t.isShard() {
		return t.shape
	}
	return t.shared.shard.global
}

func (t Tensor) box() catalog.Box {
	if !t.isShard() {
		return catalog.Whole(t.shape)
	}
	return catalog.Box{Offset: t.shared.shard.offset, Shape: t.shape}
}

// tiedTo reports whether two tensors are the same view of the same memory.
func (t Tensor) tiedTo(other Tensor) bool {
	return t.place() == other.place() && t.dtype() == other.dtype() && t.box().Equal(other.box()) && slices.Equal(t.globalShape(), other.globalShape())
}

// A place is where a tensor's memory is.
type place struct {
	address uintptr
	size    int
	remote  bool
}

func (t Tensor) place() place {
	address, size := t.extent()
	return place{address, size, t.remote() != nil}
}

func (t Tensor) check() error {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		return errors.New("tensors need a little-endian machine")
	}
	if t.remote() != nil && !reflect.ValueOf(t.remote()).Comparable() {
		return fmt.Errorf("its memory is a %T, which cannot be compared: pass a pointer", t.remote())
	}
	size, err := safetensors.Size(string(t.dtype()), t.shape)
	if _, has := t.extent(); err == nil && size != int64(has) {
		return fmt.Errorf("%s %v takes %d bytes, but its slice has %d", t.dtype(), t.shape, size, has)
	}
	if err == nil && !t.box().Within(t.globalShape()) {
		return fmt.Errorf("the shard %v does not lie within %v", t.box(), t.globalShape())
	}
	return err
}

func (t Tensor) extent() (address uintptr, size int) {
	if t.remote() != nil {
		return t.remote().Extent()
	}
	data := t.current().data
	return uintptr(unsafe.Pointer(unsafe.SliceData(data))), len(data)
}
