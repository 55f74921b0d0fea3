package columnar

import (
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/wire"
)

// An encoder appends a value of a node as JSON.
type encoder func(r Row, at int, dst []byte) ([]byte, error)

// bindJSON returns the encoder of a node, and adds all its leaves to the plan.
func (p *Plan) bindJSON(n *Node) (encoder, error) {
	from := len(p.Leaves)
	present, err := p.bindPresentJSON(n)
	if err != nil {
		return nil, err
	}
	c, err := p.since(from, n)
	if err != nil || !n.Nullable {
		return present, err
	}
	return func(r Row, at int, dst []byte) ([]byte, error) {
		if null, err := r.Null(c, at); null || err != nil {
			return append(dst, "null"...), n.Annotate(err)
		}
		return present(r, at, dst)
	}, nil
}

func (p *Plan) bindPresentJSON(n *Node) (encoder, error) {
	switch n.Shape {
	case Struct:
		labels, before := make([]string, len(n.Fields)), "{"
		for i, f := range n.Fields {
			if !utf8.ValidString(f.Name) {
				return nil, Damaged("the name %.40q is not UTF-8", f.Name)
			}
			labels[i], before = before+string(appendQuoted(nil, []byte(f.Name)))+":", ","
		}
		return p.bindFieldsJSON(n.Fields, labels, "}")
	case List, Map:
		return p.bindListJSON(n)
	}
	appendValue := n.appendJSON
	if p.python {
		appendValue = n.appendPython
	}
	c, err := p.want(n)
	return func(r Row, at int, dst []byte) ([]byte, error) {
		value, err := r.Value(c, at)
		if err == nil {
			dst, err = appendValue(dst, value)
		}
		return dst, n.Annotate(err)
	}, err
}

// bindFieldsJSON returns an encoder that puts each field after its label.
func (p *Plan) bindFieldsJSON(fields []*Node, labels []string, end string) (_ encoder, err error) {
	encoders := make([]encoder, len(fields))
	for i, f := range fields {
		if encoders[i], err = p.bindJSON(f); err != nil {
			return nil, err
		}
	}
	return func(r Row, at int, dst []byte) (_ []byte, err error) {
		for i, encode := range encoders {
			if dst, err = encode(r, at, append(dst, labels[i]...)); err != nil {
				return nil, err
			}
		}
		return append(dst, end...), nil
	}, nil
}

// bindListJSON makes an object of a map whose keys are strings, and else an array.
func (p *Plan) bindListJSON(n *Node) (_ encoder, err error) {
	var encode encoder
	from, element, brackets := len(p.Leaves), n.Fields[0], "[]"
	if n.Shape == Map && element.Fields[0].Kind == Text && !element.Fields[0].Nullable {
		brackets = "{}"
		encode, err = p.bindFieldsJSON(element.Fields, []string{"", ":"}, "")
	} else {
		encode, err = p.bindJSON(element)
	}
	list := &Column{n, from, len(p.Leaves)}
	return func(r Row, at int, dst []byte) ([]byte, error) {
		first, length, err := r.Elements(list, at)
		err = n.Annotate(err)
		dst = append(dst, brackets[0])
		for i := 0; i < length && err == nil; i++ {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst, err = encode(r, first+i, dst)
		}
		return append(dst, brackets[1]), err
	}, err
}

func (s *Scalar) appendJSON(dst, value []byte) (_ []byte, err error) {
	var quoted string
	switch s.Kind {
	case Boolean:
		return strconv.AppendBool(dst, value[0] != 0), nil
	case Signed, Duration:
		return strconv.AppendInt(dst, intOf(value), 10), nil
	case Unsigned:
		return strconv.AppendUint(dst, wire.Uint(value), 10), nil
	case Float:
		return appendFloat(dst, wire.Float(value), max(8*len(value), 32)), nil
	case Text:
		return appendQuoted(dst, value), checkText(value)
	case Blob:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), value), '"'), nil
	case UUID:
		quoted = uuidOf(value)
	case Decimal:
		quoted, err = s.decimalOf(value)
	case Date:
		quoted = s.timeOf(value).Format(time.DateOnly)
	case TimeOfDay:
		var d time.Duration
		d, err = s.sinceMidnight(value)
		quoted = fmt.Sprintf("%02d", int(d/time.Hour)) + time.Time{}.Add(d).Format(":04:05.999999999")
	case Timestamp:
		quoted = s.timeOf(value).Format(time.RFC3339Nano)
		if !s.UTC {
			quoted = strings.TrimSuffix(quoted, "Z")
		}
	default:
		return nil, errNotNull
	}
	return strconv.AppendQuote(dst, quoted), err
}

// appendPython writes each float with the digits of a float64, and so that Python takes none for an integer.
func (s *Scalar) appendPython(dst, value []byte) ([]byte, error) {
	if s.Kind == Blob {
		return datafile.AppendPythonBytes(dst, value), nil
	}
	if s.Kind != Float {
		return s.appendJSON(dst, value)
	}
	switch x := wire.Float(value); {
	case math.IsInf(x, 1):
		return append(dst, "Infinity"...), nil
	case math.IsInf(x, -1):
		return append(dst, "-Infinity"...), nil
	default:
		return strconv.AppendFloat(dst, x, 'e', -1, 64), nil
	}
}

// appendFloat writes the fewest digits that give x back.
func appendFloat(dst []byte, x float64, bits int) []byte {
	switch size := math.Abs(x); {
	case math.IsNaN(x) || math.IsInf(x, 0):
		return strconv.AppendQuote(dst, fmt.Sprint(x))
	case size != 0 && (size < 1e-6 || size >= 1e15):
		return strconv.AppendFloat(dst, x, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, x, 'f', -1, bits)
}

// appendQuoted escapes only what JSON demands, so that text stays readable.
func appendQuoted(dst, value []byte) []byte {
	dst = append(dst, '"')
	for _, b := range value {
		switch {
		case b == '"' || b == '\\':
			dst = append(dst, '\\', b)
		case b >= ' ':
			dst = append(dst, b)
		case b == '\n':
			dst = append(dst, `\n`...)
		case b == '\t':
			dst = append(dst, `\t`...)
		default:
			dst = fmt.Appendf(dst, `\u%04x`, b)
		}
	}
	return append(dst, '"')
}
