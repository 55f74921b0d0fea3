package safetensors

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"sync"

	"github.com/cairn/cairn/internal/format/wire"
)

// Convertible reports whether a type is a float that means the same in any other. The narrower
// ones come with scales in other tensors.
func Convertible(dtype string) bool {
	return dtype == "F64" || dtype == "F32" || dtype == "F16" || dtype == "BF16"
}

// Convert fills to with the floats of from, each rounded to the nearest. Both types are [Convertible].
func Convert(toType string, to []byte, fromType string, from []byte) error {
	if toType == fromType {
		copy(to, from)
		return nil
	}
	for first, values := range Values(fromType, from) {
		if err := Encode(toType, to[first*int(Bits(toType)/8):], values); err != nil {
			return err
		}
	}
	return nil
}

// Values yields the elements of data some at a time, each time with the index of the first. They may
// be changed, but not kept. It yields nothing for a type that [Decode] refuses.
func Values(dtype string, data []byte) iter.Seq2[int, []float64] {
	return func(yield func(int, []float64) bool) {
		bits := int(Bits(dtype))
		total := len(data) * 8 / bits
		buffer := make([]float64, min(total, 8<<10))
		for first := 0; first < total; first += len(buffer) {
			values := buffer[:min(len(buffer), total-first)]
			if !Decode(values, dtype, data[first*bits/8:]) || !yield(first, values) {
				return
			}
		}
	}
}

// Decode fills values with the first elements of data. It reports false for complex numbers
// and for 6-bit floats, whose packing safetensors leaves open. Integers above 2^53 are rounded.
func Decode(values []float64, dtype string, data []byte) bool {
	le, small := binary.LittleEndian, SmallFloats(dtype)
	var at func(i int) float64
	switch bits := Bits(dtype); {
	case dtype == "F32":
		at = func(i int) float64 { return float64(math.Float32frombits(le.Uint32(data[4*i:]))) }
	case dtype == "F64":
		at = func(i int) float64 { return math.Float64frombits(le.Uint64(data[8*i:])) }
	case small != nil && bits == 16:
		at = func(i int) float64 { return float64(small[le.Uint16(data[2*i:])]) }
	case small != nil && bits == 8:
		at = func(i int) float64 { return float64(small[data[i]]) }
	case small != nil:
		at = func(i int) float64 { return float64(small[data[i/2]>>(i%2*4)&15]) }
	case bits%8 != 0 || dtype == "C64":
		return false
	case dtype[0] == 'I':
		at = func(i int) float64 {
			return float64(int64(wire.Uint(data[i*int(bits/8):][:bits/8])) << (64 - bits) >> (64 - bits))
		}
	default:
		at = func(i int) float64 { return float64(wire.Uint(data[i*int(bits/8):][:bits/8])) }
	}
	for i := range values {
		values[i] = at(i)
	}
	return true
}

// Encode writes values into data as a [Convertible] type, rounding ties to even. It fails for a
// finite value that would become infinite.
func Encode(dtype string, data []byte, values []float64) error {
	le, format := binary.LittleEndian, smallFormats[dtype]
	for i, x := range values {
		var overflows bool
		switch dtype {
		case "F64":
			le.PutUint64(data[8*i:], math.Float64bits(x))
		case "F32":
			le.PutUint32(data[4*i:], math.Float32bits(float32(x)))
			overflows = math.IsInf(float64(float32(x)), 0)
		default:
			var pattern uint16
			pattern, overflows = format.nearest(x)
			le.PutUint16(data[2*i:], pattern)
		}
		if overflows && !math.IsInf(x, 0) {
			return fmt.Errorf("it holds %g, which is too large for %s", x, dtype)
		}
	}
	return nil
}

// SmallFloats returns the value of each bit pattern of a float narrower than 32 bits, or nil for another type.
func SmallFloats(dtype string) []float32 { return smallValues()[dtype] }

var smallValues = sync.OnceValue(func() map[string][]float32 {
	tables := make(map[string][]float32)
	for dtype, f := range smallFormats {
		values := make([]float32, 2<<(f.exponentBits+f.mantissaBits))
		for pattern := range values {
			values[pattern] = float32(f.value(pattern))
		}
		tables[dtype] = values
	}
	return tables
})

var smallFormats = map[string]floatFormat{
	"BF16":        {8, 7, 127, ieee},
	"F16":         {5, 10, 15, ieee},
	"F8_E5M2":     {5, 2, 15, ieee},
	"F8_E4M3":     {4, 3, 7, topIsNaN},
	"F8_E5M2FNUZ": {5, 2, 16, minusZeroIsNaN},
	"F8_E4M3FNUZ": {4, 3, 8, minusZeroIsNaN},
	"F8_E8M0":     {8, 0, 127, topIsNaN},
	"F4":          {2, 1, 1, allFinite},
}

// A floatFormat without a mantissa has no sign and no zero either.
type floatFormat struct {
	exponentBits, mantissaBits, bias int
	specials                         specials
}

// specials says which patterns of a format are not finite.
type specials int

const (
	ieee specials = iota
	topIsNaN
	minusZeroIsNaN
	allFinite
)

func (f floatFormat) value(pattern int) float64 {
	signBit, one := 1<<(f.exponentBits+f.mantissaBits), 1<<f.mantissaBits
	magnitude, sign := pattern%signBit, 1-2*(pattern/signBit)
	exponent, mantissa := magnitude/one, magnitude%one
	infinity := signBit - one
	switch {
	case f.specials == ieee && magnitude == infinity:
		return math.Inf(sign)
	case f.specials == ieee && magnitude > infinity,
		f.specials == topIsNaN && magnitude == signBit-1,
		f.specials == minusZeroIsNaN && pattern == signBit:
		return math.NaN()
	case exponent == 0 && f.mantissaBits > 0:
		exponent = 1
	default:
		mantissa += one
	}
	return math.Ldexp(float64(sign*mantissa), exponent-f.bias-f.mantissaBits)
}

// nearest returns the pattern that is closest to x, in a format of 16 bits with infinities.
func (f floatFormat) nearest(x float64) (pattern uint16, infinite bool) {
	const signBit = 1 << 15
	sign, infinity := uint16(math.Float64bits(x)>>48)&signBit, uint64(signBit-1<<f.mantissaBits)
	magnitude, rebias, dropped := math.Float64bits(math.Abs(x)), uint64(1023-f.bias)<<52, 52-f.mantissaBits
	switch {
	case math.IsNaN(x):
		return sign | (signBit - 1), false
	case magnitude < rebias+1<<52: // subnormal
		return sign | uint16(math.RoundToEven(math.Ldexp(math.Abs(x), f.bias-1+f.mantissaBits))), false
	}
	// A mantissa that rounds up carries into the exponent.
	magnitude -= rebias
	magnitude = min((magnitude+1<<(dropped-1)-1+magnitude>>dropped&1)>>dropped, infinity)
	return sign | uint16(magnitude), magnitude == infinity
}
