package charlm

import "math"

const (
	peakRate    = 0.004
	warmupSteps = 20
	beta1       = 0.9
	beta2       = 0.99
	epsilon     = 1e-8
	// tiny is where a moment is rounded to zero. Left to decay further, it
	// would become denormal, which is slow.
	tiny = 1e-30
)

// adam is the optimizer's state apart from the moments.
type adam struct {
	Updates int64 `json:"updates"`
}

// rate does not depend on the length of the run, so that a run can be extended.
func (a *adam) rate() float64 {
	n := float64(a.Updates)
	return peakRate * min(n/warmupSteps, 1) / math.Sqrt(1+n/500)
}

func (a *adam) update(params []*parameter) {
	a.Updates++
	n := float64(a.Updates)
	rate := float32(a.rate() * math.Sqrt(1-math.Pow(beta2, n)) / (1 - math.Pow(beta1, n)))
	for _, p := range params {
		for i, g := range p.grad {
			m, v := beta1*p.m[i]+(1-beta1)*g, beta2*p.v[i]+(1-beta2)*g*g
			if m < tiny && m > -tiny {
				m = 0
			}
			if v < tiny {
				v = 0
			}
			p.m[i], p.v[i] = m, v
			p.value[i] -= rate * m / (float32(math.Sqrt(float64(v))) + epsilon)
		}
	}
}
