package dataset

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/cairn/cairn/internal/simd"
)

// A TokenType is how a file without a header stores its tokens.
type TokenType string

// The token types. Wide ones are little-endian.
const (
	Bytes  TokenType = "bytes" // text or any other file, a byte to a token
	Uint16 TokenType = "uint16"
	Uint32 TokenType = "uint32"
)

// Files with a header may also have these.
const (
	int8Tokens   TokenType = "int8"
	int16Tokens  TokenType = "int16"
	int32Tokens  TokenType = "int32"
	int64Tokens  TokenType = "int64"
	uint64Tokens TokenType = "uint64"
)

// width returns the size of a token, or 0 if t is no type.
func (t TokenType) width() int64 {
	switch t {
	case Bytes, int8Tokens:
		return 1
	case Uint16, int16Tokens:
		return 2
	case Uint32, int32Tokens:
		return 4
	case uint64Tokens, int64Tokens:
		return 8
	}
	return 0
}

// decode returns the tokens of raw, in the memory of reuse if that has room.
func (t TokenType) decode(reuse []int32, raw []byte) ([]int32, error) {
	n := len(raw) / int(t.width())
	if cap(reuse) < n {
		reuse = make([]int32, n)
	}
	tokens := reuse[:n]
	if t == Uint16 {
		simd.Widen(tokens, raw)
		return tokens, nil
	}
	for i := range tokens {
		token := t.at(raw, i)
		if token != int64(int32(token)) {
			return nil, fmt.Errorf("the token %d bytes further on does not fit an int32: is the file really %s?", int64(i)*t.width(), t)
		}
		tokens[i] = int32(token)
	}
	return tokens, nil
}

// at returns token i of raw, or the nearest int64.
func (t TokenType) at(raw []byte, i int) int64 {
	switch order := binary.LittleEndian; t {
	case Uint32:
		return int64(order.Uint32(raw[4*i:]))
	case int32Tokens:
		return int64(int32(order.Uint32(raw[4*i:])))
	case Bytes:
		return int64(raw[i])
	case int8Tokens:
		return int64(int8(raw[i]))
	case Uint16:
		return int64(order.Uint16(raw[2*i:]))
	case int16Tokens:
		return int64(int16(order.Uint16(raw[2*i:])))
	case uint64Tokens:
		return int64(min(order.Uint64(raw[8*i:]), math.MaxInt64))
	default:
		return int64(order.Uint64(raw[8*i:]))
	}
}
