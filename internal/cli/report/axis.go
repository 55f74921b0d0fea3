package report

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// An axis maps the values from lo to hi onto the pixels from start to end.
type axis struct {
	lo, hi     float64
	start, end float64
	log        bool
	Ticks      []tick
}

type tick struct {
	At    pixel
	Label string
}

// A pixel is a coordinate, which is printed short.
type pixel float64

func (p pixel) String() string { return strconv.FormatFloat(float64(p), 'f', 1, 64) }

func (a *axis) at(value float64) pixel {
	if a.log {
		value = max(math.Log10(max(value, 0)), a.lo)
	}
	// Halves keep the differences of huge values finite.
	return pixel(a.start + (value/2-a.lo/2)/(a.hi/2-a.lo/2)*(a.end-a.start))
}

// roundStride returns a 1, 2 or 5 with zeros that is at least stride.
func roundStride(stride float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(stride)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*unit >= stride {
			return factor * unit
		}
	}
	return 10 * unit
}

// mark adds a tick for each multiple of stride.
func (a *axis) mark(stride float64, label func(float64) string) {
	first := math.Ceil(a.lo / stride)
	for i := range 20 {
		value := (first + float64(i)) * stride
		if value > a.hi {
			break
		}
		a.Ticks = append(a.Ticks, tick{a.at(value), label(value)})
	}
}

func stepAxis(first, last int64, start, end float64) *axis {
	a := &axis{lo: float64(first), hi: float64(max(last, first+1)), start: start, end: end}
	a.mark(max(roundStride((a.hi-a.lo)/6), 1), func(v float64) string { return humanize.Comma(int64(v)) })
	return a
}

func valueAxis(lo, hi, start, end float64) *axis {
	// The margin also gives a constant some room.
	margin := max(hi/20-lo/20, math.Abs(hi)*1e-5)
	if margin < 1e-300 {
		margin = 1
	}
	a := &axis{lo: max(lo-margin, -math.MaxFloat64), hi: min(hi+margin, math.MaxFloat64), start: start, end: end}
	a.mark(roundStride(a.hi/6-a.lo/6), valueLabel)
	return a
}

func valueLabel(v float64) string { return fmt.Sprintf("%.7g", v) }

// logAxis takes positive values. Its ticks are powers of ten, or finer if it spans few.
func logAxis(lo, hi, start, end float64) *axis {
	a := valueAxis(math.Log10(lo), math.Log10(hi), start, end)
	a.log, a.Ticks = true, nil
	var values []float64
	if span := a.hi - a.lo; span < 1 {
		stride := roundStride(min(math.Pow(10, a.hi), math.MaxFloat64)/6 - math.Pow(10, a.lo)/6)
		for i := range 8 {
			values = append(values, (math.Floor(math.Pow(10, a.lo)/stride)+float64(i))*stride)
		}
	} else {
		stride := max(roundStride(span/6), 1)
		for power := math.Floor(a.lo/stride) * stride; power <= a.hi; power += stride {
			values = append(values, math.Pow(10, power))
			if span < 3 {
				values = append(values, 2*math.Pow(10, power), 5*math.Pow(10, power))
			}
		}
	}
	for _, v := range values {
		if a.lo <= math.Log10(v) && math.Log10(v) <= a.hi {
			a.Ticks = append(a.Ticks, tick{a.at(v), valueLabel(v)})
		}
	}
	return a
}

// timeAxis counts seconds from first.
func timeAxis(first, last time.Time, start, end float64) *axis {
	a := &axis{hi: max(last.Sub(first).Seconds(), 0.001), start: start, end: end}
	unit, suffix := 1.0, "s"
	switch {
	case a.hi > 4*86400:
		unit, suffix = 86400, "d"
	case a.hi > 4*3600:
		unit, suffix = 3600, "h"
	case a.hi > 4*60:
		unit, suffix = 60, "min"
	}
	a.mark(unit*roundStride(a.hi/unit/10), func(v float64) string { return fmt.Sprintf("%.6g %s", v/unit, suffix) })
	return a
}
