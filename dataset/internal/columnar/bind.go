package columnar

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A decoder puts a value of a node in v, which is zero.
type decoder func(r Row, at int, v reflect.Value) error

// bind returns the decoder of a node into a type, and adds the leaves that it needs
// to the plan.
func (p *Plan) bind(n *Node, t reflect.Type) (decoder, error) {
	if isJSON(t) {
		encode, err := p.bindJSON(n)
		return func(r Row, at int, v reflect.Value) error {
			data, err := encode(r, at, nil)
			v.SetBytes(data)
			return err
		}, err
	}
	from := len(p.Leaves)
	present, err := p.bindPresent(n, t)
	if err != nil {
		return nil, err
	}
	c, err := p.since(from, n)
	if err != nil || !n.Nullable {
		return present, err
	}
	holdsNull := t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
	return func(r Row, at int, v reflect.Value) error {
		switch null, err := r.Null(c, at); {
		case err != nil || null && holdsNull:
			return n.Annotate(err)
		case null:
			return n.Annotate(fmt.Errorf("%v cannot hold a null: use *%[1]v", t))
		}
		return present(r, at, v)
	}, nil
}

// bindPresent is bind for values that are not null.
func (p *Plan) bindPresent(n *Node, t reflect.Type) (decoder, error) {
	isSequence := t.Kind() == reflect.Slice || t.Kind() == reflect.Array
	switch {
	case t.Kind() == reflect.Pointer && t.Elem().Kind() != reflect.Pointer:
		return p.bindPointer(n, t.Elem())
	case t == jsonType:
		return p.bind(n, t)
	case n.Shape == Leaf:
		return p.bindLeaf(n, t)
	case n.Shape == Struct && t.Kind() == reflect.Struct && t != timeType:
		return p.bindStruct(n, t)
	case n.Shape == Map && t.Kind() == reflect.Map:
		return p.bindMap(n, t)
	case n.Shape != Struct && isSequence:
		return p.bindList(n, t)
	}
	return nil, cannotRead(n, t)
}

func cannotRead(n *Node, t reflect.Type) error {
	return n.Annotate(fmt.Errorf("%v cannot be read into %v", n, t))
}

func (p *Plan) bindPointer(n *Node, target reflect.Type) (decoder, error) {
	decode, err := p.bindPresent(n, target)
	return func(r Row, at int, v reflect.Value) error {
		v.Set(reflect.New(target))
		return decode(r, at, v.Elem())
	}, err
}

func (p *Plan) bindLeaf(n *Node, t reflect.Type) (decoder, error) {
	c, err := p.want(n)
	if err != nil {
		return nil, err
	}
	set := setterOf(&n.Scalar, t)
	switch {
	case set == nil && n.isAllNull():
		set = func(reflect.Value, []byte) error { return errNotNull }
	case set == nil:
		return nil, cannotRead(n, t)
	case n.isNumber() && !n.isAllNull() && (n.Kind == Float) != reflect.Zero(t).CanFloat():
		p.mismatches = append(p.mismatches, numberMismatch{n, cannotRead(n, t)})
	}
	return func(r Row, at int, v reflect.Value) error {
		value, err := r.Value(c, at)
		if err == nil {
			err = set(v, value)
		}
		return n.Annotate(err)
	}, nil
}

func (p *Plan) bindStruct(n *Node, t reflect.Type) (decoder, error) {
	fields, err := p.fieldsOf(t, nil)
	if err != nil {
		return nil, err
	}
	decoders := make([]decoder, len(fields))
	for i, f := range fields {
		mismatches := len(p.mismatches)
		column, err := n.find(cmp.Or(f.tag, f.Name), f.tag == "")
		if err == nil {
			decoders[i], err = p.bind(column, f.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", f.Name, err)
		}
		for j, c := range p.mismatches[mismatches:] {
			p.mismatches[mismatches+j].err = fmt.Errorf("field %s: %w", f.Name, c.err)
		}
	}
	return func(r Row, at int, v reflect.Value) error {
		for i, decode := range decoders {
			if err := decode(r, at, v.FieldByIndex(fields[i].Index)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

type structField struct {
	reflect.StructField
	tag string // the column's name
}

// fieldsOf returns the fields that take a column, with those of embedded structs.
func (p *Plan) fieldsOf(t reflect.Type, index []int) (fields []structField, err error) {
	for f := range t.Fields() {
		tag, _, _ := strings.Cut(cmp.Or(f.Tag.Get(p.tag), f.Tag.Get("json")), ",")
		f.Index = slices.Concat(index, f.Index)
		switch embeds := f.Anonymous && tag == "" && isStruct(f.Type); {
		case tag == "-":
		case embeds && f.Type.Kind() == reflect.Pointer:
			return nil, fmt.Errorf("%v embeds a pointer: embed %v itself", t, f.Type.Elem())
		case embeds:
			within, err := p.fieldsOf(f.Type, f.Index)
			if err != nil {
				return nil, err
			}
			fields = append(fields, within...)
		case f.IsExported():
			fields = append(fields, structField{f, tag})
		case f.Tag.Get(p.tag) != "":
			return nil, fmt.Errorf("field %s of %v has a tag, but is not exported", f.Name, t)
		}
	}
	return fields, nil
}

func (p *Plan) bindList(n *Node, t reflect.Type) (decoder, error) {
	from, element := len(p.Leaves), n.Fields[0]
	decode, err := p.bind(element, t.Elem())
	if err != nil {
		return nil, err
	}
	list, elements := &Column{n, from, len(p.Leaves)}, &Column{element, from, len(p.Leaves)}
	inBulk, set := bulkOf(element, t.Elem()), setterOf(&element.Scalar, t.Elem())
	return func(r Row, at int, v reflect.Value) error {
		first, length, err := r.Elements(list, at)
		switch {
		case err != nil:
			return n.Annotate(err)
		case t.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(t, length, length))
		case length != t.Len():
			return n.Annotate(fmt.Errorf("a list of %d does not fit %v", length, t))
		}
		var packed []byte
		if inBulk != nil && length > 0 {
			packed = r.Packed(elements, first, length)
		}
		if packed != nil {
			for i := inBulk(v, packed); i < length && err == nil; i++ {
				err = set(v.Index(i), packed[i*element.Width:][:element.Width])
			}
			return element.Annotate(err)
		}
		for i := range length {
			if err := decode(r, first+i, v.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

func (p *Plan) bindMap(n *Node, t reflect.Type) (decoder, error) {
	from, pair := len(p.Leaves), n.Fields[0]
	decodeKey, err := p.bind(pair.Fields[0], t.Key())
	if err != nil {
		return nil, err
	}
	decodeValue, err := p.bind(pair.Fields[1], t.Elem())
	pairs := &Column{n, from, len(p.Leaves)}
	return func(r Row, at int, v reflect.Value) error {
		first, length, err := r.Elements(pairs, at)
		if err != nil {
			return n.Annotate(err)
		}
		v.Set(reflect.MakeMapWithSize(t, length))
		for i := range length {
			key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			if err := cmp.Or(decodeKey(r, first+i, key), decodeValue(r, first+i, value)); err != nil {
				return err
			}
			v.SetMapIndex(key, value)
			if v.Len() <= i {
				return n.Annotate(fmt.Errorf("the key %.40q comes twice: use a slice of struct{ Key %v; Value %v }", fmt.Sprint(key), t.Key(), t.Elem()))
			}
		}
		return nil
	}, err
}
