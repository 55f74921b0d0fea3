package journal_test

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// entry is batch number step, where each sample's id is its position.
func entry(step int64, size, rank, world int) iterstate.Entry {
	end := step * int64(size)
	e := iterstate.Entry{
		Start: end - int64(size),
		State: iterstate.State{Step: step, Position: end, Rank: rank, World: world, Pipeline: []string{"data"}},
	}
	for p := e.Start; p < end; p++ {
		if p%int64(world) == int64(rank) {
			e.Positions = append(e.Positions, p)
			e.IDs, e.Digests = append(e.IDs, p), append(e.Digests, uint64(p)*0x9e3779b97f4a7c15)
		}
	}
	return e
}

const batchSize = 100

func batch(step int64) iterstate.Entry { return entry(step, batchSize, 0, 1) }

func open(t *testing.T, dir string, opts journal.Options) *journal.Journal {
	t.Helper()
	j, err := journal.Open(dir, opts)
	testutil.Must(t, err)
	t.Cleanup(func() { _ = j.Close() })
	return j
}

// advance records and consumes some steps, and prefetches one more.
func advance(t *testing.T, j *journal.Journal, from, to int64) {
	t.Helper()
	for step := from; step <= to+1; step++ {
		testutil.Must(t, j.Record([]iterstate.Entry{batch(step)}))
		if step <= to {
			testutil.Must(t, j.Consume(batch(step).State, journal.ConsumeOptions{}))
		}
	}
}

// last returns the step at which j resumes, and checks the state that it gives.
func last(t *testing.T, j *journal.Journal) int64 {
	t.Helper()
	mark, state, ok := j.Last()
	if ok {
		testutil.Equal(t, state, batch(mark.Step).State)
	}
	return mark.Step
}

// written returns the folder of a closed journal that has consumed some steps.
func written(t *testing.T, steps int64) string {
	dir := filepath.Join(t.TempDir(), "journal")
	j := open(t, dir, journal.Options{})
	advance(t, j, 1, steps)
	testutil.Must(t, j.Close())
	return dir
}

func TestResumesAfterTheLastConsumedBatch(t *testing.T) {
	dir := written(t, 3)
	for range 2 {
		j := open(t, dir, journal.Options{})
		testutil.Equal(t, last(t, j), 3)
		testutil.WantError(t, j.Consume(batch(4).State, journal.ConsumeOptions{}), "no batch up to position 400 was recorded")
		testutil.Must(t, j.Close())
		testutil.Must(t, j.Close())
		testutil.WantError(t, j.Record([]iterstate.Entry{batch(4)}), "closed")
	}
}

func TestOnlyOneWriter(t *testing.T) {
	dir := written(t, 3)
	open(t, dir, journal.Options{})
	_, err := journal.Open(dir, journal.Options{})
	testutil.WantError(t, err, "lock")
	_, damaged := errors.AsType[*journal.DamageError](err)
	testutil.Equal(t, damaged, false)
}

func TestInspectALiveJournal(t *testing.T) {
	_, err := journal.Inspect(t.TempDir())
	testutil.WantIs(t, err, fs.ErrNotExist)

	dir := written(t, 2)
	advance(t, open(t, dir, journal.Options{Attempt: 5}), 3, 3)
	mark, err := journal.ReadCursor(dir)
	testutil.Must(t, err)
	testutil.Equal(t, mark, journal.Mark{Attempt: 5, Step: 3, Position: 300, Time: mark.Time})

	view, err := journal.Inspect(dir)
	testutil.Must(t, err)
	defer view.Close()
	testutil.Must(t, view.Verify())
	var got []journal.Batch
	for b, err := range view.Batches() {
		testutil.Must(t, err)
		got = append(got, b)
	}
	testutil.Equal(t, got, []journal.Batch{
		{Attempt: 1, Consumed: true, Entry: batch(1)},
		{Attempt: 1, Consumed: true, Entry: batch(2)},
		{Attempt: 1, Entry: batch(3)},
		{Attempt: 5, Consumed: true, Entry: batch(3)},
		{Attempt: 5, Entry: batch(4)},
	})
}

func TestInspectWhileTheJournalChurns(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir, journal.Options{MaxBytes: 256 << 10})
	var stop atomic.Bool
	done := make(chan error)
	go func() {
		var err error
		for step := int64(1); err == nil && !stop.Load(); step++ {
			err = errors.Join(j.Record([]iterstate.Entry{batch(step)}), j.Consume(batch(step).State, journal.ConsumeOptions{}))
			time.Sleep(100 * time.Microsecond)
		}
		done <- err
	}()
	defer func() { stop.Store(true); testutil.Must(t, <-done) }()
	for range 100 {
		view, err := journal.Inspect(dir)
		testutil.Must(t, err)
		testutil.Must(t, errors.Join(view.Verify(), view.Close()))
	}
}

func TestReplaysAreComparedByPosition(t *testing.T) {
	dir := written(t, 3)
	// Rank 1 of 3 at batch size 9: batch 12 has the positions 100, 103 and 106.
	replay := func(change func(*iterstate.Entry)) error {
		j := open(t, dir, journal.Options{})
		defer j.Close()
		e := entry(12, 9, 1, 3)
		change(&e)
		return j.Record([]iterstate.Entry{entry(11, 9, 1, 3), e})
	}
	for range 2 { // A second launch must not take the first one's word.
		err := replay(func(e *iterstate.Entry) { e.IDs[1] = 7 })
		testutil.WantIs(t, err, journal.ErrDiverged)
		testutil.WantError(t, err, "attempt 1", "position 103 held sample 103, and now it holds 7")
	}
	testutil.WantError(t, replay(func(e *iterstate.Entry) { e.Digests[2] = 1 }), "sample 106 at position 106 had the digest")
	testutil.Must(t, replay(func(e *iterstate.Entry) { e.Digests = nil }))
	testutil.Must(t, replay(func(*iterstate.Entry) {}))

	other := batch(1)
	other.IDs[0], other.State.Pipeline = 7, []string{"other data"}
	testutil.Must(t, open(t, dir, journal.Options{}).Record([]iterstate.Entry{other}))
}

func TestRecordsBeyondARewindAreDropped(t *testing.T) {
	dir := t.TempDir()
	j := open(t, dir, journal.Options{})
	advance(t, j, 1, 1)
	testutil.Must(t, j.Record([]iterstate.Entry{batch(3), batch(4)}))
	mixed := entry(51, 2, 0, 1)
	mixed.Sources = []string{"web", "code"}
	testutil.Must(t, j.Record([]iterstate.Entry{mixed}))

	view, err := journal.Inspect(dir)
	testutil.Must(t, err)
	defer view.Close()
	var got []iterstate.Entry
	for b, err := range view.Batches() {
		testutil.Must(t, err)
		got = append(got, b.Entry)
	}
	testutil.Equal(t, got, []iterstate.Entry{batch(1), mixed})

	mixed.Sources = mixed.Sources[:1]
	testutil.WantError(t, j.Record([]iterstate.Entry{mixed}), "2 ids, but 2 positions, 1 sources")
}

func TestSizeIsCapped(t *testing.T) {
	if testing.Short() {
		t.Skip("it fills the journal 25 times")
	}
	const limit, steps = 128 << 10, 3000 // about 25 times the limit
	disk := simdisk.New()
	for from := int64(0); from < steps; from += steps / 3 {
		j := open(t, "/j", journal.Options{FS: disk, MaxBytes: limit})
		testutil.Equal(t, last(t, j), from)
		advance(t, j, from+1, from+steps/3)
		testutil.Must(t, j.Close())
	}
	size := 0
	for _, n := range disk.Files() {
		size += n
	}
	if size > 5*limit {
		t.Errorf("the journal takes %d bytes under a limit of %d: %v", size, limit, disk.Files())
	}
}

func TestSyncsByItself(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the sync of each second")
	}
	disk := simdisk.New()
	advance(t, open(t, "/j", journal.Options{FS: disk}), 1, 3)
	for range 300 {
		j := open(t, "/j", journal.Options{FS: disk.PowerCut(simdisk.Loss{}), Logger: testutil.Quiet})
		if last(t, j) == 3 {
			return
		}
		testutil.Must(t, j.Close())
		time.Sleep(100 * time.Millisecond)
	}
	t.Error("the journal was never synced")
}

func TestDamage(t *testing.T) {
	each := func(dir, pattern string, do func(path string)) {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
		testutil.Equal(t, len(paths) > 0, true)
		for _, path := range paths {
			do(path)
		}
	}
	edit := func(change func([]byte) []byte) func(string) {
		return func(path string) { testutil.Edit(t, afero.NewOsFs(), path, change) }
	}
	remove := func(path string) { testutil.Must(t, os.Remove(path)) }
	for _, c := range []struct {
		pattern string
		do      func(string)
		flushed bool
		step    int64
	}{
		{"cursor", edit(func(b []byte) []byte { return b[:100] }), false, -1},
		{"cursor", remove, false, -1},
		{"*.log", edit(testutil.FlipBit), false, 3},
		{"*.log", remove, false, 3},
		{"*.sst", edit(testutil.FlipBit), true, 3},
		{"*.sst", remove, true, 3},
		{"MANIFEST-*", edit(testutil.FlipBit), true, 3},
	} {
		t.Run(c.pattern, func(t *testing.T) {
			dir := written(t, 3)
			if c.flushed {
				testutil.Must(t, open(t, dir, journal.Options{}).Close())
			}
			each(dir, c.pattern, c.do)

			view, viewErr := journal.Inspect(dir)
			if viewErr == nil {
				viewErr = errors.Join(view.Verify(), view.Close())
			}
			_, openErr := journal.Open(dir, journal.Options{})
			for _, err := range []error{viewErr, openErr} {
				damage, ok := errors.AsType[*journal.DamageError](err)
				if !ok || damage.Step != c.step || errors.Is(err, fs.ErrNotExist) {
					t.Errorf("got %v, want damage at step %d", err, c.step)
				}
			}
		})
	}
}

func TestDamageToAnOldTableIsFoundAtOpen(t *testing.T) {
	dir := written(t, 3)
	j := open(t, dir, journal.Options{})
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	testutil.Equal(t, len(tables), 1)
	advance(t, j, 4, 6)
	testutil.Must(t, j.Close())

	testutil.Edit(t, afero.NewOsFs(), tables[0], func(b []byte) []byte { clear(b[len(b)-8:]); return b })
	_, err := journal.Open(dir, journal.Options{})
	if damage, ok := errors.AsType[*journal.DamageError](err); !ok || damage.Step != 6 {
		t.Errorf("got %v, want damage at step 6", err)
	}
}

func TestOneDamagedSlotIsSurvivedAndReported(t *testing.T) {
	for slot := range 4 {
		dir := written(t, 3)
		testutil.Edit(t, afero.NewOsFs(), filepath.Join(dir, "cursor"), func(b []byte) []byte { b[slot*512+300] ^= 1; return b })
		view, err := journal.Inspect(dir)
		testutil.Must(t, err)
		testutil.WantError(t, errors.Join(view.Verify(), view.Close()), "1 of the cursor's 4 slots")

		var log testutil.Buffer
		testutil.Equal(t, last(t, open(t, dir, journal.Options{Logger: log.Warnings()})), 3)
		testutil.WantText(t, log.String(), "cursor is damaged")
	}
}

func TestAFutureFormatIsNotDamage(t *testing.T) {
	dir := written(t, 1)
	testutil.Edit(t, afero.NewOsFs(), filepath.Join(dir, "cursor"), func(b []byte) []byte {
		b[4] = 2
		binary.LittleEndian.PutUint64(b[504:], xxh3.Hash(b[:504]))
		return b
	})
	before := testutil.Tree(t, dir)
	_, err := journal.Open(dir, journal.Options{})
	testutil.WantError(t, err, "format version 2", "upgrade")
	testutil.Equal(t, strings.Contains(err.Error(), "damaged"), false)
	testutil.Equal(t, testutil.Tree(t, dir), before)
}
