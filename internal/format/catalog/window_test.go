package catalog

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestStripes(t *testing.T) {
	for _, c := range []struct {
		shape []int64
		limit int64
		want  string
	}{
		{nil, 1, "[[] at []]"},
		{[]int64{9, 0}, 1, "[]"},
		{[]int64{3, 2}, 5, "[[2 2] at [0 0] [1 2] at [2 0]]"},
		{[]int64{2, 3}, 2, "[[1 2] at [0 0] [1 1] at [0 2] [1 2] at [1 0] [1 1] at [1 2]]"},
		{[]int64{10}, 7, "[[4] at [0] [4] at [4] [2] at [8]]"},
	} {
		testutil.Equal(t, fmt.Sprint(slices.Collect(stripes(c.shape, c.limit))), c.want)
	}
}
