package bench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

var trialLength = flag.Duration("trial", 10*time.Second, "how long a trial measures a rate")

// A contest has its entrants take turns, so that all meet the same moods of the
// machine. The first round warms them up, and is not counted.
type contest struct {
	b        *testing.B
	entrants []*entrant
	// length is that of a trial which measures a rate.
	length time.Duration
}

// An entrant is one way to do the work, and the figure of each of its trials.
type entrant struct {
	name    string
	trial   func() float64
	figures []float64
}

func (c *contest) enter(name string, trial func() float64) *entrant {
	e := &entrant{name: name, trial: trial}
	c.entrants = append(c.entrants, e)
	return e
}

// hold runs the rounds, and reports each entrant's median in a unit.
func (c *contest) hold(unit string) {
	c.length = *trialLength / 10
	for _, e := range c.entrants {
		e.trial()
	}
	c.length = *trialLength
	for c.b.Loop() {
		for _, e := range c.entrants {
			e.figures = append(e.figures, e.trial())
		}
	}
	c.b.ReportMetric(0, "ns/op")
	for _, e := range c.entrants {
		c.b.Logf("%-24s %9.4g %s (%.4g to %.4g)", e.name, median(e.figures), unit, slices.Min(e.figures), slices.Max(e.figures))
	}
}

// compare reports the median, over the rounds, of the ratio of an entrant's figure
// to that of each other who took part.
func (c *contest) compare(e *entrant, others ...*entrant) {
	for _, other := range others {
		if other == nil {
			continue
		}
		ratios := make([]float64, len(e.figures))
		for i := range ratios {
			ratios[i] = e.figures[i] / other.figures[i]
		}
		c.b.ReportMetric(median(ratios), e.name+"/"+other.name)
	}
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// seconds returns how long f takes.
func seconds(b *testing.B, f func() error) float64 {
	start := time.Now()
	testutil.Must(b, f())
	return time.Since(start).Seconds()
}
