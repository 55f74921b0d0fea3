package datasets

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/datafile"
)

func marshal[T any](v T) (json.RawMessage, error) {
	var text bytes.Buffer
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return text.Bytes(), err
}

func objectOf[V any](fields map[string]V, encode func(V) (json.RawMessage, error)) (json.RawMessage, error) {
	object, err := mapValues(fields, encode)
	if err != nil {
		return nil, err
	}
	return marshal(object)
}

func mapValues[V any](fields map[string]V, encode func(V) (json.RawMessage, error)) (_ map[string]json.RawMessage, err error) {
	object := make(map[string]json.RawMessage, len(fields))
	for name, value := range fields {
		if object[name], err = encode(value); err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
	}
	return object, nil
}

// A dialect writes the values that JSON lacks: for people by default, and otherwise for Python.
type dialect struct{ python bool }

func (o Options) dialect() dialect { return dialect{o.Python} }

func fromPython(text datafile.PythonJSON) (json.RawMessage, error) { return json.RawMessage(text), nil }

// blob shows data as a string if it is text, and otherwise as {"base64": …}.
func (d dialect) blob(data []byte) (json.RawMessage, error) {
	switch {
	case d.python:
		return datafile.AppendPythonBytes(nil, data), nil
	case utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) }):
		return marshal(string(data))
	}
	return marshal(map[string][]byte{"base64": data})
}

// A number is a type that the elements of an array are read into.
type number interface {
	int64 | uint64 | float32 | float64
}

// A shownNumber is a string if it is not finite.
type shownNumber[N number] struct{ value N }

func (n shownNumber[N]) MarshalJSON() ([]byte, error) {
	if v := float64(n.value); math.IsNaN(v) || math.IsInf(v, 0) {
		return marshal(fmt.Sprint(v))
	}
	return marshal(n.value)
}

// arrayJSON shows a scalar as a number, a vector as a list, and all else as its shape and its values.
func arrayJSON[N number](d dialect, values []N, shape []int) (json.RawMessage, error) {
	if d.python {
		data, err := binary.Append(nil, binary.LittleEndian, values)
		if err != nil {
			return nil, err
		}
		return marshal(map[string][3]any{"$array": {reflect.TypeFor[N]().Name(), append([]int{}, shape...), data}})
	}
	shown := make([]shownNumber[N], len(values))
	for i, v := range values {
		shown[i].value = v
	}
	switch len(shape) {
	case 0:
		return marshal(shown[0])
	case 1:
		return marshal(shown)
	}
	return marshal(struct {
		Shape  []int            `json:"shape"`
		Values []shownNumber[N] `json:"values"`
	}{shape, shown})
}

func vectorJSON[N number](d dialect, values []N) (json.RawMessage, error) {
	return arrayJSON(d, values, []int{len(values)})
}

func (d dialect) webSample(s dataset.WebSample) (json.RawMessage, error) {
	fields, err := mapValues(s.Fields, d.blob)
	if err == nil {
		fields["__key__"], err = dialect{}.blob([]byte(s.Key))
	}
	if err != nil {
		return nil, err
	}
	return marshal(fields)
}

// record shows a tf.train.Example as its features, and any other record as it is.
func (d dialect) record(record []byte) (json.RawMessage, error) {
	features, err := dataset.ParseTFExample(record)
	if err != nil || len(features) == 0 {
		return d.blob(record)
	}
	return objectOf(features, func(f dataset.TFFeature) (_ json.RawMessage, err error) {
		switch {
		case f.Ints != nil:
			return vectorJSON(d, f.Ints)
		case f.Floats != nil:
			return vectorJSON(d, f.Floats)
		}
		blobs := make([]json.RawMessage, len(f.Bytes))
		for i, b := range f.Bytes {
			if blobs[i], err = d.blob(b); err != nil {
				return nil, err
			}
		}
		return marshal(blobs)
	})
}

func (d dialect) field(f dataset.MDSField) (json.RawMessage, error) {
	if f.Encoding == "json" && json.Valid(f.Data) {
		return f.Data, nil
	}
	if f.Encoding == "str" && d.python {
		return marshal(string(f.Data))
	}
	if values, shape, err := dataset.MDSNumbers[int64](f); err == nil {
		return arrayJSON(d, values, shape)
	}
	if values, shape, err := dataset.MDSNumbers[uint64](f); err == nil {
		return arrayJSON(d, values, shape)
	}
	if values, shape, err := dataset.MDSNumbers[float32](f); err == nil && d.python && strings.Contains(f.Encoding, "float32") {
		return arrayJSON(d, values, shape)
	}
	values, shape, err := dataset.MDSNumbers[float64](f)
	switch {
	case err == nil:
		return arrayJSON(d, values, shape)
	case strings.HasPrefix(f.Encoding, "ndarray"):
		return nil, err
	}
	return d.blob(f.Data)
}
