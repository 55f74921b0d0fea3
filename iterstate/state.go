// Package iterstate describes how far a loader has come, in a form that can be
// stored, merged across ranks, and restored on any number of them.
//
// Most programs treat a [State] as opaque: they take it from a loader or a batch,
// store it with [State.MarshalBinary] or checkpoint.Iterator, and give it back to
// the loader's Restore. Its fields are there to be read, not set. [Merge] makes one
// state of those of all ranks, and a [Recorder] hears of the state of every batch.
package iterstate

import (
	"fmt"

	"github.com/cairn/cairn/internal/format/fingerprint"
)

// A State is a place in a loader's global order of samples. Copies share their
// slices, which must not be modified.
type State struct {
	// Step counts the batches handed out so far.
	Step int64 `json:"step"`
	// Position counts the samples passed so far, on all ranks together.
	Position int64 `json:"position"`
	// Rank and World say whose state this is. A merged state has rank 0 and world size 1.
	Rank  int `json:"rank"`
	World int `json:"world"`
	// Pipeline is the fingerprint of the order.
	Pipeline Pipeline `json:"pipeline"`
	// Rules is the version of the rules that define the order: the number of the format that
	// introduced them, or 0 for format 1. A restored loader keeps the rules of its state.
	Rules int `json:"rules,omitempty"`
	// Batching describes the batch size. It may change at a restore, and matters
	// only to ranks that go on from different steps.
	Batching string `json:"batching,omitempty"`

	// LaneCount is the number of lanes in which a stream runs, or 0 for an
	// indexed source, which needs nothing but Position.
	LaneCount int `json:"lane_count,omitempty"`
	// Lanes holds the lanes that the rank runs, sorted by index. A merged state has them all.
	Lanes []Lane `json:"lanes,omitempty"`
	// Uneven is set if the ranks may run out of data at different steps, and Ended once this
	// rank has.
	Uneven bool `json:"uneven,omitempty"`
	Ended  bool `json:"ended,omitempty"`

	// Skips holds the positions ahead that are to be passed over, in order.
	Skips []Range `json:"skips,omitempty"`
	// LeftOut counts the bad samples that the rank has left out.
	LeftOut int64 `json:"left_out,omitempty"`
	// SkippedSamples holds the samples that are left out of every epoch, sorted.
	SkippedSamples []Sample `json:"banned,omitempty"`

	// Parts counts the samples of an indexed source by part; see [State.Progress].
	Parts []Part `json:"parts,omitempty"`
	// Mixes records the parts and weights that each mix has had. Only the loader reads it.
	// Draws says how far the mixes of an indexed source have come.
	Mixes string  `json:"mixes,omitempty"`
	Draws []Draws `json:"draws,omitempty"`

	// Files identifies the content of each data file. A [Recorder] is not given it.
	Files []File `json:"files,omitempty"`
}

// A Lane is the state of one of a stream's independent iterators.
type Lane struct {
	Index int `json:"index"`
	// Samples counts what the lane has yielded.
	Samples int64 `json:"samples"`
	// State is the encoded state of the lane's stages. It is empty at the start.
	State []byte `json:"state"`
	// Epoch is the epoch of the lane's last sample.
	Epoch int64 `json:"epoch,omitempty"`
	// Parts and Draws are as in [State], for this lane's samples.
	Parts []Part  `json:"parts,omitempty"`
	Draws []Draws `json:"draws,omitempty"`
}

// Draws is how far a mix has come under one set of weights.
type Draws struct {
	// Mix is the source name of the mix, which is empty for the outermost.
	Mix string `json:"mix"`
	// Era counts the accepted changes of the mix before these draws.
	Era int `json:"era"`
	// Epoch is set if the mix itself is repeated. For an indexed mix, Start is the
	// position at which that epoch began.
	Epoch int64 `json:"epoch,omitempty"`
	Start int64 `json:"start,omitempty"`
	// Count is the samples or tokens drawn in the epoch, and Parts the samples of each part.
	Count int64   `json:"count"`
	Parts []int64 `json:"parts"`
}

// A File identifies a data file, without its name.
type File struct {
	// Sum is a hash of all its content, or 0 if the file has not been hashed yet.
	Sum uint64 `json:"sum"`
	// Place is a hash of where it was, and Stamp of its size and its times or ETag.
	// While both stay the same, so does the content. A Stamp of 0 promises nothing.
	Place uint64 `json:"place"`
	Stamp uint64 `json:"stamp"`
	// Pin is a URL that will always mean the revision of the store that the file was read from, if the
	// store has revisions. Only the first file from each store has it.
	Pin string `json:"pin,omitempty"`
}

// A Range is the positions from From up to but excluding To.
type Range struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// A Pipeline describes data and the stages after it, one line each. States fit
// a loader only if the descriptions are equal.
type Pipeline []string

func (s State) check() error {
	if min(s.Step, s.Position, s.LeftOut) < 0 || s.Rank < 0 || s.Rank >= s.World {
		return fmt.Errorf("invalid state: step %d, position %d, rank %d of %d", s.Step, s.Position, s.Rank, s.World)
	}
	if s.LaneCount < 0 || s.LaneCount > fingerprint.MaxLanes {
		return fmt.Errorf("invalid state: %d lanes", s.LaneCount)
	}
	for i, lane := range s.Lanes {
		if lane.Index < 0 || lane.Index >= s.LaneCount || lane.Samples < 0 || i > 0 && lane.Index <= s.Lanes[i-1].Index {
			return fmt.Errorf("lane %d of %d is out of range or out of order", lane.Index, s.LaneCount)
		}
	}
	for i, r := range s.Skips {
		if r.From < s.Position || r.To <= r.From || i > 0 && r.From <= s.Skips[i-1].To {
			return fmt.Errorf("the skip from %d to %d is out of range or out of order", r.From, r.To)
		}
	}
	return nil
}
