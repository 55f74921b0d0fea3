package stablehash

import (
	"encoding/binary"
	"math"
	"reflect"
	"unsafe"

	"github.com/zeebo/xxh3"
)

const (
	// budget bounds the work. It is shared out among the parts of a value, and
	// a list with more elements than its share is sampled evenly.
	budget   = 1 << 20
	maxDepth = 16
	maxBytes = 1 << 16 // of one string or slice of numbers
)

// Of returns the digest of a bounded sample of v.
//
// Addresses, functions and channels are left out. So are the pointers in the
// unexported fields of another package than that of the outermost struct, such as
// a time's location: they usually lead to caches and handles.
func Of[T any](v T) uint64 {
	return hash(reflect.ValueOf(&v).Elem(), scope{budget: budget, depth: maxDepth})
}

// rowBudget bounds the work behind each pointer of a row, where rows may share large values.
const rowBudget = 1 << 8

// All returns the digest of every row, and of every element and byte in it. Only what lies
// behind a pointer within a row is sampled, as [Of] does.
func All[T any](rows []T) uint64 {
	h := xxh3.New()
	v, s := reflect.ValueOf(rows), scope{budget: rowBudget, depth: maxDepth, whole: make(map[cacheKey]uint64)}
	if isFlat(v.Type().Elem()) {
		return hash(v, s)
	}
	var word []byte
	for i := range rows {
		word = binary.LittleEndian.AppendUint64(word[:0], hash(indirect(v.Index(i)), s))
		_, _ = h.Write(word)
	}
	return h.Sum64()
}

// indirect returns what v points to, looking through an interface too.
func indirect(v reflect.Value) reflect.Value {
	for range 2 {
		if k := v.Kind(); (k == reflect.Interface || k == reflect.Pointer) && !v.IsNil() {
			v = v.Elem()
		}
	}
	return v
}

// A scope holds the limits under which one part of a value is hashed.
type scope struct {
	budget, depth int
	outermost     reflect.Type // the first struct on the way down
	// whole is non-nil if nothing is to be sampled. It caches the digests of long lists and
	// maps.
	whole map[cacheKey]uint64
}

// A cacheKey identifies a long list or map, so that it is hashed once however many rows share
// it.
type cacheKey struct {
	at     unsafe.Pointer
	kind   reflect.Type
	length int
	depth  int
}

// part returns the scope of one of n parts.
func (s scope) part(n int) scope {
	s.depth--
	if s.whole == nil {
		s.budget /= n
	}
	return s
}

func hash(v reflect.Value, s scope) uint64 {
	const long = 1 << 12
	if kind := v.Kind(); s.whole == nil || kind != reflect.Slice && kind != reflect.Map || v.Len() < long {
		return hashValue(v, s)
	}
	id := cacheKey{v.UnsafePointer(), v.Type(), v.Len(), s.depth}
	h, ok := s.whole[id]
	if !ok {
		h = hashValue(v, s)
		s.whole[id] = h
	}
	return h
}

func hashValue(v reflect.Value, s scope) uint64 {
	switch kind := v.Kind(); {
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint() && kind != reflect.Uintptr:
		return v.Uint()
	case v.CanFloat():
		return math.Float64bits(v.Float())
	case v.CanComplex():
		return Hash(math.Float64bits(real(v.Complex())), math.Float64bits(imag(v.Complex())))
	case kind == reflect.Bool && v.Bool():
		return 1
	case kind == reflect.String:
		return s.hashBytes(unsafe.Slice(unsafe.StringData(v.String()), v.Len()))
	case s.depth == 0:
		return 0
	case kind == reflect.Slice && isFlat(v.Type().Elem()):
		return s.hashBytes(unsafe.Slice((*byte)(v.UnsafePointer()), v.Len()*int(v.Type().Elem().Size())))
	case kind == reflect.Slice, kind == reflect.Array:
		return hashList(v, s)
	case kind == reflect.Map:
		return hashMap(v, s)
	case kind == reflect.Struct:
		return hashStruct(v, s)
	case (kind == reflect.Pointer || kind == reflect.Interface) && !v.IsNil() && s.budget > 0:
		if kind == reflect.Pointer && !isScalar(v.Type().Elem()) {
			s.whole = nil
		}
		return hash(v.Elem(), s.part(1))
	}
	return 0
}

func isFlat(t reflect.Type) bool {
	return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Complex128 && t.Kind() != reflect.Uintptr
}

// hashBytes takes all of a short run of bytes, and even probes of a long one.
func (s scope) hashBytes(b []byte) uint64 {
	const probes, probeSize = 16, maxBytes / 16
	h := uint64(len(b))
	if len(b) <= maxBytes || s.whole != nil {
		return Hash(h, xxh3.Hash(b))
	}
	for k := range probes {
		h = Hash(h, xxh3.Hash(b[k*(len(b)-probeSize)/(probes-1):][:probeSize]))
	}
	return h
}

func hashStruct(v reflect.Value, s scope) (h uint64) {
	if s.outermost == nil {
		s.outermost = v.Type()
	}
	for f, field := range v.Fields() {
		own := f.IsExported() || f.PkgPath != "time" && (f.PkgPath == s.outermost.PkgPath() || s.outermost.Name() == "" && v.Type() == s.outermost)
		if k := field.Kind(); own || k != reflect.Pointer && k != reflect.Interface {
			h = Hash(h, hash(field, s.part(v.NumField())))
		}
	}
	return h
}

func hashList(v reflect.Value, s scope) uint64 {
	n := v.Len()
	picks := min(n, s.budget, 4096)
	if s.whole != nil {
		picks = n
	}
	h := uint64(n)
	for k := range picks {
		h = Hash(h, hash(v.Index(k*(n-1)/max(picks-1, 1)), s.part(picks)))
	}
	return h
}

func hashMap(v reflect.Value, s scope) uint64 {
	h := uint64(v.Len())
	if v.Len() > s.budget && s.whole == nil {
		return h // A map has no order by which to sample it.
	}
	for key, value := range v.Seq2() {
		h += Hash(hash(key, s.part(v.Len())), hash(value, s.part(v.Len())))
	}
	return h
}
