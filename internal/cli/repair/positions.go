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

// batchesOf turns steps into batches. All steps so far must have taken the same number of batches.
func (br *batchRecords) batchesOf(steps Span) (Span, error) {
	each := int64(1)
	if br.savedStep > 0 {
		each = br.saved.Step / br.savedStep
	} else if br.mark.Step > 0 {
		each = br.consumed.Step / br.mark.Step
	}
	if each < 1 || br.saved.Step != each*br.savedStep || br.consumed.Step != each*br.mark.Step {
		return Span{}, errors.New("the run's steps do not all take the same number of batches: name the batches of cairn dump --batches, with --batches")
	}
	if steps.Last > math.MaxInt64/each {
		return Span{}, fmt.Errorf("no run gets to step %d", steps.Last)
	}
	return Span{(steps.First-1)*each + 1, steps.Last * each, true}, nil
}

// positionsOf turns batches into positions, and also returns the last loader state that it
// used. A skip renumbers the batches after it, so where attempts disagree the newest is right.
// Beyond what the journal has, the positions follow from the batch size.
func (br *batchRecords) positionsOf(batches Span) (positions iterstate.Range, last iterstate.State, err error) {
	before, last := br.saved, br.saved // the latest states known before the span, and up to its end
	if br.journal != nil {
		for b, err := range br.journal.Batches() {
			if err != nil {
				return positions, last, err
			}
			if br.through != nil && !br.through[b.Attempt] || b.State.Step <= br.saved.Step || b.State.Step > batches.Last {
				continue
			}
			// Where one rank's data has ended, the other ranks' data goes on.
			last = b.State
			if last.Ended {
				last = br.justBefore(b, before)
			}
			if b.State.Step < batches.First {
				before = last
			} else if b.State.Step == batches.First {
				before = br.justBefore(b, before)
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

// justBefore returns the state before a batch, given the latest earlier state that is known.
func (br *batchRecords) justBefore(b journal.Batch, earlier iterstate.State) iterstate.State {
	s := b.State
	s.Step, s.Position = s.Step-1, b.Start
	// The first batch of accepted data starts at 0, although the loader passed over all
	// samples up to the earlier position.
	if earlier.Step == s.Step && len(b.Positions) > 0 && b.Positions[0] >= earlier.Position && b.Start == 0 {
		s.Position = earlier.Position
	}
	s.Skips = br.skipsOf(b.Attempt, s)
	return s
}

// skipsOf returns the skips in a state and the skips that were stored before an attempt,
// sorted by their start. They may overlap.
func (br *batchRecords) skipsOf(attempt int, s iterstate.State) []iterstate.Range {
	skips := slices.Clone(s.Skips)
	for _, skip := range br.skips {
		if skip.After < attempt && slices.Equal(skip.Pipeline, s.Pipeline) {
			skips = append(skips, skip.Positions)
		}
	}
	slices.SortFunc(skips, func(a, b iterstate.Range) int { return cmp.Compare(a.From, b.From) })
	return skips
}

// positionAfter returns a loader's position after a batch, given an earlier state.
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
