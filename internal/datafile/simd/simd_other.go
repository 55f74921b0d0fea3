//go:build !amd64

package simd

// Prefetch is only a hint, so it may do nothing.
func Prefetch(uintptr, int) {}

func widenMost([]int32, []byte) int { return 0 }
