package loader

import (
	"slices"

	"github.com/cairn/cairn/iterstate"
)

// A partCounts says what the first samples of an indexed source take from its parts.
type partCounts struct {
	parts []iterstate.Part
	draws []iterstate.Draws
	// epoch is that of the next sample, if the source repeats its parts as a whole.
	epoch int64
}

// add takes in the first n samples of a named input.
func (t *partCounts) add(name string, input spec, n int64) {
	if input.countParts == nil {
		t.parts = append(t.parts, iterstate.Part{Source: name, Samples: n, Size: input.epochSize()})
		return
	}
	inner := input.countParts(n)
	for _, p := range inner.parts {
		p.Source = joinNames(name, p.Source)
		t.parts = append(t.parts, p)
	}
	t.draws = append(t.draws, inner.draws...)
}

// plus returns the tally with other counts added some number of times. It reuses its memory.
func (t partCounts) plus(parts []iterstate.Part, times int64) partCounts {
	for _, p := range parts {
		p.Samples *= times
		if i := indexOfPart(t.parts, p.Source); i >= 0 {
			t.parts[i].Samples += p.Samples
		} else {
			t.parts = append(t.parts, p)
		}
	}
	return t
}

func indexOfPart(parts []iterstate.Part, source string) int {
	return slices.IndexFunc(parts, func(p iterstate.Part) bool { return p.Source == source })
}

// A partCounter keeps the counts of an indexed source's states up to date.
type partCounter struct {
	countParts func(n int64) partCounts
	// offset is what the parts have given under earlier pipelines, beyond what this one would
	// have taken, and past holds the draws that it does not make.
	offset []iterstate.Part
	past   []iterstate.Draws
	// epoch is that of the next position.
	epoch int64
}

func newPartCounter(r spec, from iterstate.State) *partCounter {
	if r.countParts == nil {
		return nil
	}
	now := r.countParts(from.Position)
	k := &partCounter{countParts: r.countParts, epoch: now.epoch}
	if from.Parts != nil {
		k.offset = partCounts{parts: slices.Clone(from.Parts)}.plus(now.parts, -1).parts
	}
	k.past = slices.DeleteFunc(slices.Clone(from.Draws), func(old iterstate.Draws) bool {
		return slices.ContainsFunc(now.draws, func(d iterstate.Draws) bool { return d.Mix == old.Mix && d.Era == old.Era })
	})
	return k
}

func (k *partCounter) update(s *iterstate.State) {
	t := k.countParts(s.Position).plus(k.offset, 1)
	s.Parts, s.Draws, k.epoch = t.parts, slices.Concat(k.past, t.draws), t.epoch
}

// countSample adds a sample that leaves a lane to the counts of its parts.
func countSample(parts []iterstate.Part, sizes map[string]int64, m member) []iterstate.Part {
	i := indexOfPart(parts, m.Source)
	if i < 0 {
		i, parts = len(parts), append(parts, iterstate.Part{Source: m.Source, Size: sizes[m.Source]})
	}
	if parts[i].Epoch = m.epoch; !m.continued {
		parts[i].Samples++
	}
	return parts
}
