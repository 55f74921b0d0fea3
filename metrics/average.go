// Package metrics keeps weighted averages, plain or exponential.
//
// A cairn.Run feeds them from its Log. On their own they are plain values, which
// checkpoint.JSON saves and restores exactly. None is safe for concurrent use.
package metrics

import "math"

// An Average is a weighted mean. The zero value is an empty, plain mean.
type Average struct {
	// Beta, from 0 to 1, is the factor by which the weights of earlier values decay at each
	// Add. The average is bias-corrected, so it begins at the first value. Zero stands for 1,
	// a plain mean.
	Beta float64 `json:"beta"`
	// Total is the weighted sum of the values, and Weight the sum of the weights.
	Total  float64 `json:"total"`
	Weight float64 `json:"weight"`
	// LeftOut counts the values that would have spoiled the average for good.
	LeftOut int64 `json:"left_out"`
}

// Add takes a value into the average. A weight of zero, as of an empty batch, changes nothing.
// The value is left out, and counted in LeftOut, if it or its weight is NaN or infinite, if
// its weight is negative, or if a sum would overflow.
func (a *Average) Add(value, weight float64) {
	if weight == 0 {
		return
	}
	beta := a.Beta
	if beta == 0 {
		beta = 1
	}
	// The conversions forbid fused multiply-adds, so all machines get the same bits.
	a.set(float64(a.Total*beta)+float64(weight*value), float64(a.Weight*beta)+weight, weight > 0)
}

// Merge adds the values behind b, as when each rank has seen a part of the data.
func (a *Average) Merge(b Average) {
	a.set(a.Total+b.Total, a.Weight+b.Weight, true)
	a.LeftOut += b.LeftOut
}

func (a *Average) set(total, weight float64, valid bool) {
	if valid && finite(total) && finite(weight) {
		a.Total, a.Weight = total, weight
	} else {
		a.LeftOut++
	}
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// Value returns the average. It is NaN if there is no value yet, or if Beta is
// out of its range.
func (a Average) Value() float64 {
	if a.Beta < 0 || a.Beta > 1 {
		return math.NaN()
	}
	return a.Total / a.Weight
}
