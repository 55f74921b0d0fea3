//go:build !race

package simdisk

// Stride is how many cases of a sweep there are for each that is tried.
const Stride = 1
