package loader

import (
	"math"
	"slices"
	"sort"

	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A mix's place is one count for each part. Weights decide only which part is drawn next, so
// a schedule, a change at a resume, a new part and a weight of zero are all the same thing:
// a new phase, which begins with the counts that the last one ended with.
//
// An era is the parts and schedules of one program. The state keeps all that a mix has had,
// and where each ended, since a buffer after the mix may have to be filled again with draws
// that an earlier program made.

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
	// until is where it was planned to end, or 0.
	from, until int64
	era         era
	slots       []int
	blend       stablehash.Blend
	before      []int64 // the count of each slot
}

// A mixSchedule says which part each position of a mix, or of one of its lanes, is drawn from. It
// remembers the last block, so a copy is for one goroutine.
type mixSchedule struct {
	phases []phase
	// current is the first phase of the latest era.
	current int
	lanes   int64
	// own is the key of the lane, and common that of all.
	own, common uint64

	phase *phase
	block int64
	turns []stablehash.Turn
}

// mixSchedule returns that of a lane in an epoch of the mix. first holds the counts at its start.
func (m *mixPlan) schedule(draws []iterstate.Draws, epoch int64, first []int64, sh share, own uint64) mixSchedule {
	c := mixSchedule{lanes: int64(sh.count), own: own, common: stablehash.Hash(m.key, sh.origin.salt, uint64(epoch))}
	for i, e := range m.eras {
		start := m.drawsBefore(draws, i)
		if start.Epoch > epoch {
			break
		}
		if start.Epoch < epoch || start.Parts == nil {
			start = iterstate.Draws{Parts: first}
		}
		c.phases = slices.DeleteFunc(c.phases, func(p phase) bool { return p.from >= start.Count })
		c.current = len(c.phases)
		c.addEra(e, start.Count, start.Parts)
	}
	return c
}

func (c *mixSchedule) addEra(e era, from int64, counts []int64) {
	changes := e.changes()
	for i, position := range changes {
		p := phase{from: from, era: e, before: make([]int64, len(e))}
		if i+1 < len(changes) {
			if p.until = (changes[i+1]-1)/c.lanes + 1; p.until <= from {
				continue
			}
		}
		copy(p.before, counts)
		p.slots, p.blend, _ = e.blendAt(position)
		if c.phases = append(c.phases, p); p.until > 0 {
			from, counts = p.until, c.countsIn(&p, p.until)
		}
	}
}

func (c *mixSchedule) phaseAt(position int64) *phase {
	return &c.phases[sort.Search(len(c.phases), func(i int) bool { return c.phases[i].from > position })-1]
}

// keyOf returns the key that orders a block. Each lane has its own, or all would draw the same
// part at once. But where an epoch of a part or the phase ends they do just that, so that
// no lane gets there before the others.
func (c *mixSchedule) keyOf(p *phase, block int64) uint64 {
	key := c.own
	if c.lanes > 1 && c.holdsAnEnd(p, block) {
		key = c.common
	}
	if p.from > 0 {
		key = stablehash.Hash(key, uint64(p.from))
	}
	return key
}

func (c *mixSchedule) holdsAnEnd(p *phase, block int64) bool {
	first, last := p.blend.Counts(block), p.blend.Counts(block+1)
	for i, slot := range p.slots {
		epochAt := func(count int64) int64 { return (p.before[slot] + count) * c.lanes / p.era[slot].Period }
		if p.era[slot].Period > 0 && epochAt(first[i]) != epochAt(last[i]) {
			return true
		}
	}
	return p.until > 0 && block == (p.until-p.from)/stablehash.BlockSize
}

// at returns the part that a position is drawn from, and which of its samples that is.
func (c *mixSchedule) at(position int64) (p *phase, slot int, index int64) {
	p = c.phaseAt(position)
	if block := (position - p.from) / stablehash.BlockSize; p != c.phase || block != c.block {
		c.phase, c.block, c.turns = p, block, p.blend.Block(c.keyOf(p, block), block)
	}
	turn := c.turns[(position-p.from)%stablehash.BlockSize]
	slot = p.slots[turn.Source]
	return p, slot, p.before[slot] + turn.Index
}

// countsAt returns how many samples each slot has given before a position.
func (c *mixSchedule) countsAt(position int64) []int64 {
	counts := make([]int64, len(c.phases[len(c.phases)-1].before))
	copy(counts, c.countsIn(c.phaseAt(position), position))
	return counts
}

func (c *mixSchedule) countsIn(p *phase, position int64) []int64 {
	block, within := (position-p.from)/stablehash.BlockSize, (position-p.from)%stablehash.BlockSize
	counts := slices.Clone(p.before)
	for i, n := range p.blend.Counts(block) {
		counts[p.slots[i]] += n
	}
	for _, turn := range p.blend.Block(c.keyOf(p, block), block)[:within] {
		counts[p.slots[turn.Source]]++
	}
	return counts
}

// length returns the first position of an indexed mix whose part has run out.
func (c *mixSchedule) length(lengthOf func(slot int) int64) int64 {
	for i := c.current; i < len(c.phases); i++ {
		p, end := &c.phases[i], int64(math.MaxInt64)
		for i, slot := range p.slots {
			if n := lengthOf(slot); n != unbounded {
				if at, ok := p.blend.Position(c.keyOf(p, 0), stablehash.Turn{Source: i, Index: max(n-p.before[slot], 0)}); ok && at < math.MaxInt64-p.from {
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
