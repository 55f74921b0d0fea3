// Package stablehash hashes Go values by their content, and computes hashes and
// permutations from a key, the same in every process.
//
// The order of samples and the fingerprints of data derive from these functions, so
// they are part of the stored format: no change to them may alter a result.
package stablehash

import "math/bits"

// golden is 2^64 divided by the golden ratio, the step of SplitMix64.
const golden = 0x9e3779b97f4a7c15

// mix is the output function of SplitMix64, a bijection in which each input bit
// affects every output bit.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Hash combines words into a key. Their order matters.
func Hash(words ...uint64) (h uint64) {
	for _, w := range words {
		h = mix((h ^ w) + golden)
	}
	return h
}

const (
	rounds = 8
	// A Feistel network on very few bits reaches its permutations unevenly.
	minBits = 8
)

// Permute returns the image of i under the permutation of [0, n) that key
// selects. It takes constant memory and, on average, constant time.
func Permute(key uint64, n, i int64) int64 {
	width := max(bits.Len64(uint64(n-1)), minBits)
	// The network permutes all numbers of that width. Following the cycle from
	// i until it is back below n leaves a permutation of [0, n).
	x := feistel(key, width, uint64(i))
	for x >= uint64(n) {
		x = feistel(key, width, x)
	}
	return int64(x)
}

func feistel(key uint64, width int, x uint64) uint64 {
	lowBits := width / 2
	lowMask, highMask := uint64(1)<<lowBits-1, uint64(1)<<(width-lowBits)-1
	low, high := x&lowMask, x>>lowBits
	for round := uint64(0); round < rounds; round += 2 {
		high ^= mix(key+golden*(round<<32|low)) & highMask
		low ^= mix(key+golden*((round+1)<<32|high)) & lowMask
	}
	return high<<lowBits | low
}

// Spread returns the ith number of a low-discrepancy sequence: however many are taken
// from its start, they cover [0, n) evenly.
func Spread(i, n int64) int64 {
	at, _ := bits.Mul64(uint64(i)*golden, uint64(n))
	return int64(at)
}
