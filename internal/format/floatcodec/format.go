// Package floatcodec is the lossless codec for one block of a checkpoint file.
// Its functions are safe for concurrent use and start no goroutines.
//
// The mantissas of trained weights are noise, but their exponents take few
// values. So floats are split into byte planes, each coded on its own.
//
// # Format
//
// An encoding is a series of segments, whose contents end to end are the
// block. Integers and byte strings are those of package wire.
//
//	segment = width:int count:int plane...
//	plane   = method:int payload:bytes
//
// A segment of width 0 holds count bytes, from 1 to 2^20, in one plane. One of
// width 1, 2, 4 or 8 holds count little-endian floats, from 1 to 2^17, in width
// planes: plane k has byte k of each float. Where the width is 2 or more, the
// top 16 bits of each float are first rotated left by one, which leaves the
// whole exponent of a float32 or a bfloat16 in the last plane.
//
// The method says how the payload gives the count bytes of a plane:
//
//	0 stored    the bytes themselves
//	1 constant  one byte, to be repeated
//	2 huffman   a tree description, a jump table and four streams, as in
//	            RFC 8878 section 4.2; count is from 32 to 2^17
//	3 zstd      Zstandard data with a window of at most 2^20 bytes
//
// There is no checksum, and the same block may encode differently in another
// release. Callers must check the decoded bytes against a checksum of their own.
package floatcodec

// A method is a way to code a plane.
type method int

const (
	methodStored method = iota
	methodConstant
	methodHuffman
	methodZstd
)

// These limits are part of the format. They bound a decoder's memory.
const (
	maxSegmentLen = 1 << 20
	maxFloats     = 1 << 17 // under huff0's block limit
	minHuffmanLen = 32
)

// storedOverhead bounds what a stored segment of width 0 adds to its contents:
// a byte each for the width and the method, and two lengths of up to four.
const storedOverhead = 10

// MaxEncodedLen bounds the length of the encoding of n bytes, for any runs.
func MaxEncodedLen(n int) int { return n + (n/maxSegmentLen+1)*storedOverhead }

func isFloatWidth[I int | int64](width I) bool {
	return width == 1 || width == 2 || width == 4 || width == 8
}
