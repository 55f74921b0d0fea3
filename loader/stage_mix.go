package loader

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A Part is an input of a [Mix].
type Part[T any] struct {
	// Name shows in [Batch.Sources]. It must be unique, and hold no slash. When a mix
	// changes, a part with the same name goes on where it was.
	Name string
	// Weight is the part's share, relative to the others. It may be zero.
	Weight float64
	Source Source[T]
	// Schedule lists later weights, in the order in which they take effect.
	Schedule []Reweight
}

// A Reweight gives a part another weight, once the mix has given At samples on all ranks
// together. In [MixTokens], At counts tokens.
type Reweight struct {
	At     int64
	Weight float64
}

// Mix returns the samples of the parts in proportion to their weights, each part
// in its own order. Every 120 positions hold the exact shares, to the nearest
// sample, in an order that seed selects.
//
// The mix ends at the first position whose part has run out, so its proportions
// never drift. Repeat a part to have it wrap around instead. A part that has weight but
// no sample at all is an error. In a stream, all this holds within each lane.
//
// After [Loader.Accept], weights may differ and parts may come and go.
func Mix[T any](seed uint64, parts ...Part[T]) Source[T] {
	parts = slices.Clone(parts)
	return Source[T]{func(set setting) node[T] { return mix(set, seed, parts, nil) }}
}

// MixTokens is [Mix] for documents that go to [Pack]: the weights are shares of the
// tokens, however long each part's documents are. It is a stream, in which each lane takes
// its next document from the part that is furthest behind.
func MixTokens[E any](parts ...Part[[]E]) Source[[]E] {
	parts = slices.Clone(parts)
	return Source[[]E]{func(set setting) node[[]E] {
		return mix(inLanes(set), 0, parts, func(document []E) int { return len(document) })
	}}
}

type mixer[T any] struct {
	*mixPlan
	// inputs has a node for each slot. It is zero for a part that has left the mix.
	inputs []node[T]
	// tokens is nil unless the shares are of tokens.
	tokens func(T) int
	// tracked is set if the parts can keep their places through a change.
	tracked bool
}

func mix[T any](set setting, seed uint64, parts []Part[T], tokens func(T) int) node[T] {
	sources := make([]Source[T], len(parts))
	for i, p := range parts {
		sources[i] = p.Source
	}
	inputs, indexed := inputsOf(set, sources, func(i int, src Source[T], set setting) node[T] { return src.node(set.within(parts[i].Name)) })
	indexed = indexed && !set.lanes && tokens == nil
	wanted, err := eraOf(parts, inputs, set.format1)
	if err != nil {
		return invalid[T](err)
	}
	m := &mixer[T]{
		mixPlan: &mixPlan{path: set.path, key: stablehash.Hash(mixTag, seed), eras: []era{wanted}},
		tokens:  tokens, tracked: !set.reordered && (indexed || !set.format1),
	}
	if past := set.past.of(set.path); m.tracked && past != nil {
		m.eras = past
	}
	m.inputs = make([]node[T], len(m.latest()))
	for i, p := range parts {
		slot := m.latest().slotOf(p.Name)
		if slot < 0 {
			return invalid[T](fmt.Errorf("the state does not know the part %q of a mix", p.Name))
		}
		m.inputs[slot] = inputs[i]
	}

	r := m.spec(seed, wanted, inputs, indexed || set.format1)
	if indexed {
		return m.index(r, set)
	}
	for _, p := range wanted {
		if _, again := set.taken[p.id()]; again {
			r.firstBatchErr = fmt.Errorf("the part %q would begin again in the second mix of a Concat: give one Mix a Part.Schedule", p.Name)
		}
	}
	return node[T]{spec: r, open: m.open}
}

// eraOf checks the parts, and describes them.
func eraOf[T any](parts []Part[T], inputs []node[T], format1 bool) (e era, _ error) {
	if len(parts) == 0 {
		return nil, errors.New("there are no parts to mix")
	}
	for i, p := range parts {
		if p.Name == "" || e.slotOf(p.Name) >= 0 || strings.Contains(p.Name, "/") {
			return nil, fmt.Errorf("%q cannot name a part of a mix: it is empty, is taken, or holds a slash", p.Name)
		}
		own := eraPart{Name: p.Name, Shape: inputs[i].shape, Period: inputs[i].epochSize(), Weights: append([]Reweight{{0, p.Weight}}, p.Schedule...)}
		own.identified = len(inputs[i].mixes) == 0 && inputs[i].pipeline.IsIdentified()
		if inputs[i].has(named) {
			own.Period = 1 // An epoch of one of its own parts may end anywhere.
		}
		if err := cmp.Or(
			inputs[i].err, checkWeights(own.Weights),
			require(inputs[i].length != 0 || !own.isDrawn() || format1, "%w", errEmptyPart),
		); err != nil {
			return nil, fmt.Errorf("part %q: %w", p.Name, err)
		}
		e = append(e, own)
	}
	for _, at := range e.changes() {
		if _, _, err := e.blendAt(at); err != nil {
			return nil, err
		}
	}
	return e, nil
}

var errEmptyPart = errors.New("it gives no sample: leave it out of the mix, or give it a weight of 0")

func checkWeights(weights []Reweight) error {
	for i, w := range weights {
		if !(w.Weight >= 0) || math.IsInf(w.Weight, 0) {
			return fmt.Errorf("its weight is %v, but must be positive or zero", w.Weight)
		}
		if i > 0 && w.At <= weights[i-1].At {
			return fmt.Errorf("its Schedule has %d after %d, but must rise", w.At, weights[i-1].At)
		}
	}
	return nil
}

// spec describes the mix as a stream. If keyedByParts is set, the parts' keys go into the keys
// of later stages. A stream of format 2 leaves them out, since its buffers must fill as before
// when a part has left.
func (m *mixer[T]) spec(seed uint64, wanted era, inputs []node[T], keyedByParts bool) spec {
	r := spec{length: unbounded, traits: named}
	for i, p := range wanted {
		r = r.withInput(p.Name, inputs[i].spec)
		if inputs[i].length != unbounded && p.isDrawn() {
			r.length = unknown
		}
	}
	if m.tokens != nil {
		r = r.needingValues()
	}
	line := &fingerprint.Mix{OfTokens: m.tokens != nil, Seed: seed, Parts: wanted.fingerprint()}
	r = r.then(line)
	if m.tracked {
		r.shape, r.mixes = xxh3.HashString(line.WithoutParts()), append(r.mixes, m.mixPlan)
	}
	if !keyedByParts {
		r.key = 0
	}
	return r.keyedBy(mixTag, seed)
}

func (m *mixer[T]) enter(r *ref, slot int) {
	if p := &m.latest()[slot]; p.Salt == noSalt {
		r.source = joinNames(r.source, p.Name)
	} else {
		r.enter(p.Name, xxh3.HashString(cmp.Or(p.Salt, p.Name)))
	}
}

// index returns the mix as an indexed source.
func (m *mixer[T]) index(r spec, set setting) node[T] {
	taken := make([]int64, len(m.inputs))
	for slot, p := range m.latest() {
		if len(m.inputs[slot].mixes) == 0 { // A nested mix looks up its own parts.
			taken[slot] = set.taken[p.id()]
		}
	}
	var draws []iterstate.Draws
	if m.tracked && set.past != nil {
		draws = set.past.draws
	}
	c := m.schedule(draws, set.epoch, taken, share{count: 1}, m.key)
	r.length = c.length(func(slot int) int64 { return m.inputs[slot].length })
	m.length = r.length
	r.countParts = func(n int64) (t partCounts) {
		counts := c.countsAt(n)
		for slot, p := range m.latest() {
			if p.Weights != nil {
				t.add(p.Name, m.inputs[slot].spec, counts[slot])
				t.parts[len(t.parts)-1].Samples -= taken[slot]
			}
		}
		if n == 0 {
			counts = nil
		}
		if m.tracked {
			t.draws = append(t.draws, iterstate.Draws{Mix: m.path, Era: len(m.eras) - 1, Count: n, Parts: counts})
		}
		return t
	}
	inputs := readers(m.inputs)
	return node[T]{spec: r, read: func(l *load, refs []ref, out []T) {
		c := c // for its cache
		readRouted(l, inputs, refs, out, func(r *ref) (slot int) {
			_, slot, r.index = c.at(r.index)
			m.enter(r, slot)
			return slot
		})
	}}
}

// A partID recognises the same part in two mixes of a Concat.
type partID struct {
	name  string
	shape uint64
}

// takenAfter returns before, plus what the source takes from the parts of any mix that it cuts
// short. For a stream the counts are zero, and only the keys matter.
func (s node[T]) takenAfter(before map[partID]int64) map[partID]int64 {
	taken := make(map[partID]int64)
	maps.Copy(taken, before)
	if s.length <= 0 {
		return taken
	}
	var draws []iterstate.Draws
	if s.indexed() && s.countParts != nil {
		draws = s.countParts(s.length).draws
	}
	for _, m := range s.mixes {
		d := m.drawsBefore(draws, len(m.eras))
		if s.indexed() && (d.Parts == nil || d.Count == m.length) {
			continue
		}
		for slot, p := range m.latest() {
			taken[p.id()] = countAt(d.Parts, slot)
		}
	}
	return taken
}

// countAt returns the count of a slot. counts has no element for a part that was added later.
func countAt(counts []int64, slot int) int64 {
	if slot < len(counts) {
		return counts[slot]
	}
	return 0
}
