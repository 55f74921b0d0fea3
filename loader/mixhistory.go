package loader

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn/cairn/internal/keyed"
	"github.com/cairn/cairn/internal/pipeline"
	"github.com/cairn/cairn/iterstate"
)

// A mixHistory is what [iterstate.State.Mixes] holds, as JSON. A nil one is empty.
type mixHistory struct {
	// Shape is that of the whole pipeline, with its seed.
	Shape uint64           `json:"shape"`
	Eras  map[string][]era `json:"eras"` // by the mixes' paths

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

// firstHistory returns that of a pipeline which has never changed.
func firstHistory(r recipe, seed uint64) *mixHistory {
	if len(r.mixes) == 0 {
		return nil
	}
	h := &mixHistory{Shape: keyed.Hash(r.shape, seed), Eras: make(map[string][]era)}
	for _, m := range r.mixes {
		h.Eras[m.path] = m.eras
	}
	return h
}

// format1History works out that of an indexed state which has only a fingerprint.
func format1History(s iterstate.State) *mixHistory {
	seed, names, weights, ok := pipeline.OutermostMix(s.Pipeline)
	if !ok || s.LaneCount > 0 {
		return nil
	}
	e := make(era, len(names))
	for i, name := range names {
		e[i] = eraPart{Name: name, Weights: []Reweight{{0, weights[i]}}}
	}
	m := &mixPlan{key: keyed.Hash(mixTag, seed), eras: []era{e}}
	c := m.course(nil, 0, nil, share{count: 1}, m.key)
	return &mixHistory{Eras: map[string][]era{"": m.eras}, draws: []iterstate.Draws{{Count: s.Position, Parts: c.countsAt(s.Position)}}}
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

// epochOf returns the epoch that some repeated mixes are in, and where that began.
func (h *mixHistory) epochOf(mixes []*mixPlan) (epoch, start int64) {
	for _, m := range mixes {
		if h == nil {
			break
		}
		if d := m.head(h.draws, len(m.eras)); d.Epoch > epoch {
			epoch, start = d.Epoch, d.Start
		}
	}
	return epoch, start
}

// followedBy returns the history with a new era for each mix of next that has changed, or for all.
func (h *mixHistory) followedBy(next *mixHistory, all bool) *mixHistory {
	joined := &mixHistory{Shape: next.Shape, Eras: maps.Clone(h.Eras)}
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

func samePart(a, b eraPart) bool { return a.id() == b.id() && slices.Equal(a.Weights, b.Weights) }

// followedBy returns the parts of next in the slots that they have.
func (e era) followedBy(next era) era {
	e = slices.Clone(e)
	for slot := range e {
		e[slot].Weights = nil
	}
	for _, p := range next {
		if slot := e.slotOf(p.Name); slot < 0 {
			e = append(e, p)
		} else {
			p.Seam = e[slot].Seam
			e[slot] = p
		}
	}
	return e
}

var errPartsLosePlace = errors.New("the parts of a mix cannot go on where they were, since the stages around it have changed too: " +
	"change the mix alone, or take the data from its start")

// turnMixes returns the state from which each part of a changed mix goes on where it was. It
// reports false if the state and the loader have no mix in common. refill is set if the lanes'
// buffers would not fill as they did.
func (l *Loader[D]) turnMixes(s iterstate.State, refill bool) (_ iterstate.State, ok bool, err error) {
	past, err := historyOf(s)
	if past == nil && s.Rules == 0 {
		past = format1History(s)
	}
	now := l.describe(setting{lanes: s.LaneCount > 0})
	if err != nil || !slices.ContainsFunc(now.mixes, func(m *mixPlan) bool { return past.of(m.path) != nil }) {
		return s, false, err
	}
	next := past.followedBy(firstHistory(now, l.opts.Seed), s.LaneCount == 0)
	s.Rules, s.Pipeline, s.Draws = l.start.Rules, l.start.Pipeline, past.draws
	switch fresh := refill || next.Shape != past.Shape || s.LaneCount == 0; {
	case !now.has(streamed):
		s.Mixes = next.String()
		return s, true, l.checkDraws(s)
	case fresh && now.has(sequenced), s.LaneCount > 1 && now.has(oneLane), s.LaneCount == 0 && now.has(rankLanes):
		return s, true, errPartsLosePlace
	case s.LaneCount == 0:
		s = intoLanes(s, next, l.start.LaneCount)
	case fresh:
		s.Lanes = slices.Clone(s.Lanes)
		for i := range s.Lanes {
			s.Lanes[i].State = nil
		}
	}
	s.Mixes = next.String()
	return s, true, nil
}

// checkDraws makes sure that the position of an indexed state still leads to where its mixes were.
func (l *Loader[D]) checkDraws(s iterstate.State) error {
	r, _, err := l.plan(s)
	if err != nil {
		return err
	}
	now := r.tally(s.Position).draws
	for _, m := range r.mixes {
		was, is := m.head(s.Draws, len(m.eras)), m.head(now, len(m.eras))
		if was.Parts != nil && (was.Count != is.Count || was.Epoch != is.Epoch) && was.Count != m.length {
			return errPartsLosePlace
		}
	}
	return nil
}

// intoLanes shares out the draws of an indexed state among lanes, and notes the seams in h.
func intoLanes(s iterstate.State, h *mixHistory, lanes int) iterstate.State {
	for i := range lanes {
		sh := share{index: i, count: lanes}
		lane := iterstate.Lane{Index: i, Samples: sh.quota(s.Position), Draws: (&drawLog{s.Draws}).snapshot()}
		for k := range lane.Draws {
			d := &lane.Draws[k]
			d.Count = sh.quota(d.Count)
			for slot, count := range d.Parts {
				d.Parts[slot] = sh.quota(count)
			}
		}
		s.Lanes = append(s.Lanes, lane)
	}
	for path, eras := range h.Eras {
		m := mixPlan{path: path, eras: eras}
		for slot, count := range m.head(s.Draws, len(eras)).Parts {
			m.latest()[slot].Seam = count
		}
	}
	s.LaneCount, s.Draws = lanes, nil
	return s
}
