package metrics

// An Averager keeps an [Average] for each name. The zero value is empty, and
// makes plain means.
type Averager struct {
	// Beta is given to each average that Add creates.
	Beta     float64            `json:"beta"`
	Averages map[string]Average `json:"averages"`
}

// Add is [Average.Add] for one name. The other averages do not decay.
func (a *Averager) Add(name string, value, weight float64) {
	a.update(name, func(avg *Average) { avg.Add(value, weight) })
}

// Merge is [Average.Merge] for each name in b.
func (a *Averager) Merge(b Averager) {
	for name, other := range b.Averages {
		a.update(name, func(avg *Average) { avg.Merge(other) })
	}
}

func (a *Averager) update(name string, change func(*Average)) {
	avg, ok := a.Averages[name]
	if !ok {
		avg.Beta = a.Beta
	}
	change(&avg)
	if a.Averages == nil {
		a.Averages = make(map[string]Average)
	}
	a.Averages[name] = avg
}

// Values returns the value of each average.
func (a *Averager) Values() map[string]float64 {
	values := make(map[string]float64, len(a.Averages))
	for name, avg := range a.Averages {
		values[name] = avg.Value()
	}
	return values
}
