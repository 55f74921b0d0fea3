package loader

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/iterstate"
)

type mixLane[T any] struct {
	*mixer[T]
	mixState
	share share
	order mixSchedule
	lanes []lane[T] // by slot; nil for a part that has left the mix
}

func (m *mixer[T]) open(sh share, saved []byte) lane[T] {
	var draws []iterstate.Draws
	if m.tracked {
		draws = sh.draws.all
	}
	l := &mixLane[T]{
		mixer:    m,
		mixState: newMixState(len(m.inputs)),
		share:    sh,
		order:    m.schedule(draws, sh.origin.epoch, nil, sh, sh.key(m.key)),
		lanes:    make([]lane[T], len(m.inputs)),
	}
	if sh.format1 {
		l.order.commonKey = l.order.laneKey
	}
	if sh.fresh {
		before := m.drawsBefore(draws, len(m.eras))
		l.position = before.Count
		copy(l.counts, before.Parts)
	} else {
		l.read(wire.NewReader(saved), sh.format1)
	}
	for slot, part := range m.latest() {
		if part.Weights != nil {
			l.openPart(slot)
		}
	}
	return l
}

// openPart opens the lane of a part. If the part has changed, its saved state means nothing,
// so it starts again, and draw passes over the samples that it has given. A part with
// mixes of its own need not do that, since they go on from their draws.
func (l *mixLane[T]) openPart(slot int) {
	input, p, sh := l.inputs[slot], &l.parts[slot], l.shareOf(slot)
	changed := p.shape != input.shape && !sh.format1
	if changed {
		p.state, p.shape, p.given = nil, input.shape, 0
	}
	sh.fresh = changed && l.counts[slot] > 0 && len(input.mixes) > 0 && !input.has(sequenced)
	if sh.fresh {
		p.given = l.counts[slot]
	}
	l.lanes[slot], p.moved = input.lane(sh, p.state), true
}

func (l *mixLane[T]) shareOf(slot int) share {
	sh := l.share.scattered()
	sh.seam = l.latest()[slot].Seam
	l.enter(&sh.origin, slot)
	return sh
}

func (l *mixLane[T]) next(ctx context.Context) (it item[T], err error) {
	ph, slot := l.choose()
	if l.lanes[slot] == nil || l.parts[slot].shape != ph.era[slot].Shape && !l.share.format1 {
		it.ref, it.bad = l.shareOf(slot).origin, errWithdrawn
	} else if it, err = l.draw(ctx, slot); err != nil {
		return it, l.partError(ctx, slot, err)
	}
	size := int64(1)
	switch {
	case it.bad == errWithdrawn && (l.share.replay == replayAny || l.tokens != nil && l.share.replay == replayMany):
		return it, fmt.Errorf("the part %q has changed or left its mix, but a later stage still holds samples of it: "+
			"go back to it with a weight of 0 until a checkpoint is past those", it.source)
	case it.bad == errWithdrawn && l.tokens != nil:
		size = max(l.drawsBefore(l.share.draws.all, len(l.eras)).Count-l.position, 1) // The document was the last one drawn in its era.
	case l.tokens != nil:
		if err := it.force(ctx); err != nil {
			return it, err
		}
		size = int64(max(l.tokens(it.value), 1))
	}
	l.position += size
	l.counts[slot]++
	l.parts[slot].tokens += size
	if l.tracked {
		l.share.draws.note(iterstate.Draws{Mix: l.path, Era: len(l.eras) - 1, Epoch: l.share.origin.epoch, Count: l.position, Parts: l.counts})
	}
	return it, nil
}

// choose returns the part that is drawn next.
func (l *mixLane[T]) choose() (ph *phase, slot int) {
	if l.tokens == nil {
		ph, slot, _ = l.order.at(l.position)
		return ph, slot
	}
	ph = l.order.phaseAt(l.position)
	var total int64
	for i := range l.parts {
		if ph.from != l.phaseFrom {
			l.parts[i].tokens = 0
		}
		total += l.parts[i].tokens
	}
	l.phaseFrom = ph.from
	var most float64
	for i, candidate := range ph.slots {
		// The conversion forbids a fused multiply-add, so all machines get the same bits.
		deficit := float64(float64(total+1)*(float64(ph.blend[i])/weightScale)) - float64(l.parts[candidate].tokens)
		if i == 0 || deficit > most {
			slot, most = candidate, deficit
		}
	}
	return ph, slot
}

func (l *mixLane[T]) draw(ctx context.Context, slot int) (it item[T], err error) {
	p := &l.parts[slot]
	p.moved = true
	if err := discard(ctx, l.lanes[slot], l.counts[slot]-p.given); err != nil {
		return it, err
	}
	p.given = l.counts[slot]
	it, err = l.lanes[slot].next(ctx)
	if err == nil {
		p.given++
	}
	return it, err
}

// partError names the part that has failed. It also tells a part that has run out from a part
// that has no samples at all.
func (l *mixLane[T]) partError(ctx context.Context, slot int, err error) error {
	if errors.Is(err, errEnd) && l.counts[slot] == 0 && !l.share.format1 {
		err = l.probe(ctx, slot)
	}
	if _, named := errors.AsType[*SampleError](err); named || errors.Is(err, errEnd) {
		return err
	}
	return fmt.Errorf("part %q: %w", l.latest()[slot].Name, err)
}

// probe looks through all shares of a part that has no sample for this lane. It returns
// errEmptyPart if no share has a sample, and otherwise errEnd.
func (l *mixLane[T]) probe(ctx context.Context, slot int) error {
	input, sh := l.inputs[slot], l.shareOf(slot)
	if input.length > 0 || input.has(rankLanes) {
		return errEnd
	}
	sh.index, sh.count, sh.fresh, sh.replay, sh.draws = 0, 1, false, noReplay, new(drawLog)
	all := input.lane(sh, nil)
	_, err := all.next(ctx)
	switch closeErr := all.close(); {
	case errors.Is(err, errEnd):
		return errEmptyPart
	case err != nil || closeErr != nil:
		return errors.Join(err, closeErr)
	}
	return errEnd
}

func (l *mixLane[T]) close() (err error) {
	for _, part := range l.lanes {
		if part != nil {
			err = errors.Join(err, part.close())
		}
	}
	return err
}

// A mixState is the place of a mix in one lane.
type mixState struct {
	// position counts the samples or tokens drawn, and counts the samples of each slot.
	position int64
	counts   []int64
	parts    []partState
	// phaseFrom is the start of the phase in which the parts' tokens were counted.
	phaseFrom int64
}

type partState struct {
	// state is the saved state of the part's lane. It is out of date if moved is set.
	state []byte
	moved bool
	// shape is the shape of the part that state belongs to.
	shape uint64
	// given counts the samples that the part's lane has passed, and tokens the
	// tokens that it has given in this phase.
	given, tokens int64
}

func newMixState(slots int) mixState {
	return mixState{counts: make([]int64, slots), parts: make([]partState, slots)}
}

func (l *mixLane[T]) save(b []byte) (_ []byte, err error) {
	b = wire.AppendInt(b, l.position)
	if !l.share.format1 {
		b = wire.AppendInt(wire.AppendInt(b, l.phaseFrom), len(l.parts))
	}
	for slot := range l.parts {
		p := &l.parts[slot]
		if p.moved {
			if p.state, err = l.lanes[slot].save(nil); err != nil {
				return nil, err
			}
			p.moved = false
		}
		if !l.share.format1 {
			b = wire.AppendInt(wire.AppendInt(b, l.counts[slot]), p.given)
			b = wire.AppendWord(wire.AppendInt(b, p.tokens), p.shape)
		}
		b = wire.AppendBytes(b, p.state)
	}
	return b, nil
}

func (s *mixState) read(r *wire.Reader, format1 bool) {
	s.position = r.Int()
	if format1 {
		for slot := range s.parts {
			s.parts[slot].state = r.Bytes()
		}
		return
	}
	s.phaseFrom = r.Int()
	for slot := range min(r.Count(), len(s.parts)) {
		p := &s.parts[slot]
		s.counts[slot], p.given, p.tokens, p.shape, p.state = r.Int(), r.Int(), r.Int(), r.Word(), r.Bytes()
	}
}

func (e *explainer) mix(s *storedStage, r *wire.Reader, ofTokens bool) {
	slots := s.names
	if eras := s.past.of(s.path); len(eras) > 0 && !s.format1 {
		slots = eras[len(eras)-1].names()
	}
	state := newMixState(len(slots))
	state.read(r, s.format1)
	for slot, name := range slots {
		if i := slices.Index(s.names, name); i >= 0 {
			e.stage(s.inputs[i], state.parts[slot].state)
		}
	}
	unit := "samples"
	if ofTokens {
		unit = "tokens"
	}
	e.add(s, "has drawn %d %s", state.position, unit)
}

// A drawLog holds how far the mixes of a lane have come, including the samples that a later
// buffer holds. The mixes' saved states do not tell that, since a buffer keeps them as they
// were before it was filled.
type drawLog struct{ all []iterstate.Draws }

// note records draws, unless they only repeat earlier draws. It does not copy d.Parts.
func (g *drawLog) note(d iterstate.Draws) {
	own := -1
	for i, old := range g.all {
		if old.Mix != d.Mix {
			continue
		}
		if old.Epoch > d.Epoch || old.Epoch == d.Epoch && old.Count >= d.Count {
			return
		}
		if old.Era == d.Era {
			own = i
		}
	}
	if own < 0 {
		g.all = append(g.all, d)
	} else {
		g.all[own] = d
	}
}

func (g *drawLog) snapshot() []iterstate.Draws {
	all := slices.Clone(g.all)
	for i := range all {
		all[i].Parts = slices.Clone(all[i].Parts)
	}
	return all
}
