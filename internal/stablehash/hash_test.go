package stablehash

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestGolden(t *testing.T) {
	testutil.Equal(t, Hash(0), 0xe220a8397b1dcdaf) // SplitMix64's first output from seed 0
	var got strings.Builder
	for _, n := range []int64{1, 2, 10, 256, 257, 1e12, math.MaxInt64} {
		fmt.Fprint(&got, n, ":")
		for i := range min(n, 10) {
			fmt.Fprint(&got, " ", Permute(Hash(42, 1), n, i))
		}
		got.WriteString("\n")
	}
	testutil.Golden(t, "order/permutation.txt", got.String())
}

// wantUniform fails if counts are more than five standard deviations of the
// chi-squared distribution from being equally likely.
func wantUniform[K comparable](t *testing.T, what string, counts map[K]int, cells int) {
	t.Helper()
	total := 0
	for _, c := range counts {
		total += c
	}
	mean := float64(total) / float64(cells)
	chi2 := float64(cells-len(counts)) * mean
	for _, c := range counts {
		chi2 += (float64(c) - mean) * (float64(c) - mean) / mean
	}
	// Wilson and Hilferty's cube root makes the statistic about normal.
	df := float64(cells - 1)
	if z := (math.Cbrt(chi2/df) - 1 + 2/(9*df)) / math.Sqrt(2/(9*df)); z > 5 {
		t.Errorf("%s: chi-squared is %.0f on %.0f degrees of freedom", what, chi2, df)
	}
}

func sizes() []int64 {
	var all []int64
	for n := range int64(70) {
		all = append(all, n+1)
	}
	for width := 7; width <= 16; width++ {
		all = append(all, 1<<width-1, 1<<width, 1<<width+1)
	}
	return append(all, 1000, 100_003)
}

func TestIsABijection(t *testing.T) {
	for _, n := range sizes() {
		seen := make([]bool, n)
		for i := range n {
			j := Permute(Hash(uint64(n)), n, i)
			if seen[j] {
				t.Fatalf("size %d: %d comes twice", n, j)
			}
			seen[j] = true
		}
	}
}

func TestSmallOrdersAreEquallyLikely(t *testing.T) {
	for n, orders := range map[int64]int{2: 2, 3: 6, 4: 24, 5: 120} {
		counts := make(map[[5]int64]int)
		for seed := range uint64(100 * orders) {
			var order [5]int64
			for i := range n {
				order[i] = Permute(Hash(seed), n, i)
			}
			counts[order]++
		}
		wantUniform(t, fmt.Sprint("size ", n), counts, orders)
	}
}

// Over many keys, where a position goes, and how far from its neighbour, are
// both uniform. The second catches rotations and strides, which pass the first.
func TestIsWellMixedAtEverySize(t *testing.T) {
	if testing.Short() {
		t.Skip("it tries 3000 seeds at each size")
	}
	for _, n := range append(sizes()[2:], 1e9, 1e12) {
		// Up to 16 buckets of equal width, leaving out the remainder.
		tally := func(counts map[int64]int, value, limit int64) int {
			buckets := min(limit, 16)
			if b := value / (limit / buckets); b < buckets {
				counts[b]++
			}
			return int(buckets)
		}
		places, gaps := map[int64]int{}, map[int64]int{}
		var placeCells, gapCells int
		for seed := range uint64(3000) {
			a, b := Permute(Hash(seed, 0), n, n/2-1), Permute(Hash(seed, 0), n, n/2)
			placeCells = tally(places, a, n)
			gapCells = tally(gaps, (b-a+n)%n-1, n-1)
		}
		wantUniform(t, fmt.Sprint("places at size ", n), places, placeCells)
		wantUniform(t, fmt.Sprint("gaps at size ", n), gaps, gapCells)
	}
}

// Under one key, a sample says nothing about its position, its rank or the next.
func TestOneOrderLooksRandom(t *testing.T) {
	for _, n := range []int64{1 << 14, 1<<14 + 16, 1e12} {
		byPosition, byRank, byNeighbour := map[[2]int64]int{}, map[[2]int64]int{}, map[[2]int64]int{}
		const tried = 1 << 14
		for i := range int64(tried - 1) {
			a, b := Permute(Hash(7), n, i), Permute(Hash(7), n, i+1)
			byPosition[[2]int64{i * 16 / tried, a * 16 / n}]++
			byRank[[2]int64{i % 16, a % 16}]++
			byNeighbour[[2]int64{a * 16 / n, b * 16 / n}]++
		}
		wantUniform(t, fmt.Sprint("positions at size ", n), byPosition, 256)
		wantUniform(t, fmt.Sprint("ranks at size ", n), byRank, 256)
		wantUniform(t, fmt.Sprint("neighbours at size ", n), byNeighbour, 256)
	}
}
