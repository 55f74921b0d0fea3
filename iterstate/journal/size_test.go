package journal_test

import (
	"os"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// Only a journal of this size has several levels, in the lowest of which trimmed
// records could stay for good.
func TestTrimmedRecordsLeaveTheDisk(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes over 100 MiB")
	}
	t.Parallel()
	const limit, samples, steps = 16 << 20, 2000, 6000 // about 7 times the limit
	dir := t.TempDir()
	j := open(t, dir, journal.Options{MaxBytes: limit})
	for step := range int64(steps) {
		e := entry(step+1, samples, 0, 1)
		testutil.Must(t, j.Record([]iterstate.Entry{e}))
		testutil.Must(t, j.Consume(e.State, journal.ConsumeOptions{}))
	}
	testutil.Must(t, j.Close())

	files, err := os.ReadDir(dir)
	testutil.Must(t, err)
	var size int64
	for _, f := range files {
		info, err := f.Info()
		testutil.Must(t, err)
		size += info.Size()
	}
	if size > 4*limit {
		t.Errorf("the journal takes %d bytes under a limit of %d", size, limit)
	}
}
