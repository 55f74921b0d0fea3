package stablehash

import (
	"math"
	"math/bits"
	"sort"
)

// Shuffle puts the elements in an order that key selects.
func Shuffle[T any](key uint64, elements []T) {
	for i := len(elements) - 1; i > 0; i-- {
		j, _ := bits.Mul64(mix(key+golden*uint64(i)), uint64(i+1))
		elements[i], elements[j] = elements[j], elements[i]
	}
}

// BlockSize is the number of positions over which a Blend's shares are exact.
// It has many divisors, so that common ratios need no rounding.
const BlockSize = 120

// A Blend shares out positions among sources in proportion to its weights, which
// are positive and sum to less than 2^63.
//
// Each block of positions has its sources' shares, in an order that a key
// selects. A periodic rule would resonate with the way that positions go to
// ranks, and starve some ranks of a source.
type Blend []uint64

// Counts returns how many of the positions before a block each source takes.
func (b Blend) Counts(block int64) []int64 {
	var weight uint64
	for _, w := range b {
		weight += w
	}
	// Each source takes its part of what the earlier sources left. Unlike rounding all
	// shares at once, this never lowers a count from one block to the next.
	counts, left := make([]int64, len(b)), uint64(block)*BlockSize
	for i, w := range b {
		hi, lo := bits.Mul64(left, w)
		lo, carry := bits.Add64(lo, weight/2, 0)
		n, _ := bits.Div64(hi+carry, lo, weight)
		counts[i], left, weight = int64(n), left-n, weight-w
	}
	return counts
}

// A Turn is a position of a Blend: a source, and which of its samples.
type Turn struct {
	Source int
	Index  int64
}

// Block returns the turns of a block. The turns of each source have rising indexes.
func (b Blend) Block(key uint64, block int64) []Turn {
	next, end := b.Counts(block), b.Counts(block+1)
	turns := make([]Turn, 0, BlockSize)
	for source := range b {
		for range end[source] - next[source] {
			turns = append(turns, Turn{Source: source})
		}
	}
	Shuffle(Hash(key, uint64(block)), turns)
	for i, t := range turns {
		turns[i].Index = next[t.Source]
		next[t.Source]++
	}
	return turns
}

// Position returns where a turn comes, or false if no int64 is that large.
func (b Blend) Position(key uint64, turn Turn) (int64, bool) {
	const blocks = math.MaxInt64/BlockSize - 1
	block := int64(sort.Search(blocks, func(i int) bool { return b.Counts(int64(i) + 1)[turn.Source] > turn.Index }))
	for i, t := range b.Block(key, block) {
		if t == turn {
			return block*BlockSize + int64(i), true
		}
	}
	return 0, false
}
