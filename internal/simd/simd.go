// Package simd holds the routines that are worth assembly on amd64. Other
// processors get the same results from Go.
package simd

import "encoding/binary"

// Widen fills tokens from as many little-endian uint16 in raw.
func Widen(tokens []int32, raw []byte) {
	n := widenMost(tokens, raw[:2*len(tokens)])
	widen(tokens[n:], raw[2*n:])
}

func widen(tokens []int32, raw []byte) {
	le := binary.LittleEndian
	for ; len(tokens) >= 4 && len(raw) >= 8; tokens, raw = tokens[4:], raw[8:] {
		tokens[0], tokens[1] = int32(le.Uint16(raw)), int32(le.Uint16(raw[2:]))
		tokens[2], tokens[3] = int32(le.Uint16(raw[4:])), int32(le.Uint16(raw[6:]))
	}
	for i := range tokens {
		tokens[i] = int32(le.Uint16(raw[2*i:]))
	}
}
