package stablehash

import (
	"reflect"
	"runtime/debug"
	"strings"
	"sync"
	"unsafe"
)

// maxParts bounds the elements and fields that Content visits in one value.
const maxParts = 1 << 14

// Content returns the digest of the plain data in a sample: its numbers and strings, in
// any slices, arrays, maps and structs.
//
// It leaves out what may be large, or change while the sample stays the same:
//
//   - the unexported fields of libraries' types
//   - maps and pointers in any unexported field
//   - what any other pointer within the sample leads to, unless it is one number or string
func Content[T any](sample T) uint64 {
	return content(indirect(reflect.ValueOf(&sample).Elem()), scope{budget: maxParts, depth: maxDepth})
}

func content(v reflect.Value, s scope) (h uint64) {
	switch kind := v.Kind(); {
	case isScalar(v.Type()):
		return hash(v, s)
	case kind == reflect.Slice && isFlat(v.Type().Elem()):
		return s.hashBytes(unsafe.Slice((*byte)(v.UnsafePointer()), v.Len()*int(v.Type().Elem().Size())))
	case s.depth == 0 || s.budget == 0:
	case kind == reflect.Slice, kind == reflect.Array:
		n := v.Len()
		picks := min(n, s.budget)
		h = uint64(n)
		for k := range picks {
			h = Hash(h, content(v.Index(k*(n-1)/max(picks-1, 1)), s.part(picks)))
		}
	case kind == reflect.Map && v.CanInterface() && v.Len() <= s.budget:
		for it := v.MapRange(); it.Next(); {
			h += Hash(content(it.Key(), s.part(v.Len())), content(it.Value(), s.part(v.Len())))
		}
	case kind == reflect.Struct:
		for f, field := range v.Fields() {
			if f.IsExported() || isProgram(f.PkgPath) {
				h = Hash(h, content(field, s.part(v.NumField())))
			}
		}
	case kind == reflect.Interface && !v.IsNil(), kind == reflect.Pointer && v.CanInterface() && !v.IsNil() && isScalar(v.Type().Elem()):
		return content(v.Elem(), s.part(1))
	}
	return h
}

func isScalar(t reflect.Type) bool { return isFlat(t) || t.Kind() == reflect.String }

var mainModule = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Path
	}
	return ""
})

// isProgram reports whether a package is the user's own, rather than a library.
func isProgram(pkg string) bool {
	rest, ok := strings.CutPrefix(pkg, mainModule())
	return pkg == "main" || ok && (rest == "" || rest[0] == '/')
}
