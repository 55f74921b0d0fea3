package loader

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
)

// An era is the parts and weights that a mix has between two accepted changes. It has a slot
// for each part that the mix has had so far, in the order in which they were added.
//
// A mix's place is one count for each slot. Weights decide only which part is drawn next. So a
// schedule, a change at a resume, a new part and a weight of zero are all the same thing: a
// new phase, which begins with the counts that the last phase ended with.
//
// A state keeps all the eras of a mix, and where each ended, since a buffer after the mix may
// have to be filled again with the draws of an earlier era.
type era []eraPart

// An eraPart is a part of a mix in one era. It is stored as JSON.
type eraPart struct {
	Name  string `json:"name"`
	Shape uint64 `json:"shape"`
	// Period is the number of samples in its epoch, or 0.
	Period int64 `json:"period,omitempty"`
	// The first of Weights is at position 0. Weights is nil if the part has left the mix.
	Weights []Reweight `json:"weights,omitempty"`
	// Seam is how many samples the part had given when the mix turned from indexed to a
	// stream.
	Seam int64 `json:"seam,omitempty"`
	// Salt is set for a renamed part. It is the first name, which still seeds the random
	// stages.
	Salt string `json:"salt,omitempty"`

	// identified is set if Shape covers the data's content, and so tells the part from any
	// other.
	identified bool
}

// noSalt is the Salt of a part that used to be the whole source.
const noSalt = "/"

func (p eraPart) id() partID { return partID{p.Name, p.Shape} }

func (p eraPart) isDrawn() bool {
	return slices.ContainsFunc(p.Weights, func(w Reweight) bool { return w.Weight > 0 })
}

func (p eraPart) weightAt(position int64) float64 {
	if i := sort.Search(len(p.Weights), func(i int) bool { return p.Weights[i].At > position }); i > 0 {
		return p.Weights[i-1].Weight
	}
	return 0
}

func (e era) slotOf(name string) int {
	return slices.IndexFunc(e, func(p eraPart) bool { return p.Name == name })
}

func (e era) names() (names []string) {
	for _, p := range e {
		names = append(names, p.Name)
	}
	return names
}

// changes returns the positions at which the era's phases begin.
func (e era) changes() (positions []int64) {
	for _, p := range e {
		for _, w := range p.Weights {
			positions = append(positions, w.At)
		}
	}
	slices.Sort(positions)
	return slices.Compact(positions)
}

// weightScale is the precision to which shares are kept.
const weightScale = 1e9

// blendAt returns the parts that have weight at a position, and their shares.
func (e era) blendAt(position int64) (slots []int, blend stablehash.Blend, _ error) {
	var total float64
	for slot, p := range e {
		if w := p.weightAt(position); w > 0 {
			slots, total = append(slots, slot), total+w
		}
	}
	for _, slot := range slots {
		weight := uint64(math.Round(e[slot].weightAt(position) / total * weightScale))
		if weight == 0 {
			return nil, nil, fmt.Errorf("part %q has less than a billionth of the weight", e[slot].Name)
		}
		blend = append(blend, weight)
	}
	return slots, blend, require(total > 0, "no part of a mix has any weight from position %d on", position)
}

// fingerprint gives shares rather than weights unless there is a schedule, so that
// scaling all weights changes nothing.
func (e era) fingerprint() fingerprint.Parts {
	slots, blend, _ := e.blendAt(0)
	scheduled := len(e.changes()) > 1
	parts := make(fingerprint.Parts, len(e))
	for slot, p := range e {
		part := fingerprint.Part{Name: p.Name, Weight: p.weightAt(0)}
		if i := slices.Index(slots, slot); i >= 0 && !scheduled {
			part.Weight = float64(blend[i]) / weightScale
		}
		for _, w := range p.Weights[1:] {
			part.Schedule = append(part.Schedule, fingerprint.Reweight(w))
		}
		parts[slot] = part
	}
	return parts
}

func samePart(a, b eraPart) bool { return a.id() == b.id() && slices.Equal(a.Weights, b.Weights) }

// followedBy returns next with each part in the slot that it has in e. A part that was only
// renamed keeps its slot too.
func (e era) followedBy(next era) era {
	e = slices.Clone(e)
	for slot := range e {
		e[slot].Weights = nil
	}
	for _, p := range next {
		slot := e.slotOf(p.Name)
		if slot < 0 && p.identified {
			slot = slices.IndexFunc(e, func(old eraPart) bool { return old.Shape == p.Shape && next.slotOf(old.Name) < 0 })
		}
		if slot < 0 {
			e = append(e, p)
			continue
		}
		p.Seam, p.Salt = e[slot].Seam, e[slot].Salt
		if p.Name != e[slot].Name {
			p.Salt = cmp.Or(p.Salt, e[slot].Name)
		}
		e[slot] = p
	}
	return e
}
