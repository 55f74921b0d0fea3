//go:build race

package simdisk

// Stride is how many cases of a sweep there are for each that is tried. The race detector
// is slow, and finds as much in a sample.
const Stride = 5
