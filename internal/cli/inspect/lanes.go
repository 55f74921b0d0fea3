package inspect

import (
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// An Iterator is an iterator state whose lanes are spelled out.
type Iterator struct {
	iterstate.State
	// Pins are the revisions that the data was read from.
	Pins  []string `json:"pins,omitempty"`
	Lanes []Lane   `json:"lanes,omitempty"`
	// Parts are those of the state and of its lanes together.
	Parts []iterstate.Part `json:"parts,omitempty"`
}

// A Lane of a stream has the place of each stage, as [loader.ExplainLanes] gives them.
type Lane struct {
	iterstate.Lane
	Stages []loader.Place `json:"stages,omitempty"`
}

func explain(s iterstate.State) *Iterator {
	pins := datafile.Pins(s.Files)
	s.Files = nil // Hashes without names tell a reader nothing.
	it := &Iterator{State: s, Parts: s.Progress(), Pins: pins}
	for i, places := range loader.ExplainLanes(s) {
		it.Lanes = append(it.Lanes, Lane{s.Lanes[i], places})
	}
	return it
}
