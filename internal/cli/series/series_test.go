package series

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/metrics"
)

func TestACurveOfAnyLengthKeepsItsExtremesAndItsMean(t *testing.T) {
	for _, steps := range []int64{1, maxColumns, maxColumns + 1, 100_001} {
		var c Curve
		for step := int64(1); step <= steps; step++ {
			c.Add(metrics.Point{Step: step, Value: float64(step)})
		}
		testutil.Equal(t, len(c.Columns) <= maxColumns && len(c.Columns) >= int(min(steps, maxColumns/2)), true)
		var next int64 = 1
		for _, col := range c.Columns {
			n := col.Last - next + 1
			testutil.Equal(t, math.Abs(col.Mean-float64(next+col.Last)/2) < 1e-6, true)
			testutil.Equal(t, col, Column{First: next, Last: col.Last, Points: n, Finite: n, Lo: float64(next), Hi: float64(col.Last), Mean: col.Mean})
			next += n
		}
		testutil.Equal(t, next, steps+1)
	}
}

func TestSparkline(t *testing.T) {
	var c Curve
	for i, v := range []float64{7, 7, 3, 5, math.NaN(), 1, 0, 0} {
		c.Add(metrics.Point{Step: int64(i + 1), Value: v})
	}
	testutil.Equal(t, []string{c.Sparkline(4), c.Sparkline(20)}, []string{"█▅!▁", "██▄▆!▂▁▁"})
}

// The start of a falling loss is its largest value, but no spike.
func TestTheLargestSpikesOfANoisyFallingLoss(t *testing.T) {
	rng, f := rand.New(rand.NewPCG(1, 2)), SpikeFinder{Count: 3}
	added := map[int64]float64{3000: 1, 3001: 2, 3002: 1, 5000: 4, 7000: 0.8, 9000: math.Inf(1)}
	for step := int64(1); step <= 10_000; step++ {
		f.Add(metrics.Point{Step: step, Value: 2 + 9*math.Exp(-float64(step)/300) + rng.NormFloat64()/20 + added[step]})
	}
	var got [][3]int64
	for _, s := range f.Largest() {
		got = append(got, [3]int64{s.First, s.Peak.Step, s.Last})
		testutil.Equal(t, math.Abs(s.Baseline-2) < 0.05, true)
	}
	testutil.Equal(t, got, [][3]int64{{9000, 9000, 9000}, {5000, 5000, 5000}, {3000, 3001, 3002}})
}
