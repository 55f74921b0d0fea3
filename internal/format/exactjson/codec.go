// Package exactjson converts Go values to JSON and back without loss, and
// refuses what it cannot convert so.
//
// It exists because encoding/json drops unexported fields in silence, rejects
// infinities, replaces invalid UTF-8, and accepts input that lacks a field. Its
// output reads the same, except that non-finite floats are the strings "NaN",
// "+Inf" and "-Inf", and that the options of a field's tag are ignored.
package exactjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// maxDepth stops the descent into a value that contains itself.
const maxDepth = 1000

var errTooDeep = fmt.Errorf("the value contains itself, or nests deeper than %d", maxDepth)

// A codec converts the values of one type. The values that it is given are
// addressable, and zero when they are to be decoded into.
type codec struct {
	encode func(v reflect.Value, depth int) (json.RawMessage, error)
	decode func(data json.RawMessage, v reflect.Value) error
}

// A Codec converts the values of type T.
type Codec[T any] struct{ root *codec }

// For returns the codec for T, or says which part of T would be lost.
func For[T any]() (Codec[T], error) {
	c, err := compiler{}.compile(reflect.TypeFor[T]())
	if err != nil {
		err = fmt.Errorf("JSON cannot hold a %v: %w", reflect.TypeFor[T](), err)
	}
	return Codec[T]{c}, err
}

// Marshal returns *v as indented JSON.
func (c Codec[T]) Marshal(v *T) ([]byte, error) {
	data, err := c.root.encode(reflect.ValueOf(v).Elem(), 0)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := json.Indent(&out, data, "", "  "); err != nil {
		return nil, err
	}
	return append(out.Bytes(), '\n'), nil
}

// Unmarshal decodes data into a new T.
func (c Codec[T]) Unmarshal(data []byte) (*T, error) {
	v := new(T)
	return v, c.root.decode(bytes.TrimSpace(data), reflect.ValueOf(v).Elem())
}

// A compiler remembers the codec of each type, so that types may be recursive.
type compiler map[reflect.Type]*codec

func (cc compiler) compile(t reflect.Type) (c *codec, err error) {
	if c, ok := cc[t]; ok {
		return c, nil
	}
	c = new(codec)
	cc[t] = c
	*c, err = cc.build(t)
	return c, err
}

func (cc compiler) build(t reflect.Type) (codec, error) {
	if marshalsItself(t) {
		return standard, checkPromotion(t)
	}
	switch k := t.Kind(); {
	case k == reflect.Bool, isInteger(k):
		return notNull(standard), nil
	case k == reflect.Float32, k == reflect.Float64:
		return notNull(floatCodec), nil
	case k == reflect.String:
		return notNull(stringCodec), nil
	case t == reflect.TypeFor[[]byte]():
		return standard, nil
	case k == reflect.Struct:
		return cc.structCodec(t)
	case k == reflect.Slice, k == reflect.Array:
		return cc.listCodec(t)
	case k == reflect.Map:
		return cc.mapCodec(t)
	case k == reflect.Pointer:
		return cc.pointerCodec(t)
	case k == reflect.Interface:
		return codec{}, fmt.Errorf("%v is an interface, whose dynamic type would be lost", t)
	default:
		return codec{}, fmt.Errorf("%v has no JSON form", t)
	}
}

func isInteger(k reflect.Kind) bool { return reflect.Int <= k && k <= reflect.Uint64 }

// within says where in a value an error arose.
func within(place string, err error) error {
	if err == nil || errors.Is(err, errTooDeep) {
		return err
	}
	return fmt.Errorf("%s: %w", place, err)
}
