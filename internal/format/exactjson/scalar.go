package exactjson

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"
)

const null = "null"

// standard leaves a value to encoding/json.
var standard = codec{
	encode: func(v reflect.Value, _ int) (json.RawMessage, error) { return json.Marshal(v.Addr().Interface()) },
	decode: func(data json.RawMessage, v reflect.Value) error { return json.Unmarshal(data, v.Addr().Interface()) },
}

var floatCodec = codec{
	encode: func(v reflect.Value, _ int) (json.RawMessage, error) {
		f := v.Float()
		text := strconv.FormatFloat(f, 'g', -1, v.Type().Bits())
		if math.IsNaN(f) || math.IsInf(f, 0) {
			text = strconv.Quote(text)
		}
		return json.RawMessage(text), nil
	},
	decode: func(data json.RawMessage, v reflect.Value) error {
		text := string(data)
		if text == `"NaN"` || text == `"+Inf"` || text == `"-Inf"` {
			text = text[1 : len(text)-1]
		}
		f, err := strconv.ParseFloat(text, v.Type().Bits())
		if err != nil {
			return fmt.Errorf("%.40s is not a %v", data, v.Type())
		}
		v.SetFloat(f)
		return nil
	},
}

var stringCodec = codec{
	encode: func(v reflect.Value, _ int) (json.RawMessage, error) { return quote(v.String()) },
	decode: func(data json.RawMessage, v reflect.Value) error {
		var s string // not v's own type: a json.Number would be held to the syntax of numbers
		err := json.Unmarshal(data, &s)
		v.SetString(s)
		return err
	},
}

func quote(s string) (json.RawMessage, error) {
	if !utf8.ValidString(s) {
		return nil, fmt.Errorf("the string %.40q is not UTF-8: keep it in a []byte", s)
	}
	return json.Marshal(s)
}

// notNull makes c refuse the null that encoding/json would take for a zero.
func notNull(c codec) codec {
	return codec{c.encode, func(data json.RawMessage, v reflect.Value) error {
		if string(data) == null {
			return fmt.Errorf("null is not a %v", v.Type())
		}
		return c.decode(data, v)
	}}
}

// nullable makes c write a nil slice, map or pointer as null.
func nullable(c codec) codec {
	return codec{
		encode: func(v reflect.Value, depth int) (json.RawMessage, error) {
			if v.IsNil() {
				return json.RawMessage(null), nil
			}
			if depth > maxDepth {
				return nil, errTooDeep
			}
			return c.encode(v, depth+1)
		},
		decode: func(data json.RawMessage, v reflect.Value) error {
			if string(data) == null {
				return nil
			}
			return c.decode(data, v)
		},
	}
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func marshalsText(t reflect.Type) bool {
	return implements[encoding.TextMarshaler](t) && implements[encoding.TextUnmarshaler](t)
}

// marshalsItself reports whether t has methods for both directions.
func marshalsItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) && implements[json.Unmarshaler](t) || marshalsText(t)
}

// checkPromotion refuses a struct that may owe its methods to an embedded
// field, such as a time.Time: they would save that field alone.
func checkPromotion(t reflect.Type) error {
	if t.Kind() != reflect.Struct || t.NumField() == 1 {
		return nil
	}
	for f := range t.Fields() {
		embedded := f.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		if f.Anonymous && marshalsItself(embedded) {
			return fmt.Errorf("the methods of the embedded %v would leave out the other fields: give it a name", f.Type)
		}
	}
	return nil
}
