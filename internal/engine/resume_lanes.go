package engine

// A checkpoint holds the loader's state with all lanes of a stream, and a large job has at
// least as many lanes as ranks. If each rank read them all, a resume would cost the square
// of the world size. So rank 0 alone reads the state. It tells all ranks what they have in
// common, and then each rank its lanes.

import (
	"context"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
)

// commonPlace encodes the checkpoint's state without its lanes, on rank 0.
func (r *resumer) commonPlace() ([]byte, error) {
	if !r.loaded() {
		return nil, nil
	}
	common := r.saved.data
	common.Lanes = nil
	return common.MarshalBinary()
}

// ownPlace returns the state to which this rank's loader is restored.
func (r *resumer) ownPlace(ctx context.Context, common []byte) (place iterstate.State, _ error) {
	if err := place.UnmarshalBinary(common); err != nil || place.LaneCount == 0 {
		return place, err
	}
	rank, world := r.DataPlace.Rank, r.DataPlace.World
	groups := fingerprint.Groups(place.LaneCount, world)
	if a := r.data.Accept; a != nil && a.Step == r.base.Step {
		groups = 1 // Changed data is fitted to the merged state, so that all ranks fit it alike.
	}
	encoded, err := ranks.Scatter(ctx, r.peers.group, "hear of the lanes", rank, nil, func(places []int) (func(int) []byte, error) {
		byGroup, err := encodeLanes(r.saved.data, groups)
		return func(asker int) []byte { return byGroup[places[asker]%groups] }, err
	})
	if err != nil {
		return place, err
	}
	var own iterstate.State
	if err := own.UnmarshalBinary(encoded); err != nil {
		return place, err
	}
	place.Lanes = own.Lanes
	if groups > 1 {
		// It is no longer a merged state. The ranks share the count of bad samples, so that its sum stays true.
		place.Rank, place.World = rank, world
		place.LeftOut = (place.LeftOut + int64(world-1-rank)) / int64(world)
	}
	return place, nil
}

// encodeLanes returns, for each group of ranks, a state that holds nothing but their lanes.
func encodeLanes(merged iterstate.State, groups int) (encoded [][]byte, err error) {
	lanes := make([][]iterstate.Lane, groups)
	for _, lane := range merged.Lanes {
		lanes[lane.Index%groups] = append(lanes[lane.Index%groups], lane)
	}
	encoded = make([][]byte, groups)
	for i := range encoded {
		encoded[i], err = iterstate.State{World: 1, LaneCount: merged.LaneCount, Lanes: lanes[i]}.MarshalBinary()
		if err != nil {
			return nil, err
		}
	}
	return encoded, nil
}
