package journal_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

func takeOver(t *testing.T, dir string, attempt int) *journal.Journal {
	t.Helper()
	j, err := journal.TakeOver(dir, journal.Options{Attempt: attempt, MaxBytes: 64 << 10}, func() error { return nil })
	testutil.Must(t, err)
	t.Cleanup(func() { _ = j.Close() })
	return j
}

func namesIn(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	testutil.Must(t, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// wantIntact checks the journal through all its readers.
func wantIntact(t *testing.T, dir string, step int64) {
	t.Helper()
	mark, err := journal.ReadCursor(dir)
	testutil.Must(t, err)
	testutil.Equal(t, mark.Step, step)
	view, err := journal.Inspect(dir)
	testutil.Must(t, err)
	testutil.Must(t, errors.Join(view.Verify(), view.Close()))
	j := open(t, dir, journal.Options{})
	testutil.Equal(t, last(t, j), step)
	testutil.Must(t, j.Close())
}

func TestAWriterThatIsTakenOverFailsAndDoesNoHarm(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "journal")
	old := takeOver(t, dir, 1)
	advance(t, old, 1, 30)
	for attempt, step := 2, int64(30); attempt <= 3; attempt, step = attempt+1, step+30 {
		successor := takeOver(t, dir, attempt)
		testutil.Equal(t, last(t, successor), step)
		advance(t, successor, step+1, step+30)

		var err error
		for next := step + 2; err == nil && next < 1000; next++ {
			err = errors.Join(old.Record([]iterstate.Entry{batch(next)}), old.Consume(batch(next).State, journal.ConsumeOptions{}))
		}
		testutil.WantError(t, errors.Join(err, old.Close()), "another attempt has taken it over")
		old = successor
	}
	testutil.Must(t, old.Close())
	wantIntact(t, dir, 90)
	testutil.Equal(t, namesIn(t, dir), []string{"generation-000003"})
}

// NFSv4 frees the lock of a machine that is cut off, so a free lock proves nothing of it.
func TestOnlyAJournalLeftOpenByAnotherMachineIsCopied(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "journal")
	j := takeOver(t, dir, 1)
	advance(t, j, 1, 3)
	own := namesIn(t, dir)[0]
	testutil.Must(t, j.Close())

	for i, c := range []struct {
		marker string
		copied bool
	}{{own, false}, {".open-2-9", true}} {
		testutil.Must(t, os.WriteFile(filepath.Join(dir, c.marker), nil, 0o666))
		testutil.Must(t, takeOver(t, dir, 2+i).Close())
		names := namesIn(t, dir)
		testutil.Equal(t, slices.Contains(names, fmt.Sprintf("generation-%06d", 2+i)), c.copied)
		testutil.Equal(t, slices.Contains(names, c.marker), false)
		wantIntact(t, dir, 3)
	}
}

func TestASuccessorThatWakesLateCannotTakeTheJournalBack(t *testing.T) {
	for _, verdict := range []error{errors.New("superseded"), nil} { // With nil, it froze just after its check.
		dir := filepath.Join(t.TempDir(), "journal")
		advance(t, takeOver(t, dir, 1), 1, 3)
		var third *journal.Journal
		_, err := journal.TakeOver(dir, journal.Options{Attempt: 2}, func() error {
			if third != nil {
				return errors.New("superseded")
			}
			third = takeOver(t, dir, 3)
			advance(t, third, 4, 6)
			return verdict
		})
		testutil.WantError(t, err, "superseded")
		advance(t, third, 7, 9)
		testutil.Must(t, third.Close())
		wantIntact(t, dir, 9)
	}
}
