package safetensors

import (
	"bytes"
	"encoding/binary"

	"github.com/cairn/cairn/internal/simd"
)

// HasNaN reports whether any element of a tensor's data is NaN.
func HasNaN(dtype string, data []byte) bool {
	switch dtype {
	case "F64":
		return anyAbove(data, 64, 0x7ff0_0000_0000_0000)
	case "F32", "C64":
		return anyAbove(data, 32, 0x7f80_0000)
	case "BF16":
		return anyAbove(data, 16, 0x7f80)
	case "F16":
		return anyAbove(data, 16, 0x7c00)
	case "F8_E5M2":
		return anyAbove(data, 8, 0x7c)
	case "F8_E4M3":
		return anyAbove(data, 8, 0x7e)
	case "F8_E4M3FNUZ", "F8_E5M2FNUZ":
		return bytes.IndexByte(data, 0x80) >= 0
	case "F8_E8M0":
		return bytes.IndexByte(data, 0xff) >= 0
	}
	return false
}

// anyAbove reports whether the magnitude of any float of that many bits is above a
// limit. It takes a word at a time, and adds a constant to each magnitude. The sum carries
// into the sign bit exactly if the magnitude is above the limit.
func anyAbove(data []byte, bits int, limit uint64) bool {
	var signs, add uint64
	for shift := 0; shift < 64; shift += bits {
		signs |= 1 << (bits - 1) << shift
		add |= (1<<(bits-1) - 1 - limit) << shift
	}
	word, magnitudes := binary.LittleEndian.Uint64, ^signs
	carries, data := simd.OrSums(data, magnitudes, add)
	for ; len(data) >= 32; data = data[32:] {
		carries |= (word(data)&magnitudes + add) | (word(data[8:])&magnitudes + add) |
			(word(data[16:])&magnitudes + add) | (word(data[24:])&magnitudes + add)
	}
	var rest [32]byte
	copy(rest[:], data)
	for at := 0; at < len(rest); at += 8 {
		carries |= word(rest[at:])&magnitudes + add
	}
	return carries&signs != 0
}
