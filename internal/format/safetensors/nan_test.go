package safetensors

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"
)

func TestHasNaNFindsJustTheNaNsAtEveryPlace(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for dtype, isNaN := range map[string]func(x uint64) bool{
		"F64":         func(x uint64) bool { return math.IsNaN(math.Float64frombits(x)) },
		"F32":         func(x uint64) bool { return math.IsNaN(float64(math.Float32frombits(uint32(x)))) },
		"BF16":        func(x uint64) bool { return math.IsNaN(float64(math.Float32frombits(uint32(x) << 16))) },
		"F16":         func(x uint64) bool { return x>>10&0x1f == 0x1f && x&0x3ff != 0 },
		"F8_E5M2":     func(x uint64) bool { return x>>2&0x1f == 0x1f && x&3 != 0 },
		"F8_E4M3":     func(x uint64) bool { return x&0x7f == 0x7f },
		"F8_E4M3FNUZ": func(x uint64) bool { return x == 0x80 },
		"F8_E8M0":     func(x uint64) bool { return x == 0xff },
		"I16":         func(uint64) bool { return false },
	} {
		bits := int(Bits(dtype))
		for top := range uint64(1) << min(bits, 16) {
			x := top << max(bits-16, 0)
			if bits > 16 {
				x |= rng.Uint64N(2) // which tells a NaN from an infinity
			}
			data := make([]byte, 72)
			copy(data[rng.IntN(len(data)*8/bits)*bits/8:], binary.LittleEndian.AppendUint64(nil, x)[:bits/8])
			if got := HasNaN(dtype, data); got != isNaN(x) {
				t.Fatalf("%s %#x: got %t", dtype, x, got)
			}
		}
	}
}
