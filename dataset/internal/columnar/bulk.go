package columnar

import (
	"encoding/binary"
	"math"
	"reflect"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// A bulk decoder fills a list of numbers, such as tokens, without reflection for each.
// It returns how many it has set: it stops at one that it is not sure fits.
type bulk func(list reflect.Value, packed []byte) int

// bulkOf returns nil if there is no bulk decoder of the node into elements of type t.
func bulkOf(n *Node, t reflect.Type) bulk {
	if n.Kind == Float && n.Width == 4 && t == reflect.TypeFor[float32]() {
		return inBulk(fillFloats)
	}
	if of := integerBulks[t]; of != nil && (n.Kind == Signed || n.Kind == Unsigned) {
		return of(n)
	}
	return nil
}

var integerBulks = map[reflect.Type]func(*Node) bulk{
	reflect.TypeFor[uint8]():  bulkIntegers[uint8],
	reflect.TypeFor[int8]():   bulkIntegers[int8],
	reflect.TypeFor[uint16](): bulkIntegers[uint16],
	reflect.TypeFor[int32]():  bulkIntegers[int32],
	reflect.TypeFor[uint32](): bulkIntegers[uint32],
	reflect.TypeFor[int64]():  bulkIntegers[int64],
	reflect.TypeFor[int]():    bulkIntegers[int],
}

func bulkIntegers[E uint8 | int8 | uint16 | int32 | uint32 | int64 | int](leaf *Node) bulk {
	least, mask, width := int64(math.MinInt64), int64(-1), leaf.Width
	if leaf.Kind == Unsigned {
		least, mask = 0, int64(uint64(math.MaxUint64)>>(64-8*width))
	}
	if signed := ^E(0) < 0; width == int(unsafe.Sizeof(E(0))) && signed == (leaf.Kind == Signed) && !cpu.IsBigEndian {
		return inBulk(func(dst []E, packed []byte) int {
			return copy(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(dst))), len(dst)*width), packed) / width
		})
	}
	return inBulk(func(dst []E, packed []byte) int {
		for i := range dst {
			n := intOf(packed[i*width:][:width]) & mask
			dst[i] = E(n)
			if int64(dst[i]) != n || n < least {
				return i
			}
		}
		return len(dst)
	})
}

func fillFloats(dst []float32, packed []byte) int {
	for i := range dst {
		dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(packed[4*i:]))
	}
	return len(dst)
}

func inBulk[E any](fill func(dst []E, packed []byte) int) bulk {
	plain := reflect.TypeFor[[]E]()
	return func(list reflect.Value, packed []byte) int {
		dst, _ := reflect.TypeAssert[[]E](list.Slice(0, list.Len()).Convert(plain))
		return fill(dst, packed)
	}
}
