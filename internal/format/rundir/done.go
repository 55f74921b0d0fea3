package rundir

import (
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/iterstate"
)

// Done holds the samples that are done beyond a checkpoint, when the ranks that did
// them were at different steps. An attempt that cuts its batches another way resumes from
// that checkpoint, and leaves those samples out. It has a layer for each world size that
// left work behind.
type Done []DoneLayer

// A DoneLayer is the work that was done at one world size.
type DoneLayer struct {
	// Until holds the position of each rank. The rank has done its share of all earlier positions.
	Until []int64 `json:"until"`
	// With uneven ends, another world size has other samples at a position. Then Lanes holds
	// the range of each lane's samples that the ranks took from the position Start on.
	Lanes []iterstate.Range `json:"lanes,omitempty"`
	Start int64             `json:"start,omitempty"`
}

// DoneBetween returns what the ranks of one attempt have done from the merged state base up to
// their own states. There must be at least one state. A rank without a state has done nothing.
func DoneBetween(base iterstate.State, ranks []iterstate.State) DoneLayer {
	first := ranks[0]
	l := DoneLayer{Until: make([]int64, first.World)}
	for _, s := range ranks {
		l.Until[s.Rank] = s.Position
	}
	if !first.Uneven {
		return l
	}
	l.Lanes = make([]iterstate.Range, first.LaneCount)
	// Data that was accepted as changed is read from its start.
	if slices.Equal(base.Pipeline, first.Pipeline) {
		l.Start = base.Position
		for _, lane := range base.Lanes {
			l.Lanes[lane.Index] = iterstate.Range{From: lane.Samples, To: lane.Samples}
		}
	}
	for _, s := range ranks {
		for _, lane := range s.Lanes {
			l.Lanes[lane.Index].To = max(l.Lanes[lane.Index].To, lane.Samples)
		}
	}
	return l
}

// From returns the layers that may reach beyond a position.
func (set Done) From(position int64) Done {
	return slices.DeleteFunc(slices.Clone(set), func(l DoneLayer) bool { return l.Lanes == nil && slices.Max(l.Until) <= position })
}

// HasPosition reports whether a layer that goes by positions holds the position p.
func (set Done) HasPosition(p int64) bool {
	return slices.ContainsFunc(set, func(l DoneLayer) bool { return l.Lanes == nil && l.has(p) })
}

// HasSample reports whether a layer that goes by lanes holds the nth sample of a lane,
// counted from 0.
func (set Done) HasSample(lane int, n int64) bool {
	return slices.ContainsFunc(set, func(l DoneLayer) bool {
		return lane < len(l.Lanes) && n < l.Lanes[lane].To && l.has(l.position(lane, n))
	})
}

func (l DoneLayer) has(p int64) bool { return p < l.Until[p%int64(len(l.Until))] }

// position returns the position that a lane's nth sample had at the layer's world size. With
// g = gcd(lanes, world size), the lanes that equal k modulo g share the positions that equal k
// modulo g. They fill those positions by the number of the sample, and then of the lane.
func (l DoneLayer) position(lane int, n int64) int64 {
	groups := fingerprint.Groups(len(l.Lanes), len(l.Until))
	var earlier int64
	for other := lane % groups; other < len(l.Lanes); other += groups {
		reached, r := n, l.Lanes[other]
		if other < lane {
			reached++
		}
		earlier += min(max(reached, r.From), r.To) - r.From
	}
	g := int64(groups)
	return l.Start + (int64(lane)%g-l.Start%g+g)%g + earlier*g
}
