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
