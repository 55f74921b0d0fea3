package columnar

import (
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/format/wire"
)

var errNotNull = Damaged("a column of nulls holds a value")

// A setter puts a value in v exactly, or fails. It keeps none of value's memory.
type setter func(v reflect.Value, value []byte) error

// setterOf returns nil if t cannot hold the scalar.
func setterOf(s *Scalar, t reflect.Type) setter {
	zero := reflect.Zero(t)
	// A time.Duration cannot hold a plain integer, whose unit the schema does not give.
	isNumber := (zero.CanInt() || zero.CanUint() || zero.CanFloat()) && t != durationType
	isBytes := (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem() == reflect.TypeFor[byte]()
	switch m := s.Kind; {
	case m == Boolean && t.Kind() == reflect.Bool:
		return func(v reflect.Value, value []byte) error { v.SetBool(value[0] != 0); return nil }
	case m == Signed && isNumber, m == Duration && isNumber && !zero.CanFloat():
		return func(v reflect.Value, value []byte) error { return setInteger(v, intOf(value)) }
	case m == Unsigned && isNumber:
		return func(v reflect.Value, value []byte) error { return setInteger(v, wire.Uint(value)) }
	case m == Float && isNumber:
		return setFloat
	case (m == Text || m == Blob || m == UUID) && isBytes:
		return setBytes
	case (m == Text || m == Blob) && t.Kind() == reflect.String:
		return func(v reflect.Value, value []byte) error { v.SetString(string(value)); return checkText(value) }
	case m == UUID && t.Kind() == reflect.String:
		return func(v reflect.Value, value []byte) error { v.SetString(uuidOf(value)); return nil }
	case m == Decimal && t.Kind() == reflect.String:
		return func(v reflect.Value, value []byte) error {
			digits, err := s.decimalOf(value)
			v.SetString(digits)
			return err
		}
	case (m == Date || m == Timestamp) && t == timeType:
		return func(v reflect.Value, value []byte) error { v.Set(reflect.ValueOf(s.timeOf(value))); return nil }
	case m == TimeOfDay && t == durationType:
		return func(v reflect.Value, value []byte) error {
			d, err := s.sinceMidnight(value)
			v.SetInt(int64(d))
			return err
		}
	}
	return nil
}

func setInteger[N int64 | uint64](v reflect.Value, n N) error {
	switch {
	case v.CanInt() && n <= math.MaxInt64 && !v.OverflowInt(int64(n)):
		v.SetInt(int64(n))
	case v.CanUint() && n >= 0 && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	case v.CanFloat() && isExact(n, v.Type().Bits()):
		v.SetFloat(float64(n))
	default:
		return fmt.Errorf("%d does not fit %v", n, v.Type())
	}
	return nil
}

// isExact reports whether a float of so many bits holds n.
func isExact[N int64 | uint64](n N, size int) bool {
	magnitude, digits := uint64(n), 53
	if n < 0 {
		magnitude = -magnitude
	}
	if size == 32 {
		digits = 24
	}
	return bits.Len64(magnitude)-bits.TrailingZeros64(magnitude) <= digits
}

func setFloat(v reflect.Value, value []byte) error {
	x := wire.Float(value)
	if !v.CanFloat() {
		// From 2^53 on, it may be another integer that its writer has rounded.
		if x != math.Trunc(x) || math.Abs(x) >= 1<<53 {
			return fmt.Errorf("%v does not fit %v", x, v.Type())
		}
		return setInteger(v, int64(x))
	}
	v.SetFloat(x)
	if v.Float() != x && !math.IsNaN(x) {
		return fmt.Errorf("%v would be rounded in %v: use float64", x, v.Type())
	}
	return nil
}

func setBytes(v reflect.Value, value []byte) error {
	switch {
	case v.Kind() == reflect.Slice:
		v.SetBytes(append([]byte{}, value...))
	case v.Len() == len(value):
		copy(v.Bytes(), value)
	default:
		return fmt.Errorf("%d bytes do not fit %v", len(value), v.Type())
	}
	return nil
}

func checkText(value []byte) error {
	if !utf8.Valid(value) {
		return fmt.Errorf("%.40q is not UTF-8: read it as []byte", value)
	}
	return nil
}
