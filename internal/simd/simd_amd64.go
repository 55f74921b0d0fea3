package simd

import "golang.org/x/sys/cpu"

// Prefetch asks the processor to begin loading some memory, which need not be mapped.
func Prefetch(address uintptr, size int)

// widenBlocks converts at least one block of 16 tokens, with AVX2.
//
//go:noescape
func widenBlocks(tokens *int32, raw *byte, blocks int)

// widenMost returns how many tokens it has converted.
func widenMost(tokens []int32, raw []byte) int {
	blocks := len(tokens) / 16
	if blocks == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	widenBlocks(&tokens[0], &raw[0], blocks)
	return 16 * blocks
}

//go:noescape
func orSums(data *byte, blocks int, mask, add uint64) uint64

// OrSums adds a number to each word of data, under a mask, and returns the OR of the sums. It leaves a rest to the caller.
func OrSums(data []byte, mask, add uint64) (or uint64, rest []byte) {
	blocks := len(data) / 64
	if blocks == 0 || !cpu.X86.HasAVX2 {
		return 0, data
	}
	return orSums(&data[0], blocks, mask, add), data[64*blocks:]
}

//go:noescape
func splitBlocks(planes, floats *byte, count, blocks int)

// SplitFloats puts the bytes of 32-bit floats into four planes that lie end to end, after it has rotated
// the upper 16 bits of each to the left by one. It returns how many it has done, and leaves the rest to the caller.
func SplitFloats(planes, floats []byte) (done int) {
	count := len(floats) / 4
	if count < 32 || !cpu.X86.HasAVX2 {
		return 0
	}
	splitBlocks(&planes[:4*count][0], &floats[0], count, count/32)
	return count / 32 * 32
}
