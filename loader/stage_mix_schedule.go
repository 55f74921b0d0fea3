package loader

import (
	"math"
	"slices"
	"sort"

	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A mixPlan is the part of a mix that does not depend on the type of its samples.
type mixPlan struct {
	path   string
	key    uint64
	eras   []era
	length int64 // if it is indexed
}

func (m *mixPlan) latest() era { return m.eras[len(m.eras)-1] }

// drawsBefore returns how far the mix had come before an era.
func (m *mixPlan) drawsBefore(draws []iterstate.Draws, before int) (head iterstate.Draws) {
	for _, d := range draws {
		if d.Mix == m.path && d.Era < before && d.Era >= head.Era {
			head = d
		}
	}
	return head
}

// A phase is a stretch of a mix in which the weights stay the same.
type phase struct {
	// The phase begins at the position from. until is its planned end, or 0.
	from, until int64
	era         era
	slots       []int
	blend       stablehash.Blend
	before      []int64 // the count of each slot
}

// A mixSchedule says which part each position of a mix, or of one of its lanes, is drawn from.
// It caches the last block, so each goroutine needs its own copy.
type mixSchedule struct {
	phases []phase
	// current is the first phase of the latest era.
	current int
	lanes   int64
	// laneKey differs between lanes, and commonKey does not.
	laneKey, commonKey uint64

	phase *phase
	block int64
	turns []stablehash.Turn
}

// schedule returns the schedule of a lane in one epoch of the mix. first holds the counts at
// the epoch's start.
func (m *mixPlan) schedule(draws []iterstate.Draws, epoch int64, first []int64, sh share, laneKey uint64) mixSchedule {
	s := mixSchedule{lanes: int64(sh.count), laneKey: laneKey, commonKey: stablehash.Hash(m.key, sh.origin.salt, uint64(epoch))}
	for i, e := range m.eras {
		start := m.drawsBefore(draws, i)
		if start.Epoch > epoch {
			break
		}
		if start.Epoch < epoch || start.Parts == nil {
			start = iterstate.Draws{Parts: first}
		}
		s.phases = slices.DeleteFunc(s.phases, func(p phase) bool { return p.from >= start.Count })
		s.current = len(s.phases)
		s.addEra(e, start.Count, start.Parts)
	}
	return s
}

func (s *mixSchedule) addEra(e era, from int64, counts []int64) {
	changes := e.changes()
	for i, position := range changes {
		p := phase{from: from, era: e, before: make([]int64, len(e))}
		if i+1 < len(changes) {
			p.until = (changes[i+1]-1)/s.lanes + 1
			if p.until <= from {
				continue
			}
		}
		copy(p.before, counts)
		p.slots, p.blend, _ = e.blendAt(position)
		s.phases = append(s.phases, p)
		if p.until > 0 {
			from, counts = p.until, s.countsIn(&p, p.until)
		}
	}
}

func (s *mixSchedule) phaseAt(position int64) *phase {
	return &s.phases[sort.Search(len(s.phases), func(i int) bool { return s.phases[i].from > position })-1]
}

// keyOf returns the key that orders a block. Usually it is the lane's key, or all lanes would
// draw the same part at once. In a block where a part's epoch or the phase ends, it is the
// common key, so that no lane reaches that end before the others.
func (s *mixSchedule) keyOf(p *phase, block int64) uint64 {
	key := s.laneKey
	if s.lanes > 1 && s.holdsAnEnd(p, block) {
		key = s.commonKey
	}
	if p.from > 0 {
		key = stablehash.Hash(key, uint64(p.from))
	}
	return key
}

func (s *mixSchedule) holdsAnEnd(p *phase, block int64) bool {
	first, last := p.blend.Counts(block), p.blend.Counts(block+1)
	for i, slot := range p.slots {
		epochAt := func(count int64) int64 { return (p.before[slot] + count) * s.lanes / p.era[slot].Period }
		if p.era[slot].Period > 0 && epochAt(first[i]) != epochAt(last[i]) {
			return true
		}
	}
	return p.until > 0 && block == (p.until-p.from)/stablehash.BlockSize
}

// at returns the slot that a position is drawn from, and the index of the sample in that part.
func (s *mixSchedule) at(position int64) (p *phase, slot int, index int64) {
	p = s.phaseAt(position)
	if block := (position - p.from) / stablehash.BlockSize; p != s.phase || block != s.block {
		s.phase, s.block, s.turns = p, block, p.blend.Block(s.keyOf(p, block), block)
	}
	turn := s.turns[(position-p.from)%stablehash.BlockSize]
	slot = p.slots[turn.Source]
	return p, slot, p.before[slot] + turn.Index
}

// countsAt returns how many samples each slot has given before a position.
func (s *mixSchedule) countsAt(position int64) []int64 {
	counts := make([]int64, len(s.phases[len(s.phases)-1].before))
	copy(counts, s.countsIn(s.phaseAt(position), position))
	return counts
}

func (s *mixSchedule) countsIn(p *phase, position int64) []int64 {
	block, within := (position-p.from)/stablehash.BlockSize, (position-p.from)%stablehash.BlockSize
	counts := slices.Clone(p.before)
	for i, n := range p.blend.Counts(block) {
		counts[p.slots[i]] += n
	}
	for _, turn := range p.blend.Block(s.keyOf(p, block), block)[:within] {
		counts[p.slots[turn.Source]]++
	}
	return counts
}

// length returns the first position of an indexed mix whose part has run out.
func (s *mixSchedule) length(lengthOf func(slot int) int64) int64 {
	for i := s.current; i < len(s.phases); i++ {
		p, end := &s.phases[i], int64(math.MaxInt64)
		for i, slot := range p.slots {
			if n := lengthOf(slot); n != unbounded {
				if at, ok := p.blend.Position(s.keyOf(p, 0), stablehash.Turn{Source: i, Index: max(n-p.before[slot], 0)}); ok && at < math.MaxInt64-p.from {
					end = min(end, p.from+at)
				}
			}
		}
		if end < p.until || p.until == 0 && end < math.MaxInt64 {
			return end
		}
	}
	return unbounded
}
