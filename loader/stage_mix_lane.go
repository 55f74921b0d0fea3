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
	share share
	order mixSchedule
	// position counts samples or tokens, and counts the samples of each slot.
	position int64
	counts   []int64
	parts    []partLane[T]
	// phaseFrom is where the phase began whose tokens the parts count.
	phaseFrom int64
}

type partLane[T any] struct {
	lane[T] // nil if the part has left the mix
	// state is that of the lane when it was last saved, unless it has moved since. It is of a
	// part with this shape, which had then given so many samples.
	state  []byte
	moved  bool
	shape  uint64
	given  int64
	tokens int64
}

func (m *mixer[T]) open(sh share, saved []byte) lane[T] {
	l := &mixLane[T]{mixer: m, share: sh, counts: make([]int64, len(m.inputs)), parts: make([]partLane[T], len(m.inputs))}
	var draws []iterstate.Draws
	if m.tracked {
		draws = sh.draws.all
	}
	l.order = m.schedule(draws, sh.origin.epoch, nil, sh, sh.key(m.key))
	if sh.format1 {
		l.order.common = l.order.own
	}
	if head := m.drawsBefore(draws, len(m.eras)); sh.fresh {
		l.position = head.Count
		copy(l.counts, head.Parts)
	} else {
		l.restore(wire.NewReader(saved))
	}
	for slot, input := range m.inputs {
		if m.latest()[slot].Weights == nil {
			continue
		}
		p, inner := &l.parts[slot], l.shareOf(slot)
		if inner.fresh = p.shape != input.shape && !sh.format1; inner.fresh {
			// It passes over what it has given, unless its own mixes know their places.
			p.state, p.shape, p.given = nil, input.shape, 0
			if inner.fresh = l.counts[slot] > 0 && len(input.mixes) > 0 && !input.has(sequenced); inner.fresh {
				p.given = l.counts[slot]
			}
		}
		p.lane, p.moved = input.lane(inner, p.state), true
	}
	return l
}

func (l *mixLane[T]) shareOf(slot int) share {
	sh := l.share.scattered()
	sh.seam = l.latest()[slot].Seam
	l.enter(&sh.origin, slot)
	return sh
}

func (l *mixLane[T]) restore(r *wire.Reader) {
	if l.position = r.Int(); l.share.format1 {
		for slot := range l.parts {
			l.parts[slot].state = r.Bytes()
		}
		return
	}
	l.phaseFrom = r.Int()
	for slot := range min(r.Count(), len(l.parts)) {
		p := &l.parts[slot]
		l.counts[slot], p.given, p.tokens, p.shape, p.state = r.Int(), r.Int(), r.Int(), r.Word(), r.Bytes()
	}
}

func (l *mixLane[T]) save(b []byte) (_ []byte, err error) {
	if b = wire.AppendInt(b, l.position); !l.share.format1 {
		b = wire.AppendInt(wire.AppendInt(b, l.phaseFrom), len(l.parts))
	}
	for slot := range l.parts {
		p := &l.parts[slot]
		if p.moved {
			if p.state, err = p.save(nil); err != nil {
				return nil, err
			}
			p.moved = false
		}
		if !l.share.format1 {
			b = wire.AppendWord(wire.AppendInt(wire.AppendInt(wire.AppendInt(b, l.counts[slot]), p.given), p.tokens), p.shape)
		}
		b = wire.AppendBytes(b, p.state)
	}
	return b, nil
}

func (l *mixLane[T]) next(ctx context.Context) (it item[T], err error) {
	ph, slot := l.choose()
	if p := &l.parts[slot]; p.lane == nil || p.shape != ph.era[slot].Shape && !l.share.format1 {
		it.ref, it.bad = l.shareOf(slot).origin, markWithdrawn
	} else if it, err = l.draw(ctx, slot); err != nil {
		return it, l.partError(ctx, slot, err)
	}
	size := int64(1)
	switch {
	case it.bad == markWithdrawn && (l.share.replay == replayAny || l.tokens != nil && l.share.replay == replayMany):
		return it, fmt.Errorf("the part %q has changed or left its mix, but a later stage still holds samples of it: "+
			"go back to it with a weight of 0 until a checkpoint is past those", it.source)
	case it.bad == markWithdrawn && l.tokens != nil:
		size = max(l.drawsBefore(l.share.draws.all, len(l.eras)).Count-l.position, 1) // It was the last that was drawn.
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
		// The conversion keeps processors from fusing the operations, each in its own way.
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
	if err := discard(ctx, p.lane, l.counts[slot]-p.given); err != nil {
		return it, err
	}
	p.given = l.counts[slot]
	if it, err = p.next(ctx); err == nil {
		p.given++
	}
	return it, err
}

// partError names the part that has failed, and tells one that has run out from one without samples.
func (l *mixLane[T]) partError(ctx context.Context, slot int, err error) error {
	if errors.Is(err, errEnd) && l.counts[slot] == 0 && !l.share.format1 {
		err = l.probe(ctx, slot)
	}
	if _, named := errors.AsType[*SampleError](err); named || errors.Is(err, errEnd) {
		return err
	}
	return fmt.Errorf("part %q: %w", l.latest()[slot].Name, err)
}

// probe is for a part that has no sample for this lane. It looks for one in all shares.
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
	for _, p := range l.parts {
		if p.lane != nil {
			err = errors.Join(err, p.close())
		}
	}
	return err
}

// A drawLog holds how far the mixes of a lane have come. Unlike their states, which a later
// buffer keeps as they were when it was filled, it includes what that buffer holds.
type drawLog struct{ all []iterstate.Draws }

// note takes in draws, unless they were made before. It does not copy their Parts.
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
