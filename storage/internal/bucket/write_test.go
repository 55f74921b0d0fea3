package bucket

import (
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestPartsGrowToHoldTerabytes(t *testing.T) {
	var total int64
	for sent := range MaxParts {
		total += partSize(5<<20, sent)
	}
	if total < 4<<40 {
		t.Errorf("an upload holds only %d bytes", total)
	}
	testutil.Equal(t, partSize(MaxPartSize, MaxParts-1), MaxPartSize)
}
