package journal_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate/journal"
)

func TestAReplayDoesNotReadATableForEachBatch(t *testing.T) {
	const steps = 1000
	disk := simdisk.New()
	first := open(t, "/j", journal.Options{FS: disk})
	advance(t, first, 1, steps)
	testutil.Must(t, first.Close())

	second := open(t, "/j", journal.Options{FS: disk})
	var reads atomic.Int64
	disk.Intercept(func(op simdisk.Op) error {
		if op.Name == "read" && strings.HasSuffix(op.Path, ".sst") {
			reads.Add(1)
		}
		return nil
	})
	advance(t, second, 1, steps)
	if n := reads.Load(); n == 0 || n > steps/4 {
		t.Errorf("%d batches took %d reads", steps, n)
	}
}
