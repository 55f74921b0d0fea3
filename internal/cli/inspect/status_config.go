package inspect

import (
	"math"

	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/iterstate"
)

// A ConfigChange is one with which an attempt went on after a step.
type ConfigChange struct {
	iterstate.StepID
	settings.Change
}

// setConfig sets the parent, the configuration, and the changes that have led to it.
func (s *Status) setConfig(h *history) {
	newest := h.newestAttempt()
	if newest == nil {
		return
	}
	s.Parent = h.attempts[0].Parent
	counts := make(map[int]int64)
	h.followBases(iterstate.StepID{Step: math.MaxInt64, Attempt: newest.Number}, counts)
	for _, a := range h.attempts {
		if _, led := counts[a.Number]; a.config == nil || !led && !h.ByCursor {
			continue
		}
		s.Config, s.Build = a.config.Values, a.config.Build
		for _, c := range a.config.Changes {
			s.Changes = append(s.Changes, ConfigChange{iterstate.StepID{Step: a.config.Step, Attempt: a.Number}, c})
		}
	}
}
