package catalog

import "slices"

// leafSize is how many pieces are searched one by one.
const leafSize = 8

// A boxTree finds the pieces of a tensor that meet a box. If they form a grid, as shards
// do, that takes logarithmic time.
type boxTree struct {
	pieces []Piece
	// bounds and halves are set unless the tree is a leaf.
	bounds Box
	halves []boxTree
}

func newBoxTree(pieces []Piece) boxTree {
	return divide(slices.SortedStableFunc(slices.Values(pieces), func(a, b Piece) int { return slices.Compare(a.Offset, b.Offset) }))
}

func divide(pieces []Piece) boxTree {
	t := boxTree{pieces: pieces}
	if len(pieces) <= leafSize {
		return t
	}
	t.halves = []boxTree{divide(pieces[:len(pieces)/2]), divide(pieces[len(pieces)/2:])}
	t.bounds = Box{slices.Clone(pieces[0].Offset), slices.Clone(pieces[0].Shape)}
	for _, p := range pieces {
		t.bounds.extend(p.Box)
	}
	return t
}

// meeting appends the pieces that have an element in common with the box.
func (t *boxTree) meeting(found []*Piece, b Box) []*Piece {
	if t.halves == nil {
		for i := range t.pieces {
			if t.pieces[i].meets(b) {
				found = append(found, &t.pieces[i])
			}
		}
	} else if t.bounds.meets(b) {
		found = t.halves[1].meeting(t.halves[0].meeting(found, b), b)
	}
	return found
}

// overlap returns two pieces that meet, if there are any.
func (t *boxTree) overlap() (a, b Box, found bool) {
	var met []*Piece
	for i, p := range t.pieces {
		met = t.meeting(met[:0], p.Box)
		for _, other := range met {
			if other != &t.pieces[i] {
				return p.Box, other.Box, true
			}
		}
	}
	return a, b, false
}
