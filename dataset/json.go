package dataset

import (
	"context"
	"fmt"
	"reflect"
	"sync"
)

// JSONOptions configure [JSONLines].
type JSONOptions struct {
	// Field is the key of the array of samples, for files that are each one object, as
	// in {"data": [...]}. It may also be [WholeValues] or [WholeArray]. An error asks
	// for it where a file could be one sample or many.
	Field    string
	Encoding Encoding
	Options
}

// The values of [JSONOptions.Field] that are not keys.
const (
	WholeValues = "."  // each value at the top of a file is a sample, whatever it holds
	WholeArray  = "[]" // each file is an array of samples
)

// JSONLines opens files with a JSON value on each line that is not blank, or with one
// array of values, and decodes those into T as package encoding/json does. With
// json.RawMessage they are only checked. A value that has none of a struct's fields is
// an error. A folder stands for its .jsonl, .ndjson and .json files.
//
// The NaN, Infinity and -Infinity that Python writes are read into floats and interface
// values, and are an error for integers. Elsewhere NaN is a missing value, like null.
// A json.RawMessage has null for all three.
func JSONLines[T any](ctx context.Context, pattern string, opts JSONOptions) (*Set[T], error) {
	name := "jsonl"
	if opts.Field != "" && opts.Field != WholeValues {
		name += fmt.Sprintf(", field=%q", opts.Field)
	}
	keys := keysOf(reflect.TypeFor[T]())
	var mu sync.Mutex
	var layouts []*jsonLayout
	s, err := openRecords(ctx, pattern, opts.Options, recordFormat[T]{
		name: name + opts.Encoding.describe(), extensions: []string{".jsonl", ".ndjson", ".json"},
		inspect: func(ctx context.Context, f *recordFile, head []byte) (decoder[T], error) {
			layout, err := f.detectJSONLayout(ctx, head, opts)
			if err != nil {
				return nil, err
			}
			if layout != nil {
				mu.Lock()
				defer mu.Unlock()
				layouts = append(layouts, layout)
			}
			cut := f.text.firstValue
			if f.lineBased {
				cut = f.text.firstLine
			}
			return func(span []byte) (v T, err error) {
				text, err := cut(span)
				if err != nil {
					return v, err
				}
				return decodeJSON[T](text, keys)
			}, nil
		},
		agree: func() error { return checkLayouts(layouts, keys) },
	})
	if err == nil && decodesItself(reflect.TypeFor[T](), make(map[reflect.Type]bool)) {
		s.set.CallsUser()
		s.info = s.set.DatasetInfo()
	}
	return s, err
}
