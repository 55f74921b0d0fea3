package inspect

import (
	"slices"
	"time"

	"github.com/cairn/cairn/internal/ranks/health"
)

// A Rank is what a rank of a running job has last said of itself. Its times are by its own clock.
type Rank struct {
	Rank     int             `json:"rank"`
	Host     string          `json:"host"`
	PID      int             `json:"pid"`
	Step     int64           `json:"step"`
	Activity health.Activity `json:"activity"`
	// Heartbeat is the last of the rank's trainer. Seen is the last word from its process.
	Heartbeat time.Time `json:"heartbeat"`
	Seen      time.Time `json:"seen"`
	// StepTime is how long the latest steps took, and DataTime the part of that spent waiting for batches.
	StepTime Seconds `json:"step_seconds"`
	DataTime Seconds `json:"data_seconds"`
}

// setRanks takes the reports of the running attempt. A rank that is still starting has no attempt's number yet.
func (s *Status) setRanks(reports []health.Report, attempt int) {
	reports = slices.DeleteFunc(reports, func(r health.Report) bool { return r.Attempt != attempt && r.Attempt != 0 })
	for _, r := range reports {
		s.Ranks = append(s.Ranks, Rank{r.Rank, r.Host, r.PID, r.Step, r.Activity, r.Heartbeat, r.Time, Seconds(r.StepSeconds), Seconds(r.DataSeconds)})
	}
	if len(s.DeadRanks) == 0 && len(reports) == s.world {
		s.Straggler = health.FindStraggler(reports)
	}
}

// Ago returns the time from t to that of the status.
func (s *Status) Ago(t time.Time) Seconds { return between(t, s.Time) }
