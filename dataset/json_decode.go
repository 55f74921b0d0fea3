package dataset

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-json"

	"github.com/cairn/cairn/internal/datafile"
)

// decodeJSON is [unmarshalJSON] that also fails if the text has none of a struct's keys. A misspelt tag
// would otherwise give a run nothing but empty samples.
func decodeJSON[T any](text []byte, keys []string) (v T, err error) {
	if kept, ok := any(&v).(*datafile.PythonJSON); ok {
		*kept = slices.Clone(text)
		return v, unmarshalJSON(text, new(json.RawMessage))
	}
	if err = unmarshalJSON(text, &v); err != nil || keys == nil || !isEmpty(reflect.ValueOf(&v)) {
		return v, err
	}
	var object map[string]json.RawMessage
	_ = unmarshalJSON(text, &object)
	for key := range object {
		if hasKey(keys, key) {
			return v, nil
		}
	}
	return v, fmt.Errorf("it has none of the keys %q, but %q", keys, slices.Sorted(maps.Keys(object)))
}

func hasKey(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(k string) bool { return strings.EqualFold(k, key) })
}

func unmarshalJSON[T any](text []byte, v *T) error {
	err := json.Unmarshal(text, v)
	if err == nil {
		return nil
	}
	if words := findNonFinite(text); words != nil {
		err = unmarshalNonFinite(text, words, v)
	}
	return explainJSON(err)
}

func explainJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("invalid JSON at its byte %d: %w", syntax.Offset, err)
	}
	return err
}

// decodesItself reports whether decoding into a type may call a method of the user's.
func decodesItself(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == reflect.TypeFor[json.RawMessage]() || t == reflect.TypeFor[time.Time]() {
		return false
	}
	seen[t] = true
	switch p, kind := reflect.PointerTo(t), t.Kind(); {
	case p.Implements(reflect.TypeFor[json.Unmarshaler]()), p.Implements(reflect.TypeFor[json.UnmarshalerContext]()),
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return true
	case kind == reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return decodesItself(f.Type, seen) })
	case kind == reflect.Map:
		return decodesItself(t.Key(), seen) || decodesItself(t.Elem(), seen)
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array:
		return decodesItself(t.Elem(), seen)
	}
	return false
}

// keysOf returns the keys that a struct takes, or nil if that cannot be told.
func keysOf(t reflect.Type) (keys []string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	keys = []string{}
	for _, field := range reflect.VisibleFields(t) {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case !field.IsExported(), field.Tag.Get("json") == "-":
		case name != "":
			keys = append(keys, name)
		default:
			keys = append(keys, field.Name)
		}
	}
	return keys
}

func isEmpty(v reflect.Value) bool {
	for v.Kind() == reflect.Pointer && !v.IsNil() {
		v = v.Elem()
	}
	return v.IsZero()
}
