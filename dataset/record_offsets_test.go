package dataset

import (
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestOffsetsBeyondFourGibibytes(t *testing.T) {
	want := []int64{0, 1<<32 - 1, 1 << 32, 1<<32 + 5, 7<<32 + 1, 7<<32 + 2, 8 << 32}
	parts := make([]offsets, 2)
	for i, offset := range want {
		parts[i/4].add(offset)
	}
	all := joinOffsets(parts)
	var got []int64
	for i := range all.len() {
		got = append(got, all.at(i))
	}
	testutil.Equal(t, got, want)
}
