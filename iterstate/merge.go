package iterstate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
)

// Merge combines the states that all ranks had after the same step, given in
// any order. With uneven ends, a rank whose data has ended gives its last. The
// result fits a loader at any world size.
func Merge(states ...State) (State, error) {
	merged, err := merge(states)
	if err != nil {
		return State{}, fmt.Errorf("iterstate: %w", err)
	}
	return merged, nil
}

func merge(states []State) (State, error) {
	if len(states) == 0 {
		return State{}, errors.New("no states to merge")
	}
	lead := slices.MaxFunc(states, func(a, b State) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.Position, b.Position))
	})
	merged := lead
	merged.Rank, merged.World, merged.LeftOut = 0, 1, 0
	seen := make(map[int]bool)
	for _, s := range states {
		if err := cmp.Or(s.check(), s.agreesWith(lead)); err != nil {
			return State{}, err
		}
		if seen[s.Rank] {
			return State{}, fmt.Errorf("the state of rank %d is given twice", s.Rank)
		}
		seen[s.Rank] = true
		if s.Rank == 0 {
			merged.Files = s.Files
		}
		merged.LeftOut += s.LeftOut
		merged.Ended = merged.Ended && s.Ended
	}
	for rank := range lead.World {
		if !seen[rank] {
			return State{}, fmt.Errorf("the state of rank %d of %d is missing", rank, lead.World)
		}
	}
	var err error
	merged.Lanes, err = mergeLanes(states)
	return merged, err
}

// agreesWith checks s against the state of the rank that has come furthest.
func (s State) agreesWith(lead State) error {
	if err := fingerprint.Match(lead.Pipeline, s.Pipeline); err != nil {
		return fmt.Errorf("ranks %d and %d differ: %w", lead.Rank, s.Rank, err)
	}
	switch {
	case s.World != lead.World:
		return fmt.Errorf("the states have different world sizes, %d and %d", lead.World, s.World)
	case s.Rules != lead.Rules:
		return fmt.Errorf("ranks %d and %d follow the rules of different formats", lead.Rank, s.Rank)
	case s.LaneCount != lead.LaneCount:
		return fmt.Errorf("rank %d has %d lanes, but rank %d has %d", lead.Rank, lead.LaneCount, s.Rank, s.LaneCount)
	case s.Uneven && s.Ended:
	case s.Step != lead.Step || s.Position != lead.Position:
		return fmt.Errorf("rank %d is at step %d (position %d), but rank %d at step %d (position %d)",
			s.Rank, s.Step, s.Position, lead.Rank, lead.Step, lead.Position)
	case !slices.Equal(s.Skips, lead.Skips):
		return fmt.Errorf("rank %d skips %v, but rank %d skips %v", lead.Rank, lead.Skips, s.Rank, s.Skips)
	}
	return nil
}

// mergeLanes takes each lane from one of the ranks that ran it.
func mergeLanes(states []State) ([]Lane, error) {
	lanes := make(map[int]Lane)
	for _, s := range states {
		for _, lane := range s.Lanes {
			if other, ok := lanes[lane.Index]; ok && other.Samples != lane.Samples {
				return nil, fmt.Errorf("lane %d has yielded %d samples on rank %d, but %d on another: they are at different steps, or read different data",
					lane.Index, lane.Samples, s.Rank, other.Samples)
			}
			lanes[lane.Index] = lane
		}
	}
	if want := states[0].LaneCount; len(lanes) != want {
		return nil, fmt.Errorf("the states hold %d of %d lanes", len(lanes), want)
	}
	return slices.SortedFunc(maps.Values(lanes), func(a, b Lane) int { return cmp.Compare(a.Index, b.Index) }), nil
}
