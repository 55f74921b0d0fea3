package exactjson

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

func (cc compiler) pointerCodec(t reflect.Type) (codec, error) {
	elem, err := cc.compile(t.Elem())
	return nullable(codec{
		encode: func(v reflect.Value, depth int) (json.RawMessage, error) {
			data, err := elem.encode(v.Elem(), depth)
			if string(data) == null {
				return nil, errors.New("a pointer to nil would come back as a nil pointer")
			}
			return data, err
		},
		decode: func(data json.RawMessage, v reflect.Value) error {
			v.Set(reflect.New(t.Elem()))
			return elem.decode(data, v.Elem())
		},
	}), err
}

func (cc compiler) listCodec(t reflect.Type) (codec, error) {
	elem, err := cc.compile(t.Elem())
	c := codec{
		encode: func(v reflect.Value, depth int) (json.RawMessage, error) {
			out := []byte{'['}
			for i := range v.Len() {
				data, err := elem.encode(v.Index(i), depth)
				if err != nil {
					return nil, within(fmt.Sprint("element ", i), err)
				}
				if i > 0 {
					out = append(out, ',')
				}
				out = append(out, data...)
			}
			return append(out, ']'), nil
		},
		decode: func(data json.RawMessage, v reflect.Value) error {
			var list []json.RawMessage
			if json.Unmarshal(data, &list) != nil {
				return fmt.Errorf("%.40s is not a %v", data, t)
			}
			if t.Kind() == reflect.Slice {
				v.Set(reflect.MakeSlice(t, len(list), len(list)))
			} else if len(list) != t.Len() {
				return fmt.Errorf("%d elements were saved, but %v has %d", len(list), t, t.Len())
			}
			for i, data := range list {
				if err := elem.decode(data, v.Index(i)); err != nil {
					return within(fmt.Sprint("element ", i), err)
				}
			}
			return nil
		},
	}
	if t.Kind() == reflect.Slice {
		return nullable(c), err
	}
	return notNull(c), err
}

func (cc compiler) mapCodec(t reflect.Type) (codec, error) {
	if k := t.Key(); k.Kind() != reflect.String && !isInteger(k.Kind()) && !marshalsText(k) {
		return codec{}, fmt.Errorf("a %v cannot be a key", k)
	}
	elem, err := cc.compile(t.Elem())
	// Keys are left to encoding/json, by way of a map with encoded elements.
	encoded := reflect.MapOf(t.Key(), reflect.TypeFor[json.RawMessage]())
	return nullable(codec{
		encode: func(v reflect.Value, depth int) (json.RawMessage, error) {
			out := reflect.MakeMapWithSize(encoded, v.Len())
			addressable := reflect.New(t.Elem()).Elem()
			for key, value := range v.Seq2() {
				if key.Kind() == reflect.String {
					if _, err := quote(key.String()); err != nil {
						return nil, err
					}
				}
				addressable.Set(value)
				data, err := elem.encode(addressable, depth)
				if err != nil {
					return nil, within(fmt.Sprint("key ", key), err)
				}
				out.SetMapIndex(key, reflect.ValueOf(data))
			}
			return json.Marshal(out.Interface())
		},
		decode: func(data json.RawMessage, v reflect.Value) error {
			in := reflect.New(encoded)
			if json.Unmarshal(data, in.Interface()) != nil {
				return fmt.Errorf("%.40s is not a %v", data, t)
			}
			v.Set(reflect.MakeMap(t))
			for key, data := range in.Elem().Seq2() {
				value := reflect.New(t.Elem()).Elem()
				if err := elem.decode(data.Bytes(), value); err != nil {
					return within(fmt.Sprint("key ", key), err)
				}
				v.SetMapIndex(key, value)
			}
			return nil
		},
	}), err
}

type field struct {
	index []int
	codec *codec
}

// collect adds the fields of t by their JSON names, those of embedded structs too.
func (cc compiler) collect(t reflect.Type, outer []int, fields map[string]field) error {
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		index := slices.Concat(outer, f.Index)
		switch {
		case tag == "-" || f.Name == "_":
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct && !marshalsItself(f.Type):
			if err := cc.collect(f.Type, index, fields); err != nil {
				return err
			}
		case !f.IsExported():
			return fmt.Errorf("the field %s of %v is unexported: export it, or tag it `json:\"-\"` to have it restored as zero", f.Name, t)
		default:
			name = cmp.Or(name, f.Name)
			if _, taken := fields[name]; taken {
				return fmt.Errorf("two fields are named %q", name)
			}
			c, err := cc.compile(f.Type)
			if err != nil {
				return within("field "+name, err)
			}
			fields[name] = field{index, c}
		}
	}
	return nil
}

func (cc compiler) structCodec(t reflect.Type) (codec, error) {
	fields := make(map[string]field)
	err := cc.collect(t, nil, fields)
	names := slices.Sorted(maps.Keys(fields))
	return notNull(codec{
		encode: func(v reflect.Value, depth int) (json.RawMessage, error) {
			out := make(map[string]json.RawMessage, len(fields))
			for name, f := range fields {
				data, err := f.codec.encode(v.FieldByIndex(f.index), depth)
				if err != nil {
					return nil, within("field "+name, err)
				}
				out[name] = data
			}
			return json.Marshal(out)
		},
		decode: func(data json.RawMessage, v reflect.Value) error {
			var in map[string]json.RawMessage
			if json.Unmarshal(data, &in) != nil {
				return fmt.Errorf("%.40s is not a %v", data, t)
			}
			if saved := slices.Sorted(maps.Keys(in)); !slices.Equal(saved, names) {
				return fmt.Errorf("the fields %q were saved, but %v has %q", saved, t, names)
			}
			for name, f := range fields {
				if err := f.codec.decode(in[name], v.FieldByIndex(f.index)); err != nil {
					return within("field "+name, err)
				}
			}
			return nil
		},
	}), err
}
