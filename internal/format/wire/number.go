package wire

import (
	"encoding/binary"
	"math"
)

// Uint returns the little-endian number in up to the first eight bytes.
func Uint(data []byte) (x uint64) {
	if len(data) >= 8 {
		return binary.LittleEndian.Uint64(data)
	}
	for i, b := range data {
		x |= uint64(b) << (8 * i)
	}
	return x
}

// Float returns the little-endian IEEE 754 number in 2, 4 or 8 bytes.
func Float(data []byte) float64 {
	bits := Uint(data)
	switch len(data) {
	case 4:
		return float64(math.Float32frombits(uint32(bits)))
	case 8:
		return math.Float64frombits(bits)
	}
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}
