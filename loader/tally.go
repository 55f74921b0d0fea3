package loader

import (
	"slices"

	"github.com/cairn/cairn/iterstate"
)

// A tally says what the first samples of an indexed source take from its parts.
type tally struct {
	parts []iterstate.Part
	draws []iterstate.Draws
	// epoch is that of the next sample, if the source repeats its parts as a whole.
	epoch int64
}

// add takes in the first n samples of a named input.
func (t *tally) add(name string, input recipe, n int64) {
	if input.tally == nil {
		t.parts = append(t.parts, iterstate.Part{Source: name, Samples: n, Size: input.epochSize()})
		return
	}
	inner := input.tally(n)
	for _, p := range inner.parts {
		p.Source = joinNames(name, p.Source)
		t.parts = append(t.parts, p)
	}
	t.draws = append(t.draws, inner.draws...)
}

// plus returns the tally with other counts added some number of times. It reuses its memory.
func (t tally) plus(parts []iterstate.Part, times int64) tally {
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

// A bookkeeper keeps the counts of an indexed source's states up to date.
type bookkeeper struct {
	tally func(n int64) tally
	// offset is what the parts have given under earlier pipelines, beyond what this one would
	// have taken, and past holds the draws that it does not make.
	offset []iterstate.Part
	past   []iterstate.Draws
	// epoch is that of the next position.
	epoch int64
}

func newBookkeeper(r recipe, from iterstate.State) *bookkeeper {
	if r.tally == nil {
		return nil
	}
	now := r.tally(from.Position)
	k := &bookkeeper{tally: r.tally, epoch: now.epoch}
	if from.Parts != nil {
		k.offset = tally{parts: slices.Clone(from.Parts)}.plus(now.parts, -1).parts
	}
	k.past = slices.DeleteFunc(slices.Clone(from.Draws), func(old iterstate.Draws) bool {
		return slices.ContainsFunc(now.draws, func(d iterstate.Draws) bool { return d.Mix == old.Mix && d.Era == old.Era })
	})
	return k
}

func (k *bookkeeper) update(s *iterstate.State) {
	t := k.tally(s.Position).plus(k.offset, 1)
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
