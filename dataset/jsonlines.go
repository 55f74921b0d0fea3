package dataset

import (
	"bytes"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	fastjson "github.com/goccy/go-json"

	"github.com/cairn/cairn/internal/datafile"
)

// JSONOptions configure [JSONLines].
type JSONOptions struct {
	Encoding Encoding
	Options
}

// JSONLines opens files with a JSON value on each line that is not blank, and
// decodes those into T as package encoding/json does. With [json.RawMessage] they
// are only checked. A line that has none of a struct's fields is an error. A folder
// stands for its .jsonl, .ndjson and .json files.
func JSONLines[T any](ctx context.Context, pattern string, opts JSONOptions) (*Set[T], error) {
	unmarshal := unmarshalerOf[T]()
	s, err := openRecords(ctx, pattern, opts.Options, recordFormat[T]{
		name: "jsonl" + opts.Encoding.describe(), extensions: []string{".jsonl", ".ndjson", ".json"},
		inspect: func(_ context.Context, f *recordFile, head []byte) (decoder[T], error) {
			head, err := f.asText(head, opts.Encoding)
			if err != nil {
				return nil, err
			}
			if isJSONDocument(head, f.text.eol, datafile.Extension(f.Name)) {
				return nil, errors.New("it is one JSON document, not a value on each line: convert it, as with jq -c '.[]' for an array")
			}
			f.inLines("jsonl", isBlank)
			return func(span []byte) (v T, err error) {
				line, err := f.text.firstLine(span)
				if err != nil {
					return v, err
				}
				return unmarshal(line)
			}, nil
		},
	})
	if err == nil && decodesItself(reflect.TypeFor[T](), make(map[reflect.Type]bool)) {
		s.ownBadge = ownBadge{}
	}
	return s, err
}

// decodesItself reports whether decoding into a type may call a method of the user's.
func decodesItself(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == reflect.TypeFor[json.RawMessage]() || t == reflect.TypeFor[time.Time]() {
		return false
	}
	seen[t] = true
	switch p, kind := reflect.PointerTo(t), t.Kind(); {
	case p.Implements(reflect.TypeFor[json.Unmarshaler]()), p.Implements(reflect.TypeFor[fastjson.UnmarshalerContext]()),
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

// isJSONDocument recognises JSON that is indented, and an array on one line that
// would otherwise pass for one sample.
func isJSONDocument(head []byte, eol byte, extension string) bool {
	first, rest, _ := bytes.Cut(bytes.TrimSpace(head), []byte{eol})
	first = bytes.TrimSpace(first)
	isArray := bytes.HasPrefix(first, []byte("["))
	if len(rest) == 0 {
		return isArray && extension == ".json"
	}
	return string(first) == "[" || string(first) == "{" || isArray && bytes.HasSuffix(first, []byte(","))
}

func unmarshalerOf[T any]() func(line []byte) (T, error) {
	keys := keysOf(reflect.TypeFor[T]())
	return func(line []byte) (v T, err error) {
		err = unmarshalJSON(line, &v)
		if err == nil && keys != nil && isEmpty(reflect.ValueOf(&v)) {
			err = checkKeys(line, keys)
		}
		return v, err
	}
}

func unmarshalJSON[T any](line []byte, v *T) error {
	if fastjson.Unmarshal(line, v) == nil {
		return nil
	}
	// The standard library has the last word, and the clearer messages.
	*v = *new(T)
	return explainJSON(json.Unmarshal(line, v))
}

func explainJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if text := syntax.Error(); strings.Contains(text, "'N' looking") || strings.Contains(text, "'I' ") {
			return fmt.Errorf("invalid JSON at its byte %d: Python writes NaN and Infinity, but JSON has neither", syntax.Offset)
		}
		return fmt.Errorf("invalid JSON at its byte %d: %w", syntax.Offset, err)
	}
	return err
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

// checkKeys keeps a misspelt tag from giving a run nothing but empty samples.
func checkKeys(line []byte, wanted []string) error {
	var object map[string]json.RawMessage
	_ = json.Unmarshal(line, &object)
	for key := range object {
		if slices.ContainsFunc(wanted, func(w string) bool { return strings.EqualFold(w, key) }) {
			return nil
		}
	}
	return fmt.Errorf("it has none of the keys %q, but %q", wanted, slices.Sorted(maps.Keys(object)))
}
