package loader

import (
	"errors"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

var errPartsLosePlace = errors.New("the parts of a mix cannot go on where they were, since the stages around it have changed too: " +
	"change the mix alone, or take the data from its start")

// acceptMixChange returns the state from which each part of a changed mix goes on where it
// was. ok is false if there is no such part. reordered is set if a function of the pipeline
// now gives other samples, so that the lanes' buffers would not fill as they did.
func (l *Loader[D]) acceptMixChange(s iterstate.State, reordered bool) (_ iterstate.State, ok bool, err error) {
	past, err := historyOf(s)
	if err != nil {
		return s, false, err
	}
	now := l.specOf(setting{lanes: s.LaneCount > 0})
	old, current := l.pipelines(s)
	switch {
	case s.Rules == 0 && s.LaneCount > 0:
		return s, false, nil
	case past == nil && s.Rules == 0 && old.HasMix() && len(now.mixes) > 0:
		past = format1History(s, old)
		if past == nil {
			return s, true, errors.New("a checkpoint of format 1 does not say where the parts of this mix are: " +
				"go on with the old mix until it has saved, and change it then")
		}
	case past == nil:
		s, past = asPart(s, now, old, current)
	case len(now.mixes) == 0:
		if part, found := onlyPart(s, past, old, current); found && !now.has(streamed) {
			return l.startAt(s, joinSkips(nil, []iterstate.Range{{To: part}})), true, nil
		}
	}
	if !slices.ContainsFunc(now.mixes, func(m *mixPlan) bool { return past.of(m.path) != nil }) {
		if (past != nil || len(now.mixes) > 0) && fingerprint.ShareData(old, current) {
			return s, true, errors.New("data that was in use has moved into a mix or out of one, and cannot go on where it was: " +
				"keep it in a Mix, if need be of one part, or take the data from its start")
		}
		return s, false, nil
	}
	s, err = l.startEra(s, past, now, reordered)
	return s, true, err
}

// startEra returns the state with a new era for the mixes that have changed.
func (l *Loader[D]) startEra(s iterstate.State, past *mixHistory, now spec, reordered bool) (iterstate.State, error) {
	old := fingerprint.Parse(s.Pipeline)
	past.Retired = fingerprint.Retired(slices.Concat(old, past.retired()), fingerprint.Parse(l.start.Pipeline)).Lines()
	next := past.followedBy(firstHistory(now, l.opts.Seed), s.LaneCount == 0)
	s.Rules, s.Pipeline, s.Draws = l.start.Rules, l.start.Pipeline, past.draws
	// fresh is set if the state has no lanes whose saved states still fit.
	fresh := reordered || next.Shape != past.Shape || s.LaneCount == 0
	switch {
	case !now.has(streamed):
		s.Mixes = next.String()
		return s, l.checkDraws(s)
	case fresh && now.has(sequenced), s.LaneCount > 1 && now.has(oneLane), s.LaneCount == 0 && now.has(rankLanes):
		return s, errPartsLosePlace
	case s.LaneCount == 0:
		s = intoLanes(s, next, l.start.LaneCount)
	case fresh:
		s.Lanes = slices.Clone(s.Lanes)
		for i := range s.Lanes {
			s.Lanes[i].State = nil
		}
	}
	s.Mixes = next.String()
	return s, nil
}

// checkDraws makes sure that the position of an indexed state still leads to where its mixes were.
func (l *Loader[D]) checkDraws(s iterstate.State) error {
	r, _, err := l.plan(s)
	if err != nil {
		return err
	}
	now := r.countParts(s.Position).draws
	for _, m := range r.mixes {
		was, is := m.drawsBefore(s.Draws, len(m.eras)), m.drawsBefore(now, len(m.eras))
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
		for slot, count := range m.drawsBefore(s.Draws, len(eras)).Parts {
			m.latest()[slot].Seam = count
		}
	}
	s.LaneCount, s.Draws = lanes, nil
	return s
}

// format1History derives the history of an indexed state of format 1 from its fingerprint. It
// returns nil if the positions of the state are not those of one mix.
func format1History(s iterstate.State, old fingerprint.Pipeline) *mixHistory {
	mix := old.OutermostMix()
	if mix == nil || s.LaneCount > 0 {
		return nil
	}
	e := make(era, len(mix.Parts))
	for i, p := range mix.Parts {
		e[i] = eraPart{Name: p.Name, Weights: []Reweight{{0, p.Weight}}}
	}
	m := &mixPlan{key: stablehash.Hash(mixTag, mix.Seed), eras: []era{e}}
	c := m.schedule(nil, 0, nil, share{count: 1}, m.key)
	return &mixHistory{Eras: map[string][]era{"": m.eras}, draws: []iterstate.Draws{{Count: s.Position, Parts: c.countsAt(s.Position)}}}
}

// asPart returns a state and its history as if its whole source had always been a part of the
// mix that it is now in. The history is nil if the source is in no mix, or has other samples
// there.
func asPart(s iterstate.State, now spec, old, current fingerprint.Pipeline) (iterstate.State, *mixHistory) {
	if len(now.mixes) == 0 {
		return s, nil
	}
	outermost := now.mixes[len(now.mixes)-1]
	slot := slices.IndexFunc(outermost.latest(), func(p eraPart) bool { return old.IsPartOf(current, p.Name) })
	if outermost.path != "" || slot < 0 {
		return s, nil
	}
	part := outermost.latest()[slot]
	part.Weights, part.Salt = []Reweight{{0, 1}}, noSalt
	h := &mixHistory{Eras: map[string][]era{"": {{part}}}}
	s.Parts, s.Lanes = nil, slices.Clone(s.Lanes)
	if s.LaneCount == 0 {
		s.Parts = []iterstate.Part{{Source: part.Name, Samples: s.Position, Size: now.sizes[part.Name]}}
		h.draws = []iterstate.Draws{{Count: s.Position, Parts: []int64{s.Position}}}
	}
	for i := range s.Lanes {
		lane := &s.Lanes[i]
		lane.Draws = []iterstate.Draws{{Count: lane.Samples, Parts: []int64{lane.Samples}}}
		lane.Parts = []iterstate.Part{{Source: part.Name, Samples: lane.Samples, Epoch: lane.Epoch}}
	}
	return s, h
}

// onlyPart returns how many samples an indexed mix has taken from the part that is now the whole source.
func onlyPart(s iterstate.State, past *mixHistory, old, current fingerprint.Pipeline) (samples int64, found bool) {
	m := mixPlan{eras: past.of("")}
	if s.LaneCount > 0 || m.eras == nil {
		return 0, false
	}
	slot := slices.IndexFunc(m.latest(), func(p eraPart) bool { return current.IsPartOf(old, p.Name) })
	head := m.drawsBefore(s.Draws, len(m.eras))
	if slot < 0 || head.Epoch > 0 {
		return 0, false
	}
	return countAt(head.Parts, slot), true
}
