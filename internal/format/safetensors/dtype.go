package safetensors

import (
	"fmt"
	"math"
)

var dtypeBits = map[string]int64{
	"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6,
	"BOOL": 8, "U8": 8, "I8": 8,
	"F8_E4M3": 8, "F8_E4M3FNUZ": 8, "F8_E5M2": 8, "F8_E5M2FNUZ": 8, "F8_E8M0": 8,
	"U16": 16, "I16": 16, "F16": 16, "BF16": 16,
	"U32": 32, "I32": 32, "F32": 32,
	"U64": 64, "I64": 64, "F64": 64, "C64": 64,
}

// Bits returns the width of an element, or 0 for an unknown type.
func Bits(dtype string) int64 { return dtypeBits[dtype] }

// Size returns the length in bytes of a tensor's data.
func Size(dtype string, shape []int64) (int64, error) {
	bits := Bits(dtype)
	if bits == 0 {
		return 0, fmt.Errorf("unknown element type %q", dtype)
	}
	for _, n := range shape {
		if n < 0 || n > 0 && bits > math.MaxInt64/n {
			return 0, fmt.Errorf("impossible shape %v", shape)
		}
		bits *= n
	}
	if bits%8 != 0 {
		return 0, fmt.Errorf("%s %v does not fill a whole number of bytes", dtype, shape)
	}
	return bits / 8, nil
}
