//go:build !amd64

package simd

// Prefetch is only a hint, so it may do nothing.
func Prefetch(uintptr, int) {}

func widenMost([]int32, []byte) int { return 0 }

// OrSums leaves all of data to the caller.
func OrSums(data []byte, _, _ uint64) (or uint64, rest []byte) { return 0, data }

// SplitFloats leaves all floats to the caller.
func SplitFloats(_, _ []byte) (done int) { return 0 }
