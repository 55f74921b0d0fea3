package journal_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

func TestPrefetchedBatchesShareASyncOfTheLog(t *testing.T) {
	disk := simdisk.New()
	j := open(t, "/j", journal.Options{FS: disk, SyncEveryStep: true})
	var syncs atomic.Int64
	disk.Intercept(func(op simdisk.Op) error {
		if op.Name == "sync" && strings.HasSuffix(op.Path, ".log") {
			syncs.Add(1)
		}
		return nil
	})
	consume := func(e iterstate.Entry, wantSyncs int64) {
		t.Helper()
		testutil.Must(t, j.Consume(e.State, journal.ConsumeOptions{}))
		testutil.Equal(t, syncs.Load(), wantSyncs)
		_, state, _ := open(t, "/j", journal.Options{FS: disk.PowerCut(simdisk.Loss{})}).Last()
		testutil.Equal(t, state, e.State)
	}

	testutil.Must(t, j.Record([]iterstate.Entry{batch(1), batch(2), batch(3)}))
	consume(batch(1), 1)
	testutil.Must(t, j.Record([]iterstate.Entry{batch(4), batch(5), batch(6)}))
	consume(batch(2), 1)
	consume(batch(3), 1)
	consume(batch(4), 2)

	// The loader goes back, so what was synced for these positions no longer counts.
	smaller := entry(9, batchSize/2, 0, 1)
	testutil.Must(t, j.Record([]iterstate.Entry{smaller}))
	consume(smaller, 3)
}
