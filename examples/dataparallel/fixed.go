package main

import "fmt"

const (
	// fixedOne is 1 in fixed point, which thus has 32 bits after the point.
	fixedOne = 1 << 32
	// fixedLimit bounds each term, so that the sum of a batch fits an int64.
	fixedLimit = (1 << 62) / fixedOne / batchSize
)

// fixedSums are sums in fixed point.
//
// A sum of floats depends on its order, and so on which rank has which samples. A sum of integers
// does not. So each sample's gradient is rounded by itself, before anything is added to it.
type fixedSums []int64

// add adds a term to each sum.
func (s fixedSums) add(terms ...float32) error {
	for i, term := range terms {
		if !(term > -fixedLimit && term < fixedLimit) { // as for NaN
			return fmt.Errorf("%v is too large for a sum in fixed point: the training has diverged", term)
		}
		s[i] += int64(term * fixedOne)
	}
	return nil
}

// means divides each sum by n.
func (s fixedSums) means(n int) []float32 {
	means := make([]float32, len(s))
	for i, sum := range s {
		means[i] = float32(float64(sum) / fixedOne / float64(n))
	}
	return means
}
