package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Behind returns the ranks that have come least far, by their step and then by their
// activity. When no rank moves, the others are waiting for these: a rank that is
// ahead has done its part in every collective that they have reached.
//
// A rank whose data has ended holds up nobody, so it counts only if all have ended.
func Behind(reports []Report) []Report {
	active := slices.DeleteFunc(slices.Clone(reports), func(r Report) bool { return r.Activity == Ended })
	if len(active) == 0 {
		return reports
	}
	last := slices.MinFunc(active, compareProgress)
	return slices.DeleteFunc(active, func(r Report) bool { return compareProgress(r, last) > 0 })
}

func compareProgress(a, b Report) int {
	return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(slices.Index(order, a.Activity), slices.Index(order, b.Activity)))
}

// A Straggler is the rank that slows a job down.
type Straggler struct {
	Rank   int    `json:"rank"`
	Reason string `json:"reason"`
}

// A straggler costs each step at least this share of its time, and a millisecond.
const noticeableShare = 0.2

// FindStraggler returns nil unless one rank stands out.
//
// In a job that stands still, it is the first of the ranks that are behind the others.
// The reports of a job that moves are of different moments, so their steps cannot be
// compared, but their step times can. An all-reduce makes those equal too. Then only
// a rank that waits for data can be told from the ranks that wait for it.
func FindStraggler(reports []Report) *Straggler {
	moves := func(r Report) bool { return r.Time.Sub(r.Heartbeat).Seconds() < max(1, 3*r.StepSeconds) }
	if behind := Behind(reports); len(behind) < len(reports) && !slices.ContainsFunc(reports, moves) {
		return &Straggler{behind[0].Rank, fmt.Sprintf("it is %s, behind the others", behind[0].Activity.Words())}
	}
	reports = slices.DeleteFunc(slices.Clone(reports), func(r Report) bool { return !r.Stepped || r.Over() })
	if len(reports) < 2 {
		return nil
	}
	step := func(r Report) float64 { return r.StepSeconds }
	_, usualStep := extremes(reports, step)
	for _, measure := range []struct {
		seconds func(Report) float64
		reason  string
	}{
		{func(r Report) float64 { return r.DataSeconds }, "it waits %v for data in each step, and the others %v"},
		{step, "it takes %v for a step, and the others %v"},
	} {
		worst, usual := extremes(reports, measure.seconds)
		if own := measure.seconds(worst); own-usual > max(noticeableShare*usualStep, 0.001) {
			return &Straggler{worst.Rank, fmt.Sprintf(measure.reason, rounded(own), rounded(usual))}
		}
	}
	return nil
}

// extremes returns the report with the most seconds, and the median of the others.
func extremes(reports []Report, seconds func(Report) float64) (worst Report, usual float64) {
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Compare(seconds(a), seconds(b)) })
	last := len(reports) - 1
	return reports[last], seconds(reports[last/2])
}

func rounded(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond)
}
