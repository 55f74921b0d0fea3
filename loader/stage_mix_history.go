package loader

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A mixHistory is what [iterstate.State.Mixes] holds, as JSON. A nil history is empty.
type mixHistory struct {
	// Shape is the shape of the whole pipeline, hashed with its seed.
	Shape uint64           `json:"shape"`
	Eras  map[string][]era `json:"eras"` // by the mixes' paths
	// Retired holds the lines of the parts that have left, for the check of their splits.
	Retired []string `json:"retired,omitempty"`

	draws []iterstate.Draws // of an indexed source
}

func historyOf(s iterstate.State) (*mixHistory, error) {
	if s.Mixes == "" {
		return nil, nil
	}
	h := &mixHistory{draws: s.Draws}
	if err := json.Unmarshal([]byte(s.Mixes), h); err != nil {
		return nil, fmt.Errorf("the state's record of its mixes is damaged: %w", err)
	}
	return h, nil
}

// firstHistory returns the history of a pipeline that has never changed.
func firstHistory(r spec, seed uint64) *mixHistory {
	if len(r.mixes) == 0 {
		return nil
	}
	h := &mixHistory{Shape: stablehash.Hash(r.shape, seed), Eras: make(map[string][]era)}
	for _, m := range r.mixes {
		h.Eras[m.path] = m.eras
	}
	return h
}

func (h *mixHistory) String() string {
	if h == nil {
		return ""
	}
	text, _ := json.Marshal(h) // Its weights are finite.
	return string(text)
}

func (h *mixHistory) of(path string) []era {
	if h == nil {
		return nil
	}
	return h.Eras[path]
}

func (h *mixHistory) retired() fingerprint.Pipeline {
	if h == nil {
		return nil
	}
	return fingerprint.Parse(h.Retired)
}

// epochOf returns the epoch that some repeated mixes are in, and the position at which it
// began.
func (h *mixHistory) epochOf(mixes []*mixPlan) (epoch, start int64) {
	if h == nil {
		return 0, 0
	}
	for _, m := range mixes {
		if d := m.drawsBefore(h.draws, len(m.eras)); d.Epoch > epoch {
			epoch, start = d.Epoch, d.Start
		}
	}
	return epoch, start
}

// followedBy returns the history with a new era for each mix of next that has changed. If all
// is set, every mix gets a new era.
func (h *mixHistory) followedBy(next *mixHistory, all bool) *mixHistory {
	joined := &mixHistory{Shape: next.Shape, Eras: maps.Clone(h.Eras), Retired: h.Retired}
	for path, eras := range next.Eras {
		past := h.Eras[path]
		if past == nil {
			joined.Eras[path] = eras
			continue
		}
		last := past[len(past)-1]
		if e := last.followedBy(eras[0]); all || !slices.EqualFunc(e, last, samePart) {
			joined.Eras[path] = append(slices.Clip(past), e)
		}
	}
	return joined
}
