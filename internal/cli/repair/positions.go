package repair

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// batchesOf needs all steps so far to have taken as many batches.
func (t *trail) batchesOf(steps Span) (Span, error) {
	each := int64(1)
	if t.savedStep > 0 {
		each = t.saved.Step / t.savedStep
	} else if t.mark.Step > 0 {
		each = t.consumed.Step / t.mark.Step
	}
	if each < 1 || t.saved.Step != each*t.savedStep || t.consumed.Step != each*t.mark.Step {
		return Span{}, errors.New("the run's steps do not all take as many batches: name the batches of cairn dump --batches, with --batches")
	}
	if steps.Last > math.MaxInt64/each {
		return Span{}, fmt.Errorf("no run gets to step %d", steps.Last)
	}
	return Span{(steps.First-1)*each + 1, steps.Last * each, true}, nil
}

// positionsOf goes by the newest attempts that have come to the batches, since each
// skip renumbers those after it. Beyond what they recorded, it counts on. It also
// returns the last state that it went by.
func (t *trail) positionsOf(batches Span) (positions iterstate.Range, last iterstate.State, err error) {
	before, last := t.saved, t.saved // the latest states known before the span, and up to its end
	if t.journal != nil {
		for b, err := range t.journal.Batches() {
			if err != nil {
				return positions, last, err
			}
			if t.through != nil && !t.through[b.Attempt] || b.State.Step <= t.saved.Step || b.State.Step > batches.Last {
				continue
			}
			// Where one rank's data has ended, that of the others goes on.
			if last = b.State; last.Ended {
				last = t.justBefore(b, before)
			}
			if b.State.Step < batches.First {
				before = last
			} else if b.State.Step == batches.First {
				before = t.justBefore(b, before)
			}
		}
	}
	switch {
	case before.Pipeline == nil:
		return positions, last, errors.New("the run has neither a checkpoint nor a journal of a batch")
	case !slices.Equal(before.Pipeline, last.Pipeline):
		return positions, last, errors.New("the data changed within them: skip those of the old and of the new apart")
	}
	if positions.From, err = positionAfter(before, batches.First-1); err == nil {
		positions.To, err = positionAfter(last, batches.Last)
	}
	for _, skip := range before.Skips {
		if skip.From <= positions.From {
			positions.From = max(positions.From, skip.To)
		}
	}
	if err == nil && positions.From >= positions.To {
		err = errors.New("the journal has lost their start, and what it has does not fit the checkpoint")
	}
	return positions, last, err
}

// justBefore returns the state before a batch, given the latest that is known before it.
func (t *trail) justBefore(b journal.Batch, earlier iterstate.State) iterstate.State {
	s := b.State
	s.Step, s.Position = s.Step-1, b.Start
	// Changed data that is taken from the same position is passed over up to there.
	if earlier.Step == s.Step && len(b.Positions) > 0 && b.Positions[0] >= earlier.Position && b.Start == 0 {
		s.Position = earlier.Position
	}
	s.Skips = t.skipsOf(b.Attempt, s)
	return s
}

// skipsOf returns those of a state and those that an attempt was ordered to add, by
// their start. They may overlap.
func (t *trail) skipsOf(attempt int, s iterstate.State) []iterstate.Range {
	skips := slices.Clone(s.Skips)
	for _, order := range t.orders {
		if order.After < attempt && slices.Equal(order.Pipeline, s.Pipeline) {
			skips = append(skips, order.Positions)
		}
	}
	slices.SortFunc(skips, func(a, b iterstate.Range) int { return cmp.Compare(a.From, b.From) })
	return skips
}

// positionAfter returns where a loader stands after a batch, given an earlier state.
func positionAfter(s iterstate.State, batch int64) (int64, error) {
	if batch == s.Step {
		return s.Position, nil
	}
	size, err := strconv.ParseInt(s.Batching, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the journal has no record of batch %d, and the batch size is a ramp, %s", batch, s.Batching)
	}
	if batch-s.Step > math.MaxInt64/4/size {
		return 0, fmt.Errorf("no run gets to batch %d", batch)
	}
	position, passed := s.Position+(batch-s.Step)*size, s.Position
	for _, skip := range s.Skips {
		if from := max(skip.From, passed); from < min(position, skip.To) {
			position, passed = position+skip.To-from, skip.To
		}
	}
	return position, nil
}
