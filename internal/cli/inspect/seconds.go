package inspect

import (
	"fmt"
	"time"
)

// Seconds is a length of time that is a number in JSON, and short in text.
type Seconds float64

// between is 0 if to comes first, as it may by the clocks of two machines.
func between(from, to time.Time) Seconds { return Seconds(max(to.Sub(from), 0).Seconds()) }

func (s Seconds) String() string {
	whole := int64(s + 0.5)
	switch {
	case s == 0:
		return "0s"
	case s < 0.0095:
		return fmt.Sprintf("%.1fms", s*1000)
	case s < 0.9995:
		return fmt.Sprintf("%.0fms", s*1000)
	case s < 59.95:
		return fmt.Sprintf("%.1fs", s)
	case whole < 3600:
		return fmt.Sprintf("%dm%02ds", whole/60, whole%60)
	case whole < 48*3600:
		return fmt.Sprintf("%dh%02dm", whole/3600, whole/60%60)
	}
	return fmt.Sprintf("%dd%02dh", whole/86400, whole/3600%24)
}

func latest(t time.Time, others ...time.Time) time.Time {
	for _, other := range others {
		if other.After(t) {
			t = other
		}
	}
	return t
}
