package loader

import "github.com/cairn/cairn/internal/stablehash"

// Files and blocks are units: they are cheap to read only from start to end, and differ in
// size. To give each lane its quota, the units are laid end to end, and that sequence is cut
// into L ranges of equal length. At most L-1 units are then read by two lanes.
//
// A filter, or a size that is only a guess, makes equal lengths hold unequal numbers of
// samples. With many units to a lane that evens out. With few, each unit is cut into pieces,
// and the sequence goes over all units several times, with another piece of each every
// time. So every lane gets some of every kind of data.
const (
	// enoughUnits for each lane even out any likely difference between the lanes.
	enoughUnits = 256
	// Bulky files need fewer: their sizes are a good guess, and each piece costs a read of its file.
	enoughBulkyUnits = 32
	maxPieces        = 8   // of one unit
	anyPieces        = 840 // is divisible by every number up to maxPieces
)

// units are the sizes of files or blocks. Either all but the last have one size, or size is 0
// and ends is set.
type units struct {
	size, length int64
	ends         []int64 // starts with 0
}

func unitsOf(sizes []int64) units {
	u := units{ends: make([]int64, 1, len(sizes)+1)}
	for _, size := range sizes {
		u.length += size
		u.ends = append(u.ends, u.length)
	}
	return u
}

func (u units) count() int64 {
	if u.size == 0 {
		return int64(len(u.ends) - 1)
	}
	return (u.length + u.size - 1) / u.size
}

func (u units) bounds(unit int64) (start, end int64) {
	if u.size == 0 {
		return u.ends[unit], u.ends[unit+1]
	}
	return unit * u.size, min((unit+1)*u.size, u.length)
}

func (u units) whole(unit int64) piece {
	start, end := u.bounds(unit)
	return piece{unit, 0, end - start}
}

func (u units) hash() uint64 {
	h := stablehash.Hash(uint64(u.size), uint64(u.length))
	for _, end := range u.ends {
		h = stablehash.Hash(h, uint64(end))
	}
	return h
}

// A piece is a range within a unit.
type piece struct{ unit, from, to int64 }

func (p piece) size() int64 { return p.to - p.from }

// A pieceList returns the ith piece of a lane's share, or false after the last.
type pieceList func(i int64) (piece, bool)

// assignWhole gives a lane every Lth unit. order, if set, is the key that shuffles them.
func (u units) assignWhole(sh share, order *uint64) pieceList {
	return func(i int64) (piece, bool) {
		turn := i*int64(sh.count) + int64(sh.index)
		if turn >= u.count() {
			return piece{}, false
		}
		if order != nil {
			turn = stablehash.Permute(stablehash.Hash(*order, uint64(sh.origin.epoch)), u.count(), turn)
		}
		return u.whole(turn), true
	}
}

// assignEvenly gives a lane its range of the sequence. It cuts the units so that each lane
// gets about enough pieces. enough is 0 if only the length of the range matters.
func (u units) assignEvenly(sh share, order *uint64, enough int64) pieceList {
	lanes, quota := int64(sh.count), sh.quota(u.length)
	if quota == 0 {
		return func(int64) (piece, bool) { return piece{}, false }
	}
	s := pieceOrder{units: u, lanes: lanes, shuffled: order != nil, key: stablehash.Hash(shareTag, uint64(sh.origin.epoch))}
	if s.shuffled {
		s.key = stablehash.Hash(*order, s.key)
	}
	s.pieces = max(min(enough*lanes/u.count(), lanes, maxPieces), 1)
	start := int64(sh.index)*(u.length/lanes) + min(int64(sh.index), u.length%lanes)
	first, head := s.find(start)
	last, tail := s.find(start + quota - 1)
	return func(i int64) (piece, bool) {
		if first+i > last {
			return piece{}, false
		}
		p := s.at(first + i)
		if first+i == last {
			p.to = p.from + tail + 1
		}
		if i == 0 {
			p.from += head
		}
		return p, true
	}
}

// piecesWanted returns how many pieces the lane needs. unthinned is the number that it needs
// if no later stage changes the number of samples.
func (sh share) piecesWanted(unthinned int64) int64 {
	switch {
	case !sh.repeated:
		return 0
	case sh.thinned:
		return enoughUnits
	}
	return unthinned
}

// A pieceOrder is the sequence of the pieces of all units, in one epoch.
type pieceOrder struct {
	units
	lanes, pieces int64
	shuffled      bool
	key           uint64
}

func (s pieceOrder) at(slot int64) piece {
	round := slot / s.count()
	p := s.whole(s.unitAt(round, slot%s.count()))
	k := (round + int64(stablehash.Hash(s.key, uint64(p.unit))%uint64(s.pieces))) % s.pieces
	return piece{p.unit, p.to * k / s.pieces, p.to * (k + 1) / s.pieces}
}

func (s pieceOrder) unitAt(round, turn int64) int64 {
	n := s.count()
	if !s.shuffled {
		// Each lane gets about every Lth unit, so that together they go through them in order.
		stride := min((s.lanes+s.pieces-1)/s.pieces, n)
		if long := n % stride * (n/stride + 1); turn >= long {
			return (turn-long)%(n/stride)*stride + n%stride + (turn-long)/(n/stride)
		}
		return turn%(n/stride+1)*stride + turn/(n/stride+1)
	}
	switch last := s.turnOfLast(round); {
	case turn == last:
		return n - 1
	case turn > last:
		turn--
	}
	return stablehash.Permute(stablehash.Hash(s.key, uint64(round)), n-1, turn)
}

// turnOfLast places the last unit. It is kept out of the permutation since it may be shorter
// than the others, which lets find compute an offset directly.
func (s pieceOrder) turnOfLast(round int64) int64 {
	return int64(stablehash.Hash(s.key, uint64(round), 0) % uint64(s.count()))
}

// find returns the slot at an offset of the sequence, and the offset within the piece there.
func (s pieceOrder) find(offset int64) (slot, within int64) {
	if s.size > 0 && s.shuffled && s.pieces == 1 { // There may be too many units for a loop.
		if short := s.whole(s.count() - 1).size(); offset >= s.turnOfLast(0)*s.size+short {
			offset += s.size - short
		}
		return offset / s.size, offset % s.size
	}
	for ; ; slot++ {
		size := s.at(slot).size()
		if offset < size {
			return slot, offset
		}
		offset -= size
	}
}
