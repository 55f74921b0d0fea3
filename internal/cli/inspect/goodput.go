package inspect

// A Cause is what a part of a run's time went to.
type Cause string

// The causes. Only Training counts as goodput.
const (
	Training   Cause = "training" // in steps that still count
	StartUp    Cause = "start-up"
	Waiting    Cause = "waiting for data"
	Saving     Cause = "saving"
	Evaluating Cause = "evaluating"
	Repeated   Cause = "repeated steps"
	RolledBack Cause = "rolled-back steps"
	Hangs      Cause = "hangs"
	Down       Cause = "down time"
)

// Times divides a length of time among the causes.
type Times struct {
	Training   Seconds `json:"training"`
	StartUp    Seconds `json:"start_up"`
	Waiting    Seconds `json:"waiting_for_data"`
	Saving     Seconds `json:"saving"`
	Evaluating Seconds `json:"evaluating"`
	Repeated   Seconds `json:"repeated_steps"`
	RolledBack Seconds `json:"rolled_back_steps"`
	Hangs      Seconds `json:"hangs"`
	Down       Seconds `json:"down_time"`
}

// A Share is the time of one cause, and its fraction of all.
type Share struct {
	Cause    Cause
	Time     Seconds
	Fraction float64
}

var causes = [...]Cause{Training, StartUp, Waiting, Saving, Evaluating, Repeated, RolledBack, Hangs, Down}

// fields are in the order of causes.
func (t *Times) fields() [len(causes)]*Seconds {
	return [...]*Seconds{&t.Training, &t.StartUp, &t.Waiting, &t.Saving, &t.Evaluating, &t.Repeated, &t.RolledBack, &t.Hangs, &t.Down}
}

func (t *Times) add(other Times) {
	for i, s := range other.fields() {
		*t.fields()[i] += *s
	}
}

// Total is the time of all causes.
func (t Times) Total() (total Seconds) {
	for _, s := range t.fields() {
		total += *s
	}
	return total
}

// Shares returns the causes that took any time.
func (t Times) Shares() (shares []Share) {
	for i, s := range t.fields() {
		if *s > 0 {
			shares = append(shares, Share{causes[i], *s, float64(*s / t.Total())})
		}
	}
	return shares
}

// divide sets the attempt's Times. They add up to its length whatever the records
// say, since each cause gets at most what the earlier causes have left.
func (a *Attempt) divide(waited, saving, evaluating Seconds) {
	left, t := a.Length(), &a.Times
	take := func(s Seconds) Seconds {
		s = min(max(s, 0), left)
		left -= s
		return s
	}
	t.StartUp = take(between(a.Started, a.Began))
	if !a.HungSince.IsZero() {
		t.Hangs = take(between(a.HungSince, a.Ended))
	}
	t.Saving, t.Evaluating, t.Waiting = take(saving), take(evaluating), take(waited)

	if steps := a.Step - a.From; steps > 0 {
		each := left / Seconds(steps)
		t.Training, t.RolledBack, t.Repeated = each*Seconds(a.Kept), each*Seconds(a.RolledBack), each*Seconds(a.Repeated)
	} else { // It never got through its first step.
		t.StartUp += left
	}
}
