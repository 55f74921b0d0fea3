package loader

import (
	"slices"

	"github.com/cairn/cairn/iterstate"
)

// partCounts says what the first samples of an indexed source take from its parts.
type partCounts struct {
	parts []iterstate.Part
	draws []iterstate.Draws
	// epoch is the epoch of the next sample, if the source repeats its parts as a whole.
	epoch int64
}

// add takes in the first n samples of a named input.
func (c *partCounts) add(name string, input spec, n int64) {
	if input.countParts == nil {
		c.parts = append(c.parts, iterstate.Part{Source: name, Samples: n, Size: input.epochSize()})
		return
	}
	inner := input.countParts(n)
	for _, p := range inner.parts {
		p.Source = joinNames(name, p.Source)
		c.parts = append(c.parts, p)
	}
	c.draws = append(c.draws, inner.draws...)
}

// plus returns the counts with other counts added some number of times. It reuses t's memory.
func (c partCounts) plus(parts []iterstate.Part, times int64) partCounts {
	for _, p := range parts {
		p.Samples *= times
		if i := indexOfPart(c.parts, p.Source); i >= 0 {
			c.parts[i].Samples += p.Samples
		} else {
			c.parts = append(c.parts, p)
		}
	}
	return c
}

func indexOfPart(parts []iterstate.Part, source string) int {
	return slices.IndexFunc(parts, func(p iterstate.Part) bool { return p.Source == source })
}

// A partCounter keeps the counts of an indexed source's states up to date.
type partCounter struct {
	countParts func(n int64) partCounts
	// offset is what the parts have given under earlier pipelines, minus what this pipeline
	// would have taken so far.
	offset []iterstate.Part
	// past holds the draws of earlier pipelines.
	past []iterstate.Draws
	// epoch is the epoch of the next position.
	epoch int64
}

func newPartCounter(r spec, from iterstate.State) *partCounter {
	if r.countParts == nil {
		return nil
	}
	now := r.countParts(from.Position)
	c := &partCounter{countParts: r.countParts, epoch: now.epoch}
	if from.Parts != nil {
		c.offset = partCounts{parts: slices.Clone(from.Parts)}.plus(now.parts, -1).parts
	}
	c.past = slices.DeleteFunc(slices.Clone(from.Draws), func(old iterstate.Draws) bool {
		return slices.ContainsFunc(now.draws, func(d iterstate.Draws) bool { return d.Mix == old.Mix && d.Era == old.Era })
	})
	return c
}

func (c *partCounter) update(s *iterstate.State) {
	now := c.countParts(s.Position).plus(c.offset, 1)
	s.Parts, s.Draws, c.epoch = now.parts, slices.Concat(c.past, now.draws), now.epoch
}

// countSample adds a sample that leaves a lane to the counts of its parts.
func countSample(parts []iterstate.Part, sizes map[string]int64, m member) []iterstate.Part {
	i := indexOfPart(parts, m.Source)
	if i < 0 {
		i, parts = len(parts), append(parts, iterstate.Part{Source: m.Source, Size: sizes[m.Source]})
	}
	parts[i].Epoch = m.epoch
	if !m.continued {
		parts[i].Samples++
	}
	return parts
}
